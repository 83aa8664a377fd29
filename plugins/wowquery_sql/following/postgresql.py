"""Reads an application's PostgreSQL database, on one connection."""

import asyncio
from typing import Any

import asyncpg

from wowquery import ModelError, StorageUnavailable
from wowquery.spi import PostgresGaps
from wowquery_sql.bindings import Rows
from wowquery_sql.postgresql.dialect import PostgresDialect
from wowquery_sql.postgresql.engines import connect_arguments
from wowquery_sql.postgresql.errors import FAULTS, is_lost
from wowquery_sql.statements import Values

_STATEMENT_TIMEOUT = 60.0


class PostgresServer:
    dialect = PostgresDialect.sql

    def __init__(self, url: str, schema: str | None, table: str, column: str) -> None:
        self._url = url
        self._table = table
        self._turn = asyncio.Lock()
        self._connection: asyncpg.Connection[Any] | None = None
        self.gaps = self.counter = PostgresGaps(self.fetch, schema, table, column)

    async def fetch(self, sql: str, parameters: Values) -> Rows:
        async with self._turn:
            try:
                if self._connection is None:
                    await self._connect()
                    await self._check()
                return await self._fetch(sql, parameters)
            except FAULTS as error:
                raise await self._translated(error) from error

    async def aclose(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.terminate()

    async def _connect(self) -> None:
        try:
            arguments = connect_arguments(self._url)
            self._connection = await asyncpg.connect(**arguments, command_timeout=_STATEMENT_TIMEOUT)
        except ValueError as error:
            if isinstance(error, OSError):
                raise
            # The parsers' own messages can quote the password.
            raise ModelError(f"the url of {self._table} is not a usable PostgreSQL URL") from None

    async def _check(self) -> None:
        try:
            await self.gaps.check(self._fetch)
        except BaseException:
            await self.aclose()
            raise

    async def _fetch(self, sql: str, parameters: Values) -> Rows:
        assert self._connection is not None
        rows: list[Any] = await self._connection.fetch(sql, *parameters)
        return rows

    async def _translated(self, error: Exception) -> Exception:
        reason = str(error).partition("\n")[0] or type(error).__name__
        if not (is_lost(error) or isinstance(error, asyncpg.InsufficientResourcesError)):
            return ModelError(f"PostgreSQL refused to read {self._table}: {reason}")
        await self.aclose()
        return StorageUnavailable(f"PostgreSQL, which holds {self._table}, is unavailable: {reason}")
