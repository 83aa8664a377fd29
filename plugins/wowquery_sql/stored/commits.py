"""The table of one model's commits."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from msgspec.structs import astuple

from wowquery.spi import DEFAULT_TENANT, StoredCommit, digest
from wowquery_sql.bindings import Binding, Rows
from wowquery_sql.statements import inline
from wowquery_sql.stored.database import Batch, Insert
from wowquery_sql.stored.ddl import Blueprint, IndexPlan
from wowquery_sql.stored.names import table_name
from wowquery_sql.stored.registry import Registry, number_operand, text_operand
from wowquery_sql.text import TEXT, escape, unescape

_TEXT_COLUMNS = (1, 2, 5, 6, 7, 8)


class CommitTable:
    def __init__(self, registry: Registry, model: str) -> None:
        storage = registry.storage
        self.table = table = _table(table_name(registry.prefix, model, "commits"), storage.text_type)
        self._insert = Insert(table, table.c.keys())
        request = table.c.tenant_id, table.c.aggregate_id, table.c.request_id
        fields = [Binding(column, TEXT, nullable=False) for column in request]
        index = storage.ordered_index(table, fields, table.c.request_id.is_not(None))
        self.blueprint = Blueprint(table, [IndexPlan(digest("requests"), "request ids", index)])

        later = sa.select(table).where(table.c.position > number_operand(0))
        self.read = registry.prepare(later.order_by(table.c.position).limit(number_operand(1)))
        own = sa.select(table).where(
            table.c.tenant_id == text_operand(0), table.c.aggregate_id == text_operand(1)
        )
        own = own.where(table.c.version > number_operand(2))
        self.history = registry.prepare(own.order_by(table.c.version).limit(number_operand(3)))
        self.size = registry.command(sa.select(sa.func.count()).where(table.c.version > inline(0)))
        # The two ends of the index. `<>` would read every commit of a log that has one tenant.
        tenant = table.c.tenant_id
        ends = sa.select(tenant).where(table.c.version > inline(0)).limit(inline(1))
        both = [ends.order_by(order).scalar_subquery() for order in (tenant, tenant.desc())]
        self.end_tenants = registry.command(sa.select(*both))

        wanted, keys = storage.wanted(3)
        matches = (column == key for column, key in zip(request, keys, strict=True))
        position = sa.select(table.c.position).where(*matches).correlate(wanted).limit(inline(1))
        positions = sa.select(position.scalar_subquery()).select_from(wanted)
        self.requests = registry.prepare(
            sa.select(table).where(storage.dialect.one_of(table.c.position, positions))
        )

    def batch(self, commits: Sequence[StoredCommit]) -> Batch:
        columns: list[Sequence[Any]] = list(zip(*map(astuple, commits), strict=True))
        for number in _TEXT_COLUMNS:
            columns[number] = [text and escape(text) for text in columns[number]]
        return Batch(self._insert, columns)


def any_named(end_tenants: Rows) -> bool:
    return any(tenant not in (None, DEFAULT_TENANT) for tenant in end_tenants[0])


def commits_from(rows: Rows) -> list[StoredCommit]:
    if not rows:
        return []
    columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
    for number in _TEXT_COLUMNS:
        columns[number] = [text and unescape(text) for text in columns[number]]
    return list(map(StoredCommit, *columns))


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
        sa.UniqueConstraint("tenant_id", "aggregate_id", "version"),
    )
