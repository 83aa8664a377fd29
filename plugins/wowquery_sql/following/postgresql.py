"""Reads the PostgreSQL database that holds a `TableSource`'s table."""

import asyncio
from collections.abc import Sequence
from typing import Any

from wowquery import ModelError, StorageUnavailable
from wowquery.sources.postgres_gaps import PostgresGaps, qualified
from wowquery_sql.fields import Rows
from wowquery_sql.following.layout import Column, TableLayout
from wowquery_sql.postgresql.connection import PostgresConnection
from wowquery_sql.postgresql.dialect import PostgresDialect
from wowquery_sql.postgresql.endpoint import Endpoint
from wowquery_sql.postgresql.errors import FAULTS, READ_ONLY, is_unavailable, redact
from wowquery_sql.postgresql.urls import BadParameter
from wowquery_sql.statements import Values

_STATEMENT_TIMEOUT = 60.0
_RELATION = """
SELECT oid::regclass::text,
CASE WHEN relkind IN ('r', 'p') THEN 'table' WHEN relkind = 'f' THEN 'foreign table' ELSE 'view' END
FROM pg_class WHERE oid = $1::text::regclass
"""
_COLUMNS = """
SELECT attname::text, format_type(atttypid, atttypmod), CASE
    WHEN typcategory = 'N' THEN 'number' WHEN typcategory = 'B' THEN 'boolean'
    WHEN typcategory = 'D' THEN 'time' WHEN 'uuid'::regtype IN (atttypid, typbasetype) THEN 'uuid'
    ELSE 'other'
END, attnotnull, typcategory = 'N' AND (
    attidentity <> '' OR coalesce(pg_get_expr(adbin, adrelid) LIKE 'nextval(%)', false)
)
FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
# An index covers a table's partitions, but not the tables that inherit from it.
_KEYS = """
SELECT array_agg(attname::text) FROM pg_index JOIN pg_class ON pg_class.oid = indrelid
JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])
WHERE indrelid = $1::text::regclass AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
AND NOT (relkind = 'r' AND relhassubclass) GROUP BY indexrelid
"""


class PostgresSourceDatabase:
    """One connection to an application's PostgreSQL database, made at first use and again after a failure."""

    dialect = PostgresDialect.sql

    def __init__(self, url: str, schema: str | None, table: str, column: str, sequence: str | None) -> None:
        self._url = url
        self._table = table
        self._qualified = qualified(schema, table)
        self._lock = asyncio.Lock()
        self._connection: PostgresConnection | None = None
        self._has_met_primary = False
        self.gaps = self.counter = PostgresGaps(self.fetch, schema, table, column, sequence)

    async def fetch(self, sql: str, parameters: Values) -> Sequence[Any]:
        """Run a query, after any other that is using the connection."""
        async with self._lock:
            try:
                if self._connection is None:
                    await self._connect()
                    await self._check()
                return await self._fetch(sql, parameters)
            except FAULTS as error:
                await self.aclose()
                raise self._translated(error) from error

    async def layout(self) -> TableLayout:
        """Read the table's columns and keys."""
        [(name, relation)], columns, keys = [
            await self.fetch(sql, [self._qualified]) for sql in (_RELATION, _COLUMNS, _KEYS)
        ]
        return TableLayout(name, relation, [Column(*it) for it in columns], [frozenset(it) for (it,) in keys])

    def numbering(self, layout: TableLayout, name: str) -> str:
        """An identity column. It numbers the rows that are there in the order in which they are stored."""
        return f"ALTER TABLE {layout.name} ADD COLUMN {name} bigint GENERATED ALWAYS AS IDENTITY UNIQUE"

    async def aclose(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.driver.terminate()

    async def _connect(self) -> None:
        try:
            endpoint = Endpoint(self._url, primary=True, command_timeout=_STATEMENT_TIMEOUT)
            self._connection = await endpoint.connect()
        except BadParameter as error:
            raise ModelError(f"the url of {self._table}: {error}") from None
        # A standby is a mistake at the first connection. Later it is a failover, which will pass.
        if self._connection.server.standby and self._has_met_primary:
            raise ConnectionError(READ_ONLY)

    async def _check(self) -> None:
        """Refuse a server or a table on which gaps cannot be followed, such as a replica."""
        try:
            await self.gaps.check(self._fetch)
        except BaseException:
            await self.aclose()
            raise
        self._has_met_primary = True

    async def _fetch(self, sql: str, parameters: Values) -> Rows:
        connection = self._connection
        assert connection is not None
        if not connection.server.behind_pooler:
            return await connection.fetch(sql, parameters)
        try:
            # asyncpg may have to look up a column's type, so the transaction keeps a pooler on one session.
            return await connection.fetch(sql, parameters, read_only=True)
        except asyncio.CancelledError:
            await self.aclose()
            raise

    def _translated(self, error: Exception) -> Exception:
        reason = redact(error)
        if is_unavailable(error):
            return StorageUnavailable(f"PostgreSQL, which holds {self._table}, is unavailable: {reason}")
        return ModelError(f"PostgreSQL refused to read {self._table}: {reason}")
