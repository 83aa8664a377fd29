"""Reads the PostgreSQL database that holds a `TableSource`'s table."""

import asyncio

from wowquery import ModelError, StorageUnavailable
from wowquery.sources.postgres_gaps import PostgresGaps
from wowquery_sql.fields import Rows
from wowquery_sql.postgresql.connection import PostgresConnection
from wowquery_sql.postgresql.dialect import PostgresDialect
from wowquery_sql.postgresql.endpoint import Endpoint
from wowquery_sql.postgresql.errors import FAULTS, READ_ONLY, is_unavailable, redact
from wowquery_sql.postgresql.urls import BadParameter
from wowquery_sql.statements import Values

_STATEMENT_TIMEOUT = 60.0


class PostgresSourceDatabase:
    """One connection to an application's PostgreSQL database, made at first use and again after a failure."""

    dialect = PostgresDialect.sql

    def __init__(self, url: str, schema: str | None, table: str, column: str) -> None:
        self._url = url
        self._table = table
        self._lock = asyncio.Lock()
        self._connection: PostgresConnection | None = None
        self._has_met_primary = False
        self.gaps = self.counter = PostgresGaps(self.fetch, schema, table, column)

    async def fetch(self, sql: str, parameters: Values) -> Rows:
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
