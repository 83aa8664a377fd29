"""Stored queries: fills in a query's placeholders, runs it through the gateway, and shapes the answer by the
entry's `type`.

The second half says where in a query a placeholder may stand, and which field gives it its type there.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypeAlias

from msgspec import structs

from wowquery.catalog.conversions import IDENTIFIER, NUMBER, convert_scalar, csv_columns, parse_container
from wowquery.catalog.templates import Placeholder, Steps, Template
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
from wowquery.planning.context import RecordRules
from wowquery.planning.fields import ResolvedField
from wowquery.planning.unchecked_paths import find_element, find_field, find_root

ResultType: TypeAlias = Literal["select", "ask", "construct", "describe"]


_OPERAND_MEMBERS = {"value", "values", "lowerBound", "upperBound", "lower", "upper", "missingKey"}
_NUMBER_MEMBERS = {"limit", "index", "size", "days", "interval", "percentile", "frame", "shift"}
_TEXT_MEMBER_SAMPLES = {"query": "x", "cursor": "x", "time": "00:00", "offset": "PT0S", "timeZone": "UTC"}
_TEXT_TESTS = ("contains", "starts-with", "ends-with")


class Statement(NamedTuple):
    """One value of one record, as a `construct` or `describe` entry gives it: the record's id, the value's
    path, and the value.
    """

    id: str
    path: str
    value: Any


class ExecutionResult(NamedTuple):
    """What one execution of an entry gives, for one entity. An update gives nothing."""

    items: Sequence[Any] = ()
    records: int = 0
    """How many records or groups the items were made from."""
    included: int = 0
    """How many targets the query's `include` added to them."""


class StoredQuery:
    """A catalog entry that reads. Its query is checked on loading, with a sample in each placeholder."""

    def __init__(
        self, model: str, records: Literal["snapshot", "events"], type: ResultType, template: Template
    ) -> None:
        self.model = model
        self._records = records
        self._type = type
        self._template = template
        document = template.document
        document.setdefault("kind", "list")
        self._query = parse_query(
            template.filled([_sample_value(document, placeholder) for placeholder in template.placeholders])
        )
        self._parameters = [_parameter(document, placeholder) for placeholder in template.placeholders]
        if type in ("construct", "describe") and not isinstance(self._query, RecordQuery):
            raise InvalidEntry(
                f"the type is {type}, but a {self._query.kind} gives no records: make it select"
            )
        if type == "ask" and _is_one_row(self._query):
            raise InvalidEntry(
                "the type is ask, but an aggregate with no groupBy gives a row even if nothing matches: "
                "add a having, or make it a count"
            )

    def target(self, gateway: Gateway) -> QueryTarget:
        """Returns the snapshots, events or dataset that the query reads."""
        target = gateway.target_or_dataset(self.model, self._records)
        if self._type in ("construct", "describe") and not target.declared_rules.schema.key:
            raise InvalidEntry(f"a {self._type} gives ids, and {self.model} has none: declare its identity")
        return target

    def columns(self, target: QueryTarget) -> list[CsvColumn]:
        """Returns the columns of a CSV file of entities: one for each placeholder name, with its type."""
        rules = target.declared_rules
        return csv_columns(
            (each.placeholder.name, each.shapes_in(rules), each.is_list) for each in self._parameters
        )

    async def execute(
        self, gateway: Gateway, target: QueryTarget, access: Access, entity: Mapping[str, Any]
    ) -> ExecutionResult:
        """Runs the query once, with an entity's values."""
        query, access = self._query_for(target, entity), without_default_limit(access)
        if self._type == "ask":
            first = structs.replace(query, limit=1) if isinstance(query, ListQuery) else query
            answer = await gateway.run(target, first, access)
            return ExecutionResult([bool(answer.size or answer.total or answer.groups)])
        answer = await gateway.run(target, query, access)
        items = _rows(answer) if self._type == "select" else list(self._statements(target, answer))
        return ExecutionResult(items, answer.size or len(answer.groups), answer.included_size)

    def _query_for(self, target: QueryTarget, entity: Mapping[str, Any]) -> Query:
        if not self._parameters:
            return self._query
        rules, given = target.declared_rules, self._template.values_in(entity)
        values = [each.convert(value, rules) for each, value in zip(self._parameters, given, strict=True)]
        return parse_query(self._template.filled(values))

    def _statements(self, target: QueryTarget, answer: Answer) -> Iterator[Statement]:
        schema, tenant = target.declared_rules.schema, target.declared_rules.columns.get("tenant")
        key = [name for name in schema.key if name != tenant] or schema.key
        for whole, projected in zip(answer.whole_records(), answer.records(), strict=True):
            record = decode_json(whole)
            id = "/".join(str(record[name]) for name in key)
            yield from _leaf_statements(
                id, (), record if self._type == "describe" else decode_json(projected)
            )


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


def _leaf_statements(id: str, path: tuple[str, ...], value: Any) -> Iterator[Statement]:
    if isinstance(value, dict | list):
        for step, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaf_statements(id, (*path, str(step)), each)
    elif value is not None:
        yield Statement(id, ".".join(path), value)


@dataclass(frozen=True)
class _Parameter:
    """A placeholder in a query, and where its type comes from."""

    placeholder: Placeholder
    field: Sequence[str] = ()
    """The paths of the lists that lead to the field that it is compared with, then the path of that field."""
    shapes: Sequence[Scalar] = ()
    """Its types, if it is compared with no field."""
    model: str | None = None
    """The model in which `field` starts, if that is the one that a `referrers` filter names."""

    @property
    def is_list(self) -> bool:
        return self.placeholder.steps[-1] == "values"

    def convert(self, value: Any, rules: RecordRules) -> Any:
        """Converts an entity's value for this placeholder.

        The parser takes only scalars at these members, so no value can become a node of the query.
        """
        if not self.is_list:
            return self._scalar(value, rules)
        values = parse_container(value) if isinstance(value, str) else value
        if not isinstance(values, list | tuple | set | frozenset):
            values = [value]
        return [self._scalar(each, rules) for each in values]

    def _scalar(self, value: Any, rules: RecordRules) -> Any:
        if value is None:
            # A null would turn an `eq` into `is-null`, or take a limit away.
            raise self.placeholder.mismatch("is missing: it is null or empty")
        return (
            convert_scalar(value, self.shapes_in(rules))
            if isinstance(value, str | float | Decimal)
            else value
        )

    def shapes_in(self, rules: RecordRules) -> Sequence[Scalar]:
        """Returns the types that the value may have, given the rules of the records.

        It is empty if the path leads to no field: the planner will say what is wrong with it.
        """
        if not self.field:
            return self.shapes
        base: ResolvedField | None = rules.root if self.model is None else find_root(rules, self.model)
        for path in self.field[:-1]:
            base = find_element(rules, base, path)
        found = find_field(rules, base, self.field[-1])
        return [scalar.shape for scalar in found[1].scalars] if found else ()


def _parameter(document: dict[str, Any], placeholder: Placeholder) -> _Parameter:
    """Finds where a placeholder gets its type from. The document is known to be a valid query."""
    steps = _member_steps(placeholder)
    if steps[-1] not in _OPERAND_MEMBERS:
        return _Parameter(placeholder, shapes=[NUMBER] if steps[-1] in _NUMBER_MEMBERS else [])
    *above, node = _objects_above(document, steps)
    if steps[0] == "having":
        node = _metric_source(document, node["metric"])
    elif node.get("type") == "terms" and node.get("expression"):
        node = node | node["expression"]
    elif "op" in node and "field" not in node and node["op"] != "expression":
        return _Parameter(placeholder, shapes=[IDENTIFIER])
    if not node.get("field"):
        return _Parameter(placeholder, shapes=[NUMBER])
    model, paths = None, [] if node.get("scope") == "root" else _unnested_lists(document, steps)
    for each in above:
        if each.get("op") == "element-match":
            paths.append(each["field"])
        elif each.get("op") == "referrers":
            model, paths = each["model"], []
    return _Parameter(placeholder, [*paths, node["field"]], model=model)


def _sample_value(document: dict[str, Any], placeholder: Placeholder) -> object:
    """Returns a value that the placeholder's member accepts.

    Raises `InvalidEntry` if no placeholder may stand there.
    """
    steps = _member_steps(placeholder)
    member = steps[-1]
    if member in _TEXT_MEMBER_SAMPLES:
        return _TEXT_MEMBER_SAMPLES[str(member)]
    if member not in _OPERAND_MEMBERS | _NUMBER_MEMBERS:
        raise placeholder.misplaced()
    if _objects_above(document, steps)[-1].get("op") in _TEXT_TESTS:
        return "x"
    return [1] if placeholder.steps[-1] == "values" else 1


def _member_steps(placeholder: Placeholder) -> Steps:
    """Returns the steps to the member that holds a placeholder, even if it is one item of `values`."""
    return placeholder.steps[:-1] if placeholder.steps[-2:-1] == ("values",) else placeholder.steps


def _objects_above(document: dict[str, Any], steps: Steps) -> list[dict[str, Any]]:
    """Returns the JSON objects on the way to a member, outermost first."""
    passed: list[Any] = [document]
    for step in steps[:-1]:
        passed.append(passed[-1][step])
    return [each for each in passed if isinstance(each, dict)]


def _unnested_lists(document: dict[str, Any], steps: Steps) -> list[str]:
    """Returns the paths of the query's `elements` that a field at these steps is relative to."""
    paths = [] if steps[0] == "filter" else [each["path"] for each in document.get("elements", ())]
    return paths[: int(steps[1]) + 1] if steps[0] == "elements" else paths


def _metric_source(document: dict[str, Any], alias: str) -> dict[str, Any]:
    """Returns the JSON object that names the field whose type a metric has, if there is such a field."""
    metric: dict[str, Any] = next((each for each in document["metrics"] if each["alias"] == alias), {})
    return metric["expression"] if metric.get("function") in ("min", "max") else metric
