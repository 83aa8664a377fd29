"""The table of one generation's history snapshots."""

from collections.abc import Sequence
from functools import cached_property

import sqlalchemy as sa

from wowquery.spi.store import Generation, HistorySnapshot
from wowquery_sql.statements import Prepared, inline
from wowquery_sql.stored.database import Batch, Insert
from wowquery_sql.stored.names import table_name
from wowquery_sql.stored.registry import Registry, number_operand, text_operand
from wowquery_sql.text import escape


class HistoryTable:
    def __init__(self, registry: Registry, generation: Generation) -> None:
        self._registry = registry
        self.table = sa.Table(
            table_name(registry.prefix, generation.model, "history", generation.id),
            sa.MetaData(),
            sa.Column("tenant_id", registry.storage.text_type, primary_key=True),
            sa.Column("aggregate_id", registry.storage.text_type, primary_key=True),
            sa.Column("version", sa.BigInteger, primary_key=True),
            sa.Column("record", sa.LargeBinary, nullable=False),
        )
        names = self.table.c.keys()
        self._insert = Insert(self.table, names, names[:3])

    def batch(self, snapshots: Sequence[HistorySnapshot]) -> Batch:
        rows = [(*map(escape, each.key), each.version, each.record) for each in snapshots]
        return Batch(self._insert, list(zip(*rows, strict=True)))

    @cached_property
    def latest(self) -> Prepared:
        columns = self.table.c
        query = sa.select(columns.record).where(
            columns.tenant_id == text_operand(0),
            columns.aggregate_id == text_operand(1),
            columns.version <= number_operand(2),
        )
        return self._registry.prepare(query.order_by(columns.version.desc()).limit(inline(1)), walk=True)
