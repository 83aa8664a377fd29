"""The table of one model's commits."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from msgspec.structs import astuple

from wowquery.spi.store import StoredCommit
from wowquery.stores.shared.encoding import short_digest
from wowquery_sql.bindings import Binding, Query, Rows, Sql
from wowquery_sql.statements import Prepared, inline
from wowquery_sql.stored.database import Batch, Insert
from wowquery_sql.stored.ddl import Blueprint
from wowquery_sql.stored.names import table_name
from wowquery_sql.stored.registry import Registry, number_operand, text_operand
from wowquery_sql.stored.storage import IndexPlan
from wowquery_sql.text import TEXT, escape, is_plain, unescape

_TEXT_COLUMNS = (1, 2, 5, 6, 7, 8)


class CommitTable:
    """Each statement is compiled when it is first used."""

    def __init__(self, registry: Registry, model: str) -> None:
        storage = registry.storage
        self._registry = registry
        self.table = table = _table(table_name(registry.prefix, model, "commits"), storage.text_type)
        self._insert = Insert(table, table.c.keys()[:-1], position="position", sequence="sequence")
        request = table.c.tenant_id, table.c.aggregate_id, table.c.request_id
        self._is_tombstone = table.c.version == inline(0)
        self._is_commit = table.c.version > inline(0)

        def index(name: str, about: str, columns: Sequence[Sql], where: Sql) -> IndexPlan:
            fields = [Binding(column, TEXT, nullable=False) for column in columns]
            return IndexPlan(short_digest(name), about, storage.ordered_index(table, fields, where))

        indexes = [
            index("requests", "request ids", request, table.c.request_id.is_not(None)),
            index("tombstones", "tombstones", [table.c.position], self._is_tombstone),
        ]
        self.blueprint = Blueprint(table, indexes)

    def batch(self, commits: Sequence[StoredCommit]) -> Batch:
        """Without `sequence`, which the write draws."""
        columns: list[Sequence[Any]] = list(zip(*map(astuple, commits), strict=True))
        columns.pop()
        _convert_text(columns, escape)
        return Batch(self._insert, columns)

    @cached_property
    def read(self) -> Prepared:
        return self._walk(self._by_position())

    @cached_property
    def tombstones(self) -> Prepared:
        return self._walk(self._by_position().where(self._is_tombstone))

    @cached_property
    def history(self) -> Prepared:
        version = self.table.c.version
        later = self._of_aggregate(self.table).where(version > number_operand(2))
        return self._walk(later.order_by(version).limit(number_operand(3)))

    @cached_property
    def histories(self) -> Prepared:
        columns = self.table.c
        key = columns.tenant_id, columns.aggregate_id, columns.version
        later = sa.tuple_(*key) > sa.tuple_(text_operand(0), text_operand(1), number_operand(2))
        # As a sum, which no index answers.
        reached = columns.position + inline(0) <= number_operand(3)
        query = sa.select(self.table).where(later, reached, self._is_commit)
        return self._walk(query.order_by(*key).limit(number_operand(4)))

    @cached_property
    def first_after(self) -> Prepared:
        columns = self.table.c
        later = self._of_aggregate(columns.version).where(self._is_commit, columns.time > number_operand(2))
        return self._walk(later.order_by(columns.version).limit(inline(1)))

    @cached_property
    def size(self) -> Prepared:
        return self._registry.prepare(sa.select(sa.func.count()).where(self._is_commit))

    @cached_property
    def end_tenants(self) -> Prepared:
        """The two ends of the index. `<>` would read every commit of a log that has one tenant."""
        tenant = self.table.c.tenant_id
        ends = sa.select(tenant).where(self._is_commit).limit(inline(1))
        return self._walk(sa.select(*(ends.order_by(it).scalar_subquery() for it in (tenant, tenant.desc()))))

    @cached_property
    def requests(self) -> Prepared:
        table, storage = self.table, self._registry.storage
        wanted, (tenant, id_, request) = storage.wanted(3)
        # A range in order rules out the index of versions, in which it would read a whole history.
        own = table.c.tenant_id == tenant, table.c.aggregate_id == id_
        position = sa.select(table.c.position).where(*own, table.c.request_id.between(request, request))
        position = position.order_by(table.c.request_id).correlate(wanted).limit(inline(1))
        positions = sa.select(position.scalar_subquery()).select_from(wanted)
        return self._walk(sa.select(table).where(storage.dialect.one_of(table.c.position, positions)))

    def _by_position(self) -> Query:
        position = self.table.c.position
        return (
            sa.select(self.table)
            .where(position > number_operand(0))
            .order_by(position)
            .limit(number_operand(1))
        )

    def _of_aggregate(self, selected: sa.Table | Sql) -> Query:
        columns = self.table.c
        return sa.select(selected).where(
            columns.tenant_id == text_operand(0), columns.aggregate_id == text_operand(1)
        )

    def _walk(self, query: Query) -> Prepared:
        return self._registry.prepare(query, walk=True)


def commits_from(rows: Rows) -> list[StoredCommit]:
    if not rows:
        return []
    columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
    _convert_text(columns, unescape)
    return list(map(StoredCommit, *columns))


def _convert_text(columns: list[Sequence[Any]], convert: Callable[[str], str]) -> None:
    for number in _TEXT_COLUMNS:
        if not is_plain(columns[number]):
            columns[number] = [text and convert(text) for text in columns[number]]


def _table(name: str, text: sa.Text) -> sa.Table:
    """Its columns are in the order of `StoredCommit`'s fields."""
    # Only a key of exactly this type is SQLite's own row address.
    position = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    return sa.Table(
        name,
        sa.MetaData(),
        sa.Column("position", position, primary_key=True, autoincrement=False),
        sa.Column("tenant_id", text, nullable=False),
        sa.Column("aggregate_id", text, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("time", sa.BigInteger, nullable=False),
        *(sa.Column(each, text) for each in ("owner_id", "space_id", "operator", "request_id")),
        sa.Column("events", sa.LargeBinary, nullable=False),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.UniqueConstraint("tenant_id", "aggregate_id", "version"),
    )
