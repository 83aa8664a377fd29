"""Adds indexes to tables that exist.

A concurrent build lets appends go on, but waits for every older snapshot, such as a backup's. So a table that
no append uses, or that is small and can be had at once, is locked for a plain build instead.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from wowquery import StorageUnavailable
from wowquery.spi.store import StoreContext
from wowquery_sql.postgresql.connection import Connection
from wowquery_sql.postgresql.errors import is_lock_timeout
from wowquery_sql.postgresql.pool import ConnectionPool, Lease
from wowquery_sql.postgresql.scripts import block, executed, with_literals
from wowquery_sql.postgresql.sessions import BEGIN, PooledIndexSession, PostgresSession, lock_key
from wowquery_sql.postgresql.storage import PostgresStorage
from wowquery_sql.stored.database import Command, Session, Usage
from wowquery_sql.stored.ddl import inspect
from wowquery_sql.stored.storage import IndexPlan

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
    async def _beside(self, holder: PostgresSession, table: str) -> AsyncIterator[Session]:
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


async def _poll(session: PostgresSession, attempt: str) -> None:
    """Until it selects a row. A statement that waited for a lock would be one that CREATE INDEX waits for."""
    while await session.execute(attempt) != "SELECT 1":
        if session.connection.driver.is_in_transaction():
            await session.execute("ROLLBACK")
        await asyncio.sleep(_LOCK_POLL)
