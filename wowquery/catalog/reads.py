"""Stored queries that read, and the results of each type."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from msgspec import structs

from wowquery.catalog.conversions import csv_columns
from wowquery.catalog.operands import operand, sample
from wowquery.catalog.templates import Template
from wowquery.csv_files.cells import CsvColumn
from wowquery.errors import InvalidEntry
from wowquery.gateway.answers import Answer
from wowquery.gateway.authorization import without_default_limit
from wowquery.gateway.gateway import Gateway
from wowquery.gateway.targets import QueryTarget
from wowquery.language.parsing import parse_query
from wowquery.language.queries import AggregateQuery, ListQuery, Query, RecordQuery
from wowquery.model.codec.exact import decode_json
from wowquery.planning.access import Access

ReadType: TypeAlias = Literal["select", "ask", "construct", "describe"]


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


class StoredRead:
    def __init__(
        self, model: str, records: Literal["snapshot", "events"], type: ReadType, template: Template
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
