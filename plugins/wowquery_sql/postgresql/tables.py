"""Datasets on PostgreSQL's tables and views."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from wowquery import Dataset
from wowquery.spi.store import Records, Tables
from wowquery_sql.bindings import Rows
from wowquery_sql.datasets.relation import TableRelation, no_table, quoted, readings
from wowquery_sql.postgresql.columns import Held, bound
from wowquery_sql.postgresql.database import PostgresDatabase
from wowquery_sql.postgresql.dialect import PostgresDialect
from wowquery_sql.statements import Values

# Domains are followed down to the type that they are made of.
_COLUMNS = """
    WITH RECURSIVE held AS (
        SELECT attname, atttypid AS type, atttypmod AS size, attnotnull, attcollation
        FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
        UNION ALL SELECT attname, typbasetype, typtypmod, attnotnull, attcollation
        FROM held JOIN pg_type ON pg_type.oid = type WHERE typtype = 'd'
    )
    SELECT attname, CASE typtype WHEN 'e' THEN 'enum' ELSE typname::text END, format_type(type, -1),
        format_type(type, size), NOT attnotnull, coalesce(collisdeterministic, true)
    FROM held JOIN pg_type ON pg_type.oid = type LEFT JOIN pg_collation ON pg_collation.oid = attcollation
    WHERE typtype <> 'd'
"""
_INDEXES = """
    SELECT array_agg(attname::text ORDER BY place)
    FROM pg_index CROSS JOIN unnest(indkey::int2[]) WITH ORDINALITY AS indexed(number, place)
    LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number
    WHERE indrelid = to_regclass($1) AND indisvalid AND indpred IS NULL AND place <= indnkeyatts
    GROUP BY indexrelid
"""


class PostgresTables(Tables):
    """It is also their reader: a view can call a function that writes, so each query is made read-only."""

    def __init__(self, store: str, database: PostgresDatabase) -> None:
        self._store = store
        self._database = database

    async def table(self, dataset: Dataset[Any]) -> Records:
        for name in readings(dataset.table):
            if len(name) <= 2 and (columns := await self.fetch(_COLUMNS, [quoted(*name)], False)):
                held = {column: partial(bound, Held(*facts)) for column, *facts in columns}
                indexes = [index for (index,) in await self.fetch(_INDEXES, [quoted(*name)], False)]
                return await TableRelation(dataset, name, held, indexes).opened(self, PostgresDialect())
        raise no_table(dataset, self._store)

    async def fetch(self, sql: str, parameters: Values, fresh: bool) -> Rows:
        return await self._database.fetch(sql, parameters, fresh, read_only=True)

    async def plan(self, sql: str, parameters: Values, fresh: bool) -> Sequence[str]:
        return await self._database.plan(sql, parameters, fresh)
