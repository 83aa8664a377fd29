"""Changes of tables that take several round trips on one connection."""

import re
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Any

import asyncpg

from wowquery import StorageFailed
from wowquery_sql.bindings import Rows
from wowquery_sql.postgresql.connection import Connection
from wowquery_sql.postgresql.errors import FAULTS, redact, translated
from wowquery_sql.statements import Values
from wowquery_sql.stored.database import Command

# Each statement must see what the lock's last holder wrote, whatever the server's default is.
BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL plan_cache_mode = force_custom_plan; "
    "SET LOCAL enable_seqscan = on; SET LOCAL enable_sort = on"
)
NO_TIMEOUTS = "SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0"
"""Lifts those of the role, for a change of tables."""

_BEFORE_NAME = re.compile(r"^CREATE INDEX CONCURRENTLY \S+ ON |^DROP INDEX CONCURRENTLY ")


def lock_key(prefix: str, lock: str) -> int:
    """Of an advisory lock."""
    return int.from_bytes(blake2b(f"wowquery {prefix} {lock}".encode(), digest_size=7).digest())


class PostgresSession:
    def __init__(self, connection: Connection, store: str, on_read_only: Callable[[], None]) -> None:
        self.connection = connection
        self._driver = connection.driver
        self._store = store
        self._on_read_only = on_read_only

    async def execute(self, sql: str) -> str:
        """Any number of statements without parameters, in one round trip. Returns the last one's status."""
        try:
            return await self._driver.execute(sql)
        except FAULTS as error:
            raise self._translated(error) from error

    async def fetch(self, sql: str, parameters: Values) -> Rows:
        try:
            rows: list[Any] = await self._driver.fetch(sql, *parameters)
        except FAULTS as error:
            raise self._translated(error) from error
        return rows

    async def commit(self, commands: Sequence[Command] = ()) -> None:
        for sql, parameters in commands:
            await (self.fetch(sql, parameters) if parameters else self.execute(sql))
        if self._driver.is_closed() or self._driver.is_in_transaction():
            await self.execute("COMMIT")

    def _translated(self, error: Exception) -> Exception:
        if isinstance(error, asyncpg.ReadOnlySQLTransactionError):
            self._on_read_only()
        return translated(error, self._store)


class PooledIndexSession(PostgresSession):
    """Builds indexes behind a pooler. That is done outside any transaction, where no setting holds."""

    qualifier = ""
    """The table's schema and a dot, which take the place of the search path."""

    async def fetch(self, sql: str, parameters: Values) -> Rows:
        try:
            return await self.connection.fetch(sql, parameters)
        except FAULTS as error:
            raise self._translated(error) from error

    async def execute(self, sql: str) -> str:
        return await super().execute(_BEFORE_NAME.sub(lambda found: found[0] + self.qualifier, sql))

    def _translated(self, error: Exception) -> Exception:
        if isinstance(error, asyncpg.QueryCanceledError | asyncpg.LockNotAvailableError):
            return StorageFailed(
                f"wow.stores.{self._store}: PostgreSQL stopped building an index ({redact(error)}). "
                "A pooler lets no timeout be lifted: start once with a direct URL, or raise the role's"
            )
        return super()._translated(error)
