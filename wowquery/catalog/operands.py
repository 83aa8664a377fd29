"""Where in a query a placeholder may stand, and what gives it its type there."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from wowquery.catalog.conversions import IDENTIFIER, NUMBER, container_of, scalar_of
from wowquery.catalog.templates import Hole, Steps
from wowquery.model.schema.shapes import Scalar
from wowquery.planning.paths import resolve
from wowquery.planning.places import Place
from wowquery.planning.refusal import Refusal

_COMPARED = {"value", "values", "lowerBound", "upperBound", "lower", "upper", "missingKey"}
_NUMBERS = {"limit", "index", "size", "days", "interval", "percentile", "frame", "shift"}
_TEXTS = {"query": "x", "cursor": "x", "time": "00:00", "offset": "PT0S", "timeZone": "UTC"}
_TEXT_TESTS = ("contains", "starts-with", "ends-with")


def sample(document: dict[str, Any], hole: Hole) -> object:
    """A value that its place accepts, by which a query is checked before any is given."""
    steps = _member_steps(hole)
    member = steps[-1]
    if member in _TEXTS:
        return _TEXTS[str(member)]
    if member not in _COMPARED | _NUMBERS:
        raise hole.misplaced()
    if _nodes(document, steps)[-1].get("op") in _TEXT_TESTS:
        return "x"
    return [1] if hole.steps[-1] == "values" else 1


@dataclass(frozen=True)
class Operand:
    hole: Hole
    field: Sequence[str] = ()
    """The lists that lead to its field, then the field."""
    shapes: Sequence[Scalar] = ()
    """Its types, if it has no field."""

    @property
    def is_list(self) -> bool:
        return self.hole.steps[-1] == "values"

    def bound(self, value: Any, root: Place) -> Any:
        """The parser takes nothing but scalars at these places, so no value can become a node."""
        if not self.is_list:
            return self._scalar(value, root)
        values = container_of(value) if isinstance(value, str) else value
        if not isinstance(values, list | tuple | set | frozenset):
            values = [value]
        return [self._scalar(each, root) for each in values]

    def _scalar(self, value: Any, root: Place) -> Any:
        if value is None:
            # It would turn an `eq` into `is-null`, or take a limit away.
            raise self.hole.mismatch("is missing: it is null or empty")
        return scalar_of(value, self.shapes_in(root)) if isinstance(value, str | float | Decimal) else value

    def shapes_in(self, level: Place) -> Sequence[Scalar]:
        if not self.field:
            return self.shapes
        try:
            for path in self.field[:-1]:
                if (held := resolve(level, path).list) is None:
                    return ()
                level = held.element
            return [reach.shape for reach in resolve(level, self.field[-1]).scalars]
        except Refusal:
            # The planner will say what is wrong with the path.
            return ()


def operand(document: dict[str, Any], hole: Hole) -> Operand:
    """The document is known to be a query."""
    steps = _member_steps(hole)
    if steps[-1] not in _COMPARED:
        return Operand(hole, shapes=[NUMBER] if steps[-1] in _NUMBERS else [])
    *above, node = _nodes(document, steps)
    if steps[0] == "having":
        node = _measured(document, node["metric"])
    elif node.get("type") == "terms" and node.get("expression"):
        node = node | node["expression"]
    elif "op" in node and "field" not in node and node["op"] != "expression":
        return Operand(hole, shapes=[IDENTIFIER])
    if not node.get("field"):
        return Operand(hole, shapes=[NUMBER])
    matched = [each["field"] for each in above if each.get("op") == "element-match"]
    unnested = [] if node.get("scope") == "root" else _unnested(document, steps)
    return Operand(hole, [*unnested, *matched, node["field"]])


def _member_steps(hole: Hole) -> Steps:
    return hole.steps[:-1] if hole.steps[-2:-1] == ("values",) else hole.steps


def _nodes(document: dict[str, Any], steps: Steps) -> list[dict[str, Any]]:
    """The objects on the way to a member."""
    passed: list[Any] = [document]
    for step in steps[:-1]:
        passed.append(passed[-1][step])
    return [each for each in passed if isinstance(each, dict)]


def _unnested(document: dict[str, Any], steps: Steps) -> list[str]:
    paths = [] if steps[0] == "filter" else [each["path"] for each in document.get("elements", ())]
    return paths[: int(steps[1]) + 1] if steps[0] == "elements" else paths


def _measured(document: dict[str, Any], alias: str) -> dict[str, Any]:
    """The node that names the field whose type a metric has, if there is one."""
    metric: dict[str, Any] = next((each for each in document["metrics"] if each["alias"] == alias), {})
    return metric["expression"] if metric.get("function") in ("min", "max") else metric
