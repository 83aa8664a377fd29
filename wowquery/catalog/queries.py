"""Stored queries that read, and the results of each type.

Where in a query a placeholder may stand, and what gives it its type there.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypeAlias

from msgspec import structs

from wowquery.catalog.conversions import IDENTIFIER, NUMBER, container_of, csv_columns, scalar_of
from wowquery.catalog.templates import Hole, Steps, Template
from wowquery.csv_files.cells import CsvColumn
from wowquery.errors import InvalidEntry
from wowquery.gateway.answers import Answer
from wowquery.gateway.authorization import without_default_limit
from wowquery.gateway.gateway import Gateway
from wowquery.gateway.targets import QueryTarget
from wowquery.language.parsing import parse_query
from wowquery.language.queries import AggregateQuery, ListQuery, Query, RecordQuery
from wowquery.model.codec.exact import decode_json
from wowquery.model.schema.shapes import Scalar
from wowquery.planning.access import Access
from wowquery.planning.faults import PlanFault
from wowquery.planning.fields import ResolvedField, resolve

ResultType: TypeAlias = Literal["select", "ask", "construct", "describe"]


class Statement(NamedTuple):
    """One value of one record."""

    id: str
    path: str
    value: Any


class Results(NamedTuple):
    """Of one execution."""

    items: Sequence[Any] = ()
    records: int = 0
    """How many they were made from."""


class StoredQuery:
    def __init__(
        self, model: str, records: Literal["snapshot", "events"], type: ResultType, template: Template
    ) -> None:
        self.model = model
        self._records = records
        self._type = type
        self._template = template
        document = template.document
        document.setdefault("kind", "list")
        self._query = parse_query(template.filled([sample(document, hole) for hole in template.holes]))
        self._operands = [operand(document, hole) for hole in template.holes]
        if type in ("construct", "describe") and not isinstance(self._query, RecordQuery):
            raise InvalidEntry(
                f"the type is {type}, but a {self._query.kind} gives no records: make it select"
            )
        if type == "ask" and _is_one_row(self._query):
            raise InvalidEntry(
                "the type is ask, but an aggregate with no groupBy gives a row even if nothing matches: "
                "add a having, or make it a count"
            )

    def served(self, gateway: Gateway) -> QueryTarget:
        served = gateway.target_or_dataset(self.model, self._records)
        if self._type in ("construct", "describe") and not served.declared_rules.schema.key:
            raise InvalidEntry(f"a {self._type} gives ids, and {self.model} has none: declare its identity")
        return served

    def columns(self, served: QueryTarget) -> list[CsvColumn]:
        root = served.declared_rules.root
        return csv_columns((each.hole.name, each.shapes_in(root), each.is_list) for each in self._operands)

    async def execute(
        self, gateway: Gateway, served: QueryTarget, access: Access, entity: Mapping[str, Any]
    ) -> Results:
        query, access = self._bound(served, entity), without_default_limit(access)
        if self._type == "ask":
            first = structs.replace(query, limit=1) if isinstance(query, ListQuery) else query
            answer = await gateway.run(served, first, access)
            return Results([bool(answer.size or answer.total or answer.groups)])
        answer = await gateway.run(served, query, access)
        items = _rows(answer) if self._type == "select" else list(self._statements(served, answer))
        return Results(items, answer.size or len(answer.groups))

    def _bound(self, served: QueryTarget, entity: Mapping[str, Any]) -> Query:
        if not self._operands:
            return self._query
        root, given = served.declared_rules.root, self._template.values_in(entity)
        values = [each.bound(value, root) for each, value in zip(self._operands, given, strict=True)]
        return parse_query(self._template.filled(values))

    def _statements(self, served: QueryTarget, answer: Answer) -> Iterator[Statement]:
        schema, tenant = served.declared_rules.schema, served.declared_rules.columns.get("tenant")
        key = [name for name in schema.key if name != tenant] or schema.key
        for whole, projected in zip(answer.whole_records(), answer.records(), strict=True):
            record = decode_json(whole)
            id = "/".join(str(record[name]) for name in key)
            yield from _leaves(id, (), record if self._type == "describe" else decode_json(projected))


def _is_one_row(query: Query) -> bool:
    return isinstance(query, AggregateQuery) and not query.group_by and query.having is None


def _rows(answer: Answer) -> list[Any]:
    document = answer.document()
    match answer.kind:
        case "list" | "aggregate":
            return list(document)
        case "paged" | "cursor":
            return list(document["list"])
        case _:
            return [] if document is None else [document]


def _leaves(id: str, path: tuple[str, ...], value: Any) -> Iterator[Statement]:
    if isinstance(value, dict | list):
        for step, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(id, (*path, str(step)), each)
    elif value is not None:
        yield Statement(id, ".".join(path), value)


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

    def bound(self, value: Any, root: ResolvedField) -> Any:
        """The parser takes nothing but scalars at these places, so no value can become a node."""
        if not self.is_list:
            return self._scalar(value, root)
        values = container_of(value) if isinstance(value, str) else value
        if not isinstance(values, list | tuple | set | frozenset):
            values = [value]
        return [self._scalar(each, root) for each in values]

    def _scalar(self, value: Any, root: ResolvedField) -> Any:
        if value is None:
            # It would turn an `eq` into `is-null`, or take a limit away.
            raise self.hole.mismatch("is missing: it is null or empty")
        return scalar_of(value, self.shapes_in(root)) if isinstance(value, str | float | Decimal) else value

    def shapes_in(self, level: ResolvedField) -> Sequence[Scalar]:
        if not self.field:
            return self.shapes
        try:
            for path in self.field[:-1]:
                if (held := resolve(level, path).list) is None:
                    return ()
                level = held.element
            return [reach.shape for reach in resolve(level, self.field[-1]).scalars]
        except PlanFault:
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
