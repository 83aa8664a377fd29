"""Changes of tables that take several round trips on one connection.

Adds indexes to tables that exist.

A concurrent build lets appends go on, but waits for every older snapshot, such as a backup's. So a table that
no append uses, or that is small and can be had at once, is locked for a plain build instead.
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
from wowquery_sql.postgresql.connection import Connection
from wowquery_sql.postgresql.errors import FAULTS, is_lock_timeout, redact, translated
from wowquery_sql.postgresql.pool import ConnectionPool, Lease
from wowquery_sql.postgresql.scripts import block, executed, with_literals
from wowquery_sql.postgresql.storage import PostgresStorage
from wowquery_sql.statements import Values
from wowquery_sql.stored.database import Command, Session, Usage
from wowquery_sql.stored.ddl import inspect
from wowquery_sql.stored.storage import IndexPlan

# Each statement must see what the lock's last holder wrote, whatever the server's default is.
BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL plan_cache_mode = force_custom_plan; "
    "SET LOCAL enable_seqscan = on; SET LOCAL enable_sort = on"
)
NO_TIMEOUTS = "SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0"
"""Lifts those of the role, for a change of tables."""

_BEFORE_NAME = re.compile(r"^CREATE INDEX CONCURRENTLY \S+ ON |^DROP INDEX CONCURRENTLY ")

BRIEF_LOCK_WAIT = "100ms"
"""For a table that appends use. They queue behind whoever waits for it."""

_LOCK_POLL = 0.05
_SECOND_SESSION_WAIT = 2.0
_SCHEMA = "SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass(quote_ident($1))"
_STORAGE = PostgresStorage()


class IndexBuilder:
    def __init__(
        self,
        context: StoreContext,
        pool: ConnectionPool,
        take: Callable[[bool], Awaitable[Lease]],
        script: Callable[[str], Awaitable[list[str]]],
    ) -> None:
        """`take` takes a connection from the pool, from the appends' share if it is told to."""
        self._name = context.name
        self._prefix = context.properties.prefix
        self._pool = pool
        self._take = take
        self._script = script

    async def add(self, table: str, plans: Sequence[IndexPlan], usage: Usage) -> None:
        for plan in plans:
            if usage == "live" or not await self._add_plainly(table, plan, usage):
                await self._add_concurrently(table, plans)
                return

    async def _add_plainly(self, table: str, plan: IndexPlan, usage: Usage) -> bool:
        """False if the table is busy, or has the remains of a concurrent build, which only one can drop."""
        catalog = with_literals(Command(_STORAGE.catalog(companions=False), [table]))
        found = f"SELECT FROM ({catalog}) AS it (kind, name) WHERE name LIKE '%{plan.definition}' AND kind ="
        steps = f"""
            IF NOT pg_try_advisory_xact_lock({self._table_key(table)}) THEN RAISE INFO 'wait';
            ELSIF EXISTS ({found} 'invalid') THEN RAISE INFO 'invalid';
            ELSIF NOT EXISTS ({found} 'index') THEN {executed(plan.statements(self._prefix))}
            END IF;
        """
        wait = "0" if usage == "building" else BRIEF_LOCK_WAIT
        sql = f"SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '{wait}'; {block(steps)}"
        try:
            while (told := await self._script(sql)) == ["wait"]:  # noqa: ASYNC110
                await asyncio.sleep(_LOCK_POLL)
        except StorageUnavailable as error:
            if is_lock_timeout(error):
                return False
            raise
        return not told

    async def _add_concurrently(self, table: str, plans: Sequence[IndexPlan]) -> None:
        async with self._session(table) as session:
            found = await inspect(session.fetch, _STORAGE, table)
            lacking = found.lacks(plans)
            definitions = tuple(plan.definition for plan in lacking)
            leftovers = [_STORAGE.quoted(name) for name in found.invalid if name.endswith(definitions)]
            drops = [f"DROP INDEX CONCURRENTLY {name}" for name in leftovers]
            builds = [sql for plan in lacking for sql in plan.statements(self._prefix, in_use=True)]
            await session.commit([*map(Command, drops + builds)])

    @asynccontextmanager
    async def _session(self, table: str) -> AsyncIterator[Session]:
        """One at a time, since two concurrent builds may wait for each other."""
        lease, keys = (
            await self._take(False),
            (lock_key(self._prefix, "index builds"), self._table_key(table)),
        )
        session = PostgresSession(lease.connection, self._name, self._pool.retire_all)
        pooled = lease.connection.peer.pooled
        try:
            if pooled:
                # The lock is a transaction's, which ends with its client and keeps one session meanwhile.
                begin = f"{BEGIN}; SET LOCAL idle_in_transaction_session_timeout = 0"
                locked = " AND ".join(f"pg_try_advisory_xact_lock({key})" for key in keys)
                await _poll(session, f"{begin}; SELECT WHERE {locked}")
                async with self._beside(session, table) as builder:
                    yield builder
            else:
                await session.execute("SET statement_timeout = 0; SET lock_timeout = 0")
                for key in keys:
                    await _poll(session, f"SELECT WHERE pg_try_advisory_lock({key})")
                yield session
        finally:
            # Closing a direct connection gives up the locks and the settings.
            self._pool.recover(lease, reusable=pooled)

    @asynccontextmanager
    async def _beside(self, holder: "PostgresSession", table: str) -> AsyncIterator[Session]:
        """A second session, since an index is built concurrently only outside a transaction.

        If none is to be had, the holder builds without its lock, which only spares others the same work.
        """
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(_SECOND_SESSION_WAIT):
                    lease = await self._take(True)
                    stack.callback(self._pool.recover, lease)
                    builder = await self._builder(lease.connection, table)
            except TimeoutError:
                await stack.aclose()
                await holder.execute("ROLLBACK")
                builder = await self._builder(holder.connection, table)
            yield builder

    async def _builder(self, connection: Connection, table: str) -> Session:
        builder = PooledIndexSession(connection, self._name, self._pool.retire_all)
        for (schema,) in await builder.fetch(_SCHEMA, [table]):
            builder.qualifier = f"{schema}."
        return builder

    def _table_key(self, table: str) -> int:
        return lock_key(self._prefix, f"indexes of {table}")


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


async def _poll(session: PostgresSession, attempt: str) -> None:
    """Until it selects a row. A statement that waited for a lock would be one that CREATE INDEX waits for."""
    while await session.execute(attempt) != "SELECT 1":
        if session.connection.driver.is_in_transaction():
            await session.execute("ROLLBACK")
        await asyncio.sleep(_LOCK_POLL)
