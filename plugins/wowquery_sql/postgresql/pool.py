"""An engine's connections, shared out between reads and appends.

Taking a connection from an async engine costs as much as a small query, so those in use are kept at hand.
"""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

import asyncpg
from sqlalchemy import QueuePool
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from wowquery_sql.postgresql.errors import FAULTS
from wowquery_sql.postgresql.tuning import Tuning

# Seconds that an unused connection is kept. A lent engine's owner may be waiting for it.
_OWN_IDLE = 300.0
_LENT_IDLE = 0.05
_RECOVERY = 5.0


@dataclass(slots=True)
class Lease:
    connection: AsyncConnection
    driver: "asyncpg.Connection[asyncpg.Record]"
    tuning: Tuning
    append: bool = False
    since: float = 0.0


class ConnectionPool:
    def __init__(self, engine: AsyncEngine, size: int, *, lent: bool, appends: bool) -> None:
        """With `appends`, all other work together leaves them a quarter of the pool."""
        self.size = _capacity(engine, size) if lent else size
        self._engine = engine
        self._lent = lent
        self._idle_for = _LENT_IDLE if lent else _OWN_IDLE
        self._room = asyncio.Semaphore(self.size)
        self._read_room = asyncio.Semaphore(max(1, self.size * 3 // 4) if appends else self.size)
        self._idle: list[Lease] = []
        self._chores: set[asyncio.Task[None]] = set()
        self._sweep: asyncio.TimerHandle | None = None
        self._closed = False

    @property
    def is_full(self) -> bool:
        return self._room.locked()

    async def take(self, *, append: bool = False, walk: bool = False) -> Lease:
        if not append:
            await self._read_room.acquire()
        try:
            await self._room.acquire()
            try:
                lease = self._reuse(walk) or await self._connect()
            except BaseException:
                self._room.release()
                raise
        except BaseException:
            if not append:
                self._read_room.release()
            raise
        lease.append = append
        try:
            await lease.tuning.prepare_for(walk=walk)
        except BaseException:
            self.recover(lease)
            raise
        return lease

    def give(self, lease: Lease) -> None:
        """Take back a connection that is ready for its next statement."""
        self._room.release()
        if not lease.append:
            self._read_room.release()
        if self._closed:
            self._in_background(_hand_back(lease))
            return
        lease.since = monotonic()
        self._idle.append(lease)
        if self._sweep is None:
            self._sweep = asyncio.get_running_loop().call_later(self._idle_for, self._hand_back_unused)

    def recover(self, lease: Lease, *, reusable: bool = True) -> None:
        """Take back a connection whose statement failed, or is being cancelled."""
        self._in_background(self._recover(lease, reusable))

    async def close(self) -> None:
        self._closed = True
        if self._sweep is not None:
            self._sweep.cancel()
        while self._idle:
            self._in_background(_hand_back(self._idle.pop()))
        while self._chores:
            await asyncio.wait(self._chores)

    def _reuse(self, walk: bool) -> Lease | None:
        """The last to be used for the same kind of work, or else the last."""
        while idle := self._idle:
            alike = (at for at in reversed(range(len(idle))) if bool(idle[at].tuning.walks) == walk)
            lease = idle.pop(next(alike, -1))
            if not lease.driver.is_closed():
                return lease
            self._in_background(_hand_back(lease))
        return None

    async def _connect(self) -> Lease:
        while True:
            if self._closed:
                raise ConnectionAbortedError("the store is closed")
            connection = await self._engine.connect()
            driver: Any = (await connection.get_raw_connection()).driver_connection
            lease = Lease(connection, driver, Tuning(driver))
            if not driver.is_closed():
                break
            await _hand_back(lease)
        try:
            if not self._lent:
                await lease.tuning.take_over()
        except BaseException:
            driver.terminate()
            self._in_background(_hand_back(lease))
            raise
        return lease

    async def _recover(self, lease: Lease, reusable: bool) -> None:
        try:
            async with asyncio.timeout(_RECOVERY):
                # Any statement first waits for a cancellation to end. Only then is the state known.
                with suppress(asyncpg.InFailedSQLTransactionError):
                    await lease.driver.execute("SELECT")
                if lease.driver.is_in_transaction():
                    await lease.driver.execute("ROLLBACK")
        except FAULTS:
            reusable = False
        if not reusable:
            lease.driver.terminate()
        self.give(lease)

    def _hand_back_unused(self) -> None:
        limit = monotonic() - self._idle_for
        while self._idle and self._idle[0].since <= limit:
            self._in_background(_hand_back(self._idle.pop(0)))
        later = asyncio.get_running_loop().call_later
        self._sweep = later(self._idle_for, self._hand_back_unused) if self._idle else None

    def _in_background(self, chore: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)


async def _hand_back(lease: Lease) -> None:
    with suppress(*FAULTS):
        if lease.driver.is_closed():
            await lease.connection.invalidate()
        await lease.connection.close()


def _capacity(engine: AsyncEngine, most: int) -> int:
    pool = engine.pool
    if not isinstance(pool, QueuePool) or pool.size() == 0 or pool._max_overflow < 0:
        return most
    return min(most, pool.size() + pool._max_overflow)
