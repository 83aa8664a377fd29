"""A table of snapshots or event records, as the compiler sees it."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from wowquery.spi import (
    AllOf,
    AnyElement,
    AnyOf,
    Compare,
    Condition,
    Field,
    In,
    Search,
    Steps,
    without_positions,
)
from wowquery_sql.bindings import Binding, Fields, Relation, Rows, Sql
from wowquery_sql.stored.ddl import IndexPlan
from wowquery_sql.stored.documents import DocumentFields, document_path
from wowquery_sql.stored.indexes import TENANT, OrderedIndex, ValueIndex, key_fields
from wowquery_sql.stored.layout import Layout
from wowquery_sql.stored.storage import Probe

_MOST_ALTERNATIVES = 64


class StoredRelation(Relation):
    def __init__(
        self, layout: Layout, indexes: Sequence[IndexPlan], snapshots: "StoredRelation | None" = None
    ) -> None:
        self.source = table = layout.table
        self.record = [table.c.record]
        self.key = key_fields(layout)
        self.tenant = TENANT
        self.row_id = table.c[layout.storage.row_id]
        self.indexes = [
            [field.steps for field in self.key[1:]],
            *(index.fields for index in indexes if isinstance(index, OrderedIndex)),
        ]
        self._layout = layout
        self._document = DocumentFields(layout.storage, table.c.document)
        self._value_indexes = [index for index in indexes if isinstance(index, ValueIndex)]
        self._snapshots = snapshots or self

    @property
    def snapshots(self) -> Relation:
        return self._snapshots

    def finish(self, rows: Rows) -> list[bytes]:
        return [row[0] for row in rows]

    def bind(self, field: Field) -> Binding:
        return self._layout.bindings.get(field.steps) or self._document.bind(field)

    def is_null(self, field: Field) -> Sql:
        binding = self._layout.bindings.get(field.steps)
        if binding is None:
            return self._document.is_null(field)
        return (binding.sql if binding.brief is None else binding.brief).is_(None)

    def exists(self, field: Field) -> Sql:
        marked = self._document.exists(field)
        return (
            sa.or_(sa.not_(self.is_null(field)), marked) if field.steps in self._layout.bindings else marked
        )

    def elements(self, field: Field, *, distinct: bool = False) -> tuple[sa.FromClause, Fields]:
        return self._document.elements(field, distinct=distinct)

    def search(self, search: Search) -> Sql:
        return self._layout.storage.search(self._layout.table, search) if search.paths else sa.false()

    def candidates(self, condition: Condition) -> Sql | None:
        return self._candidates(condition, ()) if self._value_indexes else None

    def _candidates(self, condition: Condition, within: Steps) -> Sql | None:
        match condition:
            case AnyElement(field, inner):
                return self._candidates(inner, (*within, *field.steps, 0))
            case AllOf(parts):
                found = (self._candidates(part, within) for part in parts)
                return next((each for each in found if each is not None), None)
            case AnyOf(parts) if 0 < len(parts) <= _MOST_ALTERNATIVES:
                known = [each for part in parts if (each := self._candidates(part, within)) is not None]
                return sa.or_(*known) if len(known) == len(parts) else None
            case Compare(_, "eq") | In():
                return next(self._lookups(condition, (*within, *condition.field.steps)), None)
            case _:
                return None

    def _lookups(self, test: Compare | In, steps: Steps) -> Iterator[Sql]:
        if steps in self._layout.bindings or test.field.type is None:
            return
        probe = Probe(document_path(steps), test.field.type, test.slot, many=isinstance(test, In))
        for index in self._value_indexes:
            if without_positions(steps)[: len(index.declared)] == index.declared:
                yield self._layout.storage.lookup(self._layout.table, document_path(index.root), probe)
