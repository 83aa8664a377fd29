"""A pool of PostgreSQL connections, opened from a URL or borrowed from the application's SQLAlchemy engine.

We keep our own because the others are slower. Taking a connection from asyncpg's pool, even with its reset
switched off, or from an async engine, costs about as much CPU time as a small query. Here it costs a tenth of
that. This pool also keeps a share for appends, drops all its connections after a failover, and prefers one
whose planner settings suit the statement.
"""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any, Literal, TypeAlias

import asyncpg
from sqlalchemy import QueuePool
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from wowquery_sql.postgresql.connection import Driver, PlannerSettings, PostgresConnection, ServerInfo
from wowquery_sql.postgresql.endpoint import Endpoint
from wowquery_sql.postgresql.errors import FAULTS, READ_ONLY

ServerNeed: TypeAlias = Literal["any", "fresh", "writable"]
"""What work asks of a server. `fresh` rules out a standby that has taken the place of a primary."""

# Seconds that an unused connection is kept. The application may be waiting for one from its own engine.
_OWN_IDLE = 300.0
_EXTERNAL_IDLE = 0.05
_RECOVERY = 2.0
"""Seconds in which a server confirms a cancellation or a goodbye, unless it is out of reach."""
_SERVER_KEY = "wowquery peer"
"""The key under which a borrowed connection's `info` keeps its `ServerInfo`."""


@dataclass(slots=True)
class PooledConnection:
    """A connection that the pool holds or has handed out, with what the pool knows of it."""

    connection: PostgresConnection
    driver: Driver
    planner: PlannerSettings
    external: AsyncConnection | None = None
    """SQLAlchemy's handle on it, if it is borrowed from the application's engine."""
    append: bool = False
    """Whether it was last acquired for an append."""
    idle_since: float = 0.0


class ConnectionPool:
    """Hands out connections by `acquire`. Each comes back by `release`, `recover` or `abandon`."""

    def __init__(self, source: Endpoint | AsyncEngine, size: int, *, appends: bool) -> None:
        """With `appends`, a quarter of the pool is kept for appends, and other work shares the rest."""
        self._engine_pool = getattr(source, "pool", None)
        self.size = _capacity(self._engine_pool, size)
        self._source = source
        self._idle_for = _EXTERNAL_IDLE if isinstance(source, AsyncEngine) else _OWN_IDLE
        self._retired_at = -1.0
        self._has_met_primary = False
        self._free = asyncio.Semaphore(self.size)
        self._free_for_reads = asyncio.Semaphore(max(1, self.size * 3 // 4) if appends else self.size)
        self._idle: list[PooledConnection] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._sweep: asyncio.TimerHandle | None = None
        self._closed = False

    @property
    def is_full(self) -> bool:
        return self._free.locked()

    async def acquire(
        self, need: ServerNeed, *, append: bool = False, index_scan: bool = False
    ) -> PooledConnection:
        """Wait for a connection to a server that meets the need. An `append` may use the whole pool."""
        if not append:
            await self._free_for_reads.acquire()
        try:
            await self._free.acquire()
            try:
                acquired = await self._find(need, index_scan)
            except BaseException:
                self._free.release()
                raise
        except BaseException:
            if not append:
                self._free_for_reads.release()
            raise
        acquired.append = append
        return acquired

    def release(self, acquired: PooledConnection) -> None:
        """Take back a connection that is ready for its next statement."""
        self._free_place(acquired)
        if self._closed:
            self._in_background(_dispose(acquired))
            return
        acquired.idle_since = monotonic()
        self._idle.append(acquired)
        if self._sweep is None:
            self._sweep = asyncio.get_running_loop().call_later(self._idle_for, self._dispose_unused)

    def recover(self, acquired: PooledConnection, *, reusable: bool = True) -> None:
        """Take back a connection whose statement failed or is being cancelled, after a rollback."""
        self._in_background(self._recover(acquired, reusable))

    def abandon(self, acquired: PooledConnection) -> None:
        """Drop a connection that missed its deadline, once its server has been asked to stop."""
        self._retire_with(acquired)
        self._free_place(acquired)
        self._in_background(_stop_and_drop(acquired))

    def retire_all(self) -> None:
        """Use none of the present connections again: after a failover they may lead to the former primary."""
        self._retired_at = monotonic()
        while self._idle:
            self._in_background(_drop(self._idle.pop()))

    async def close(self) -> None:
        self._closed = True
        if self._sweep is not None:
            self._sweep.cancel()
        while self._idle:
            self._in_background(_dispose(self._idle.pop()))
        # Each task has a time limit.
        while self._tasks:
            await asyncio.wait(self._tasks)

    def _free_place(self, acquired: PooledConnection) -> None:
        self._free.release()
        if not acquired.append:
            self._free_for_reads.release()

    def _retire_with(self, acquired: PooledConnection) -> None:
        """Retire every connection: a network that has silently lost this one has likely lost all as old."""
        if acquired.connection.server.found_at >= self._retired_at:
            self.retire_all()

    async def _find(self, need: ServerNeed, index_scan: bool) -> PooledConnection:
        """An idle or a new connection. One that does not meet the need is retired with all the others."""
        began, misses = monotonic(), 0
        while True:
            acquired = self._reuse(index_scan) or await self._connect()
            server = acquired.connection.server
            current, meets = server.found_at >= self._retired_at, self._meets(server, need)
            if current and meets and not acquired.driver.is_closed():
                return acquired
            if current and not meets:
                self.retire_all()
            await asyncio.shield(self._in_background(_drop(acquired)))
            misses += server.found_at >= began and not meets
            # Each connection in an engine's pool may be old, although it is first met now.
            if misses > (self._engine_pool.checkedin() if isinstance(self._engine_pool, QueuePool) else 0):
                raise ConnectionError(READ_ONLY)

    def _meets(self, server: ServerInfo, need: ServerNeed) -> bool:
        if need == "writable":
            return not server.read_only
        return not (need == "fresh" and server.standby and self._has_met_primary)

    def _reuse(self, index_scan: bool) -> PooledConnection | None:
        """The idle connection last used for the same kind of statement, or else the last used."""
        idle = self._idle
        for at in reversed(range(len(idle))):
            if bool(idle[at].planner.recent_scans) == index_scan:
                return idle.pop(at)
        return idle.pop() if idle else None

    async def _connect(self) -> PooledConnection:
        if self._closed:
            raise ConnectionAbortedError("the store is closed")
        source = self._source
        acquired = await (self._borrow(source) if isinstance(source, AsyncEngine) else _open(source))
        self._has_met_primary |= not acquired.connection.server.standby
        return acquired

    async def _borrow(self, engine: AsyncEngine) -> PooledConnection:
        while True:
            external = await engine.connect()
            driver: Any = (await external.get_raw_connection()).driver_connection
            acquired = PooledConnection(PostgresConnection(driver), driver, PlannerSettings(driver), external)
            if not driver.is_closed():
                break
            await _dispose(acquired)
        try:
            if _SERVER_KEY in external.info:
                acquired.connection.resume(external.info[_SERVER_KEY])
            else:
                await acquired.connection.open()
                external.info[_SERVER_KEY] = acquired.connection.server
        except BaseException:
            self._in_background(_dispose(acquired))
            raise
        return acquired

    async def _recover(self, acquired: PooledConnection, reusable: bool) -> None:
        try:
            await _roll_back(acquired)
        except FAULTS as error:
            reusable = False
            if isinstance(error, TimeoutError):
                self._retire_with(acquired)
        if not reusable:
            acquired.driver.terminate()
        self.release(acquired)

    def _dispose_unused(self) -> None:
        limit = monotonic() - self._idle_for
        while self._idle and self._idle[0].idle_since <= limit:
            self._in_background(_dispose(self._idle.pop(0)))
        later = asyncio.get_running_loop().call_later
        self._sweep = later(self._idle_for, self._dispose_unused) if self._idle else None

    def _in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def _open(endpoint: Endpoint) -> PooledConnection:
    connection = await endpoint.connect()
    acquired = PooledConnection(connection, connection.driver, PlannerSettings(connection.driver))
    try:
        if not connection.server.behind_pooler:
            await acquired.planner.take_over()
    except BaseException:
        acquired.driver.terminate()
        raise
    return acquired


async def _roll_back(acquired: PooledConnection) -> None:
    """Wait until a connection's statement has ended, and roll back its transaction."""
    async with asyncio.timeout(_RECOVERY):
        # Any statement first waits for a cancellation to end. Only then is the state known.
        with suppress(asyncpg.InFailedSQLTransactionError):
            await acquired.driver.execute("SELECT")
        if acquired.driver.is_in_transaction():
            await acquired.driver.execute("ROLLBACK")


async def _stop_and_drop(acquired: PooledConnection) -> None:
    with suppress(*FAULTS):
        await _roll_back(acquired)
    await _drop(acquired)


async def _drop(acquired: PooledConnection) -> None:
    acquired.driver.terminate()
    await _dispose(acquired)


async def _dispose(acquired: PooledConnection) -> None:
    """Close a connection of our own, or return a borrowed one to its engine."""
    if acquired.external is None:
        try:
            with suppress(*FAULTS):
                await asyncio.wait_for(acquired.driver.close(), _RECOVERY)
        finally:
            acquired.driver.terminate()
        return
    with suppress(*FAULTS):
        acquired.connection.restore()
        if acquired.driver.is_closed():
            await acquired.external.invalidate()
        await acquired.external.close()


def _capacity(pool: object, limit: int) -> int:
    """The pool's size, capped to what an engine's pool can give. SQLAlchemy keeps its overflow private."""
    if not isinstance(pool, QueuePool) or pool.size() == 0 or pool._max_overflow < 0:
        return limit
    return min(limit, pool.size() + pool._max_overflow)
