"""The changes of tables that take PostgreSQL several round trips: adding indexes, and a migration's steps.

Advisory locks keep processes from doing the same work at once.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from hashlib import blake2b
from typing import Any

import asyncpg

from wowquery import StorageFailed, StorageUnavailable
from wowquery.spi.store import StoreContext
from wowquery_sql.fields import Rows
from wowquery_sql.postgresql.connection import PostgresConnection
from wowquery_sql.postgresql.errors import FAULTS, is_lock_timeout, redact, translated
from wowquery_sql.postgresql.pool import ConnectionPool, PooledConnection
from wowquery_sql.postgresql.scripts import do_block, execute_steps, with_literals
from wowquery_sql.postgresql.storage import PostgresStorage
from wowquery_sql.statements import Values
from wowquery_sql.stored.database import Command, DdlConnection, TableUsage
from wowquery_sql.stored.ddl import inspect_table
from wowquery_sql.stored.storage import IndexDefinition

# Each statement must see what the lock's last holder wrote, whatever the server's default is.
BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL plan_cache_mode = force_custom_plan; "
    "SET LOCAL enable_seqscan = on; SET LOCAL enable_sort = on"
)
NO_TIMEOUTS = "SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0"
"""Lifts the role's timeouts, for a change of tables."""

_BEFORE_NAME = re.compile(r"^CREATE INDEX CONCURRENTLY \S+ ON |^DROP INDEX CONCURRENTLY ")

BRIEF_LOCK_WAIT = "100ms"
"""How long to wait for the lock on a table that appends use. They queue behind whoever waits for it."""

_LOCK_POLL = 0.05
_SECOND_SESSION_WAIT = 2.0
_SCHEMA = "SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass(quote_ident($1))"
_STORAGE = PostgresStorage()


class IndexBuilder:
    """Adds indexes to a table that exists.

    A concurrent build lets appends go on, but waits for every older snapshot, such as a backup's. So a table
    that no append uses, or that is small and can be locked at once, is locked for a plain build instead.
    """

    def __init__(
        self,
        context: StoreContext,
        pool: ConnectionPool,
        acquire: Callable[[bool], Awaitable[PooledConnection]],
        script: Callable[[str], Awaitable[list[str]]],
    ) -> None:
        """`acquire(True)` may use the pool's share for appends. `script` runs SQL in one transaction."""
        self._name = context.name
        self._prefix = context.properties.prefix
        self._pool = pool
        self._acquire = acquire
        self._script = script

    async def add(self, table: str, indexes: Sequence[IndexDefinition], usage: TableUsage) -> None:
        """Build those of the indexes that the table lacks."""
        for index in indexes:
            if usage == "live" or not await self._add_plainly(table, index, usage):
                await self._add_concurrently(table, indexes)
                return

    async def _add_plainly(self, table: str, index: IndexDefinition, usage: TableUsage) -> bool:
        """Build one index with the table locked.

        Returns False if the table is busy, or has the remains of a concurrent build, which only another can
        drop.
        """
        catalog = with_literals(Command(_STORAGE.catalog_query(companions=False), [table]))
        found = f"SELECT FROM ({catalog}) AS it (kind, name) WHERE name LIKE '%{index.digest}' AND kind ="
        steps = f"""
            IF NOT pg_try_advisory_xact_lock({self._table_key(table)}) THEN RAISE INFO 'wait';
            ELSIF EXISTS ({found} 'invalid') THEN RAISE INFO 'invalid';
            ELSIF NOT EXISTS ({found} 'index') THEN {execute_steps(index.statements(self._prefix))}
            END IF;
        """
        wait = "0" if usage == "building" else BRIEF_LOCK_WAIT
        sql = f"SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '{wait}'; {do_block(steps)}"
        try:
            while (notices := await self._script(sql)) == ["wait"]:  # noqa: ASYNC110
                await asyncio.sleep(_LOCK_POLL)
        except StorageUnavailable as error:
            if is_lock_timeout(error):
                return False
            raise
        return not notices

    async def _add_concurrently(self, table: str, indexes: Sequence[IndexDefinition]) -> None:
        async with self._exclusive_connection(table) as ddl:
            found = await inspect_table(ddl.fetch, _STORAGE, table)
            lacking = found.lacks(indexes)
            digests = tuple(index.digest for index in lacking)
            leftovers = [_STORAGE.quoted(name) for name in found.invalid if name.endswith(digests)]
            drops = [f"DROP INDEX CONCURRENTLY {name}" for name in leftovers]
            builds = [sql for index in lacking for sql in index.statements(self._prefix, in_use=True)]
            await ddl.commit([*map(Command, drops + builds)])

    @asynccontextmanager
    async def _exclusive_connection(self, table: str) -> AsyncIterator[DdlConnection]:
        """A connection for concurrent builds, held by one at a time, since two may wait for each other."""
        acquired, keys = (
            await self._acquire(False),
            (lock_key(self._prefix, "index builds"), self._table_key(table)),
        )
        ddl = PostgresDdlConnection(acquired.connection, self._name, self._pool.retire_all)
        behind_pooler = acquired.connection.server.behind_pooler
        try:
            if behind_pooler:
                # The lock is a transaction's, which ends with its client and keeps one session meanwhile.
                begin = f"{BEGIN}; SET LOCAL idle_in_transaction_session_timeout = 0"
                locked = " AND ".join(f"pg_try_advisory_xact_lock({key})" for key in keys)
                await _poll(ddl, f"{begin}; SELECT WHERE {locked}")
                async with self._second_connection(ddl, table) as builder:
                    yield builder
            else:
                await ddl.execute("SET statement_timeout = 0; SET lock_timeout = 0")
                for key in keys:
                    await _poll(ddl, f"SELECT WHERE pg_try_advisory_lock({key})")
                yield ddl
        finally:
            # Closing a direct connection gives up the locks and the settings.
            self._pool.recover(acquired, reusable=behind_pooler)

    @asynccontextmanager
    async def _second_connection(
        self, holder: "PostgresDdlConnection", table: str
    ) -> AsyncIterator[DdlConnection]:
        """A connection to build on, while `holder` keeps the locks in a transaction behind a pooler.

        An index is built concurrently only outside a transaction. If no second connection is to be had,
        `holder` builds without its locks, which only spare others the same work.
        """
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(_SECOND_SESSION_WAIT):
                    acquired = await self._acquire(True)
                    stack.callback(self._pool.recover, acquired)
                    builder = await self._builder(acquired.connection, table)
            except TimeoutError:
                await stack.aclose()
                await holder.execute("ROLLBACK")
                builder = await self._builder(holder.connection, table)
            yield builder

    async def _builder(self, connection: PostgresConnection, table: str) -> DdlConnection:
        builder = PoolerDdlConnection(connection, self._name, self._pool.retire_all)
        for (schema,) in await builder.fetch(_SCHEMA, [table]):
            builder.qualifier = f"{schema}."
        return builder

    def _table_key(self, table: str) -> int:
        return lock_key(self._prefix, f"indexes of {table}")


def lock_key(prefix: str, lock: str) -> int:
    """The id of one of a store's advisory locks."""
    return int.from_bytes(blake2b(f"wowquery {prefix} {lock}".encode(), digest_size=7).digest())


class PostgresDdlConnection:
    """The `DdlConnection` of PostgreSQL: runs statements on one connection, and translates their errors."""

    def __init__(self, connection: PostgresConnection, store: str, on_read_only: Callable[[], None]) -> None:
        self.connection = connection
        self._driver = connection.driver
        self._store = store
        self._on_read_only = on_read_only

    async def execute(self, sql: str) -> str:
        """Run statements without parameters, in one round trip. Returns the last one's status."""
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


class PoolerDdlConnection(PostgresDdlConnection):
    """Builds indexes behind a pooler. That is done outside a transaction, where no setting holds."""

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


async def _poll(ddl: PostgresDdlConnection, attempt: str) -> None:
    """Repeat a try for a lock until it selects a row. CREATE INDEX would wait for a statement that waited."""
    while await ddl.execute(attempt) != "SELECT 1":
        if ddl.connection.driver.is_in_transaction():
            await ddl.execute("ROLLBACK")
        await asyncio.sleep(_LOCK_POLL)
