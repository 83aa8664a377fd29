"""A table of snapshots or event records, as the compiler sees it."""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from wowquery.spi.plan import AllOf, AnyElement, AnyOf, Compare, Condition, Field, In, Search
from wowquery.spi.store import Generation, StoredCommit, event_record
from wowquery.stores.shared.indexes import without_positions
from wowquery.stores.shared.keys import Steps
from wowquery_sql.fields import Relation, Rows, Sql, SqlFields, TypedSql
from wowquery_sql.stored.indexes import TENANT, OrderedIndex, ValueIndex, key_fields
from wowquery_sql.stored.layout import DocumentFields, Layout, document_path
from wowquery_sql.stored.names import table_name
from wowquery_sql.stored.shared_tables import Registry
from wowquery_sql.stored.storage import IndexPlan, Probe
from wowquery_sql.text import escape, unescape

_MOST_ALTERNATIVES = 64
_COMMIT_FIELDS = (
    *(("tenantId",), ("aggregateId",), ("version",), ("commitTime",)),
    *(("ownerId",), ("spaceId",), ("operator", "id"), ("requestId",)),
)


class StoredRelation(Relation):
    def __init__(self, layout: Layout) -> None:
        self.source = table = layout.table
        self.record_columns = [table.c.record]
        self.key = key_fields(layout)
        self.tenant = TENANT
        self.row_id = table.c[layout.storage.row_id]
        self._layout = layout
        self._document = DocumentFields(layout.storage, table.c.document)
        self._value_indexes: list[ValueIndex] = []

    def use(self, indexes: Sequence[IndexPlan]) -> bool:
        """Count on these indexes from now on. Returns whether they are other ones than before."""
        before = self.indexes, self._value_indexes
        self.indexes = [
            [field.steps for field in self.key[1:]],
            *(index.fields for index in indexes if isinstance(index, OrderedIndex)),
        ]
        self._value_indexes = [index for index in indexes if isinstance(index, ValueIndex)]
        return before != (self.indexes, self._value_indexes)

    @property
    def snapshots(self) -> Relation:
        return self

    def to_records(self, rows: Rows) -> list[bytes]:
        return [row[0] for row in rows]

    def resolve(self, field: Field) -> TypedSql:
        return self._layout.bindings.get(field.steps) or self._document.resolve(field)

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

    def elements(self, field: Field, *, distinct: bool = False) -> tuple[sa.FromClause, SqlFields]:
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


class EventRelation(StoredRelation):
    """Beside its log, a row whose `record` is empty takes its events from the commit."""

    def __init__(
        self, layout: Layout, registry: Registry, generation: Generation, snapshots: StoredRelation | None
    ) -> None:
        super().__init__(layout)
        self._snapshots = snapshots or self
        position = layout.table.c[layout.storage.position]
        if generation.beside_log:
            name = table_name(registry.prefix, generation.model, "commits")
            log = sa.table(name, sa.column("position"), sa.column("events", sa.LargeBinary))
            events = sa.select(log.c.events).where(log.c.position == position).correlate_except(log)
            fields = [layout.bindings[steps].sql for steps in _COMMIT_FIELDS]
            self.record_columns = [*self.record_columns, events.scalar_subquery().label("events"), *fields]
        if generation.snapshots is not None:
            columns = registry.checkpoints.c
            own = columns.model == escape(generation.model), columns.id == generation.snapshots.id
            reached = sa.select(columns.position).where(*own).correlate(None).scalar_subquery()
            self.shown = [layout.storage.has_reached(reached, position)]

    @property
    def snapshots(self) -> Relation:
        return self._snapshots

    def to_records(self, rows: Rows) -> list[bytes]:
        return [row[0] or event_record(_commit_from(row)) for row in rows]


def _commit_from(row: Sequence[Any]) -> StoredCommit:
    """All that `event_record` reads."""
    _, events, tenant, id_, version, time, owner, space, operator, request = row[:10]
    if not f"{tenant}{id_}{owner}{space}{operator}{request}".isprintable():
        texts = tenant, id_, owner, space, operator, request
        tenant, id_, owner, space, operator, request = (text and unescape(text) for text in texts)
    return StoredCommit(0, tenant, id_, version, time // 1000, owner, space, operator, request, events)
