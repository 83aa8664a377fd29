"""Presents a generation's table of snapshots or event records to the compiler, as a `Relation`."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Self

import sqlalchemy as sa

from wowquery.spi.plan import AllOf, AnyElement, AnyOf, Compare, Condition, Field, In, Link, Search
from wowquery.spi.store import Generation, StoredCommit, event_record
from wowquery.stores.shared.indexes import without_positions
from wowquery.stores.shared.keys import Steps
from wowquery_sql.fields import Relation, Rows, SelectSql, Sql, SqlFields, TypedSql
from wowquery_sql.stored.indexes import TENANT, OrderedIndex, ValueIndex, key_fields
from wowquery_sql.stored.layout import DocumentFields, RecordLayout, document_path
from wowquery_sql.stored.names import table_name
from wowquery_sql.stored.shared_tables import SharedTables
from wowquery_sql.stored.storage import IndexDefinition, WantedValue
from wowquery_sql.text import escape, unescape

_MAX_ALTERNATIVES = 64
_COMMIT_FIELDS = (
    *(("tenantId",), ("aggregateId",), ("version",), ("commitTime",)),
    *(("ownerId",), ("spaceId",), ("operator", "id"), ("requestId",)),
)


class StoredRelation(Relation):
    """A table of our own layout. A field's key is in a column if it has one, and else in the key document."""

    row_id: Sql

    def __init__(self, layout: RecordLayout, version: Sql) -> None:
        self.key = key_fields(layout)
        self.tenant = TENANT
        self.version = version
        """The generation's checkpoint as text. While that stays the same, so do the rows."""
        self.index_changes = 0
        """How often `use_indexes` has changed the indexes."""
        self._layout = layout
        self._value_indexes: list[ValueIndex] = []
        self._read_from(layout.table, layout.field_columns)

    def aliased(self) -> Self:
        """The same table under a new name, so that a statement can read it more than once."""
        return self.over(self._layout.table.alias())

    def over(self, rows: sa.FromClause) -> Self:
        """The same relation, read from an alias or a subquery that has all the table's columns."""
        relation = copy(self)
        relation._read_from(rows, self._layout.columns_in(rows))
        return relation

    def _read_from(self, rows: sa.FromClause, columns: Mapping[Steps, TypedSql]) -> None:
        self.source = rows
        self.record_columns = [rows.c.record]
        self.row_id = rows.c[self._layout.storage.row_id]
        self._columns = columns
        self._document = DocumentFields(self._layout.storage, rows.c.document)

    def use_indexes(self, indexes: Sequence[IndexDefinition]) -> bool:
        """Have queries count on these indexes from now on. Returns whether they differ from those before."""
        before = self.indexes, self._value_indexes
        self.indexes = [
            [field.steps for field in self.key[1:]],
            *(index.fields for index in indexes if isinstance(index, OrderedIndex)),
        ]
        self._value_indexes = [index for index in indexes if isinstance(index, ValueIndex)]
        changed = before != (self.indexes, self._value_indexes)
        self.index_changes += changed
        return changed

    @property
    def snapshots(self) -> Relation:
        return self

    def to_records(self, rows: Rows) -> list[bytes]:
        return [row[0] for row in rows]

    def resolve(self, field: Field) -> TypedSql:
        return self._columns.get(field.steps) or self._document.resolve(field)

    def is_null(self, field: Field) -> Sql:
        typed = self._columns.get(field.steps)
        if typed is None:
            return self._document.is_null(field)
        return (typed.sql if typed.prefix_key is None else typed.prefix_key).is_(None)

    def exists(self, field: Field) -> Sql:
        in_document = self._document.exists(field)
        return (
            sa.or_(sa.not_(self.is_null(field)), in_document) if field.steps in self._columns else in_document
        )

    def elements(self, field: Field, *, distinct: bool = False) -> tuple[sa.FromClause, SqlFields]:
        return self._document.elements(field, distinct=distinct)

    def search(self, search: Search) -> Sql:
        layout = self._layout
        return layout.storage.search(layout.table, self.source, search) if search.paths else sa.false()

    def candidates(self, condition: Condition) -> Sql | None:
        return self._candidates(condition, ()) if self._value_indexes else None

    def _candidates(self, condition: Condition, within: Steps) -> Sql | None:
        match condition:
            case AnyElement(field, inner):
                return self._candidates(inner, (*within, *field.steps, 0))
            case AllOf(parts):
                found = (self._candidates(part, within) for part in parts)
                return next((each for each in found if each is not None), None)
            case AnyOf(parts) if 0 < len(parts) <= _MAX_ALTERNATIVES:
                known = [each for part in parts if (each := self._candidates(part, within)) is not None]
                return sa.or_(*known) if len(known) == len(parts) else None
            case Compare(_, "eq") | In():
                field = condition.field
                return self._lookup((*within, *field.steps), field, condition.slot, isinstance(condition, In))
            case _:
                return None

    def holds_any(self, link: Link, keys: SelectSql) -> Sql:
        """A test, by the value index of a reference, that holds for each row that has one of the keys."""
        steps = (*(step for field in link.lists for step in (*field.steps, 0)), *link.key.steps)
        found = self._lookup(steps, link.key, keys, True)
        assert found is not None
        return found

    def _lookup(self, steps: Steps, field: Field, keys: int | SelectSql, many: bool) -> Sql | None:
        if steps in self._columns or field.type is None:
            return None
        wanted, layout = WantedValue(document_path(steps), field.type, keys, many), self._layout
        for index in self._value_indexes:
            if without_positions(steps)[: len(index.declared)] == index.declared:
                return layout.storage.value_lookup(
                    layout.table, self.source, document_path(index.root), wanted
                )
        return None


class EventRelation(StoredRelation):
    """A table of event records.

    In the store that holds the log, a row's `record` may be empty, and is then made from the row's columns
    and the commit's events. No row past the checkpoint of the snapshots that it joins is shown.
    """

    def __init__(
        self,
        layout: RecordLayout,
        shared: SharedTables,
        generation: Generation,
        snapshots: StoredRelation | None,
    ) -> None:
        super().__init__(layout, shared.version_of(generation))
        self._snapshots = snapshots or self
        position = layout.table.c[layout.storage.position_column]
        if generation.beside_log:
            name = table_name(shared.prefix, generation.model, "commits")
            log = sa.table(name, sa.column("position"), sa.column("events", sa.LargeBinary))
            events = sa.select(log.c.events).where(log.c.position == position).correlate_except(log)
            fields = [layout.field_columns[steps].sql for steps in _COMMIT_FIELDS]
            self.record_columns = [*self.record_columns, events.scalar_subquery().label("events"), *fields]
        if generation.snapshots is not None:
            columns = shared.checkpoints.c
            own = columns.model == escape(generation.model), columns.id == generation.snapshots.id
            reached = sa.select(columns.position).where(*own).correlate(None).scalar_subquery()
            self.visible_where = [layout.storage.has_reached(reached, position)]

    @property
    def snapshots(self) -> Relation:
        return self._snapshots

    def to_records(self, rows: Rows) -> list[bytes]:
        return [row[0] or event_record(_commit_from(row)) for row in rows]


def _commit_from(row: Sequence[Any]) -> StoredCommit:
    """Make from a row as much of its commit as `event_record` reads."""
    _, events, tenant, id_, version, time, owner, space, operator, request = row[:10]
    if not f"{tenant}{id_}{owner}{space}{operator}{request}".isprintable():
        texts = tenant, id_, owner, space, operator, request
        tenant, id_, owner, space, operator, request = (text and unescape(text) for text in texts)
    return StoredCommit(0, tenant, id_, version, time // 1000, owner, space, operator, request, events)
