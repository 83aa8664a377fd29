"""The connections to one URL, or those of the application's engine, shared out between reads and appends.

Taking a connection from an async engine costs as much as a small query, so those in use are kept at hand.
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

from wowquery_sql.postgresql.connection import Connection, Driver, Peer, Tuning
from wowquery_sql.postgresql.endpoint import Endpoint
from wowquery_sql.postgresql.errors import FAULTS, READ_ONLY

Need: TypeAlias = Literal["any", "fresh", "writable"]
"""What work asks of a server. `fresh` rules out a standby that has taken the place of a primary."""

# Seconds that an unused connection is kept. A lent engine's owner may be waiting for it.
_OWN_IDLE = 300.0
_LENT_IDLE = 0.05
_RECOVERY = 2.0
"""Seconds in which a server confirms a cancellation or a goodbye, unless it is out of reach."""
_PEER = "wowquery peer"


@dataclass(slots=True)
class Lease:
    connection: Connection
    driver: Driver
    tuning: Tuning
    lent: AsyncConnection | None = None
    append: bool = False
    since: float = 0.0


class ConnectionPool:
    def __init__(self, source: Endpoint | AsyncEngine, size: int, *, appends: bool) -> None:
        """With `appends`, all other work together leaves them a quarter of the pool."""
        lent = isinstance(source, AsyncEngine)
        self._engine_pool = getattr(source, "pool", None)
        self.size = _capacity(self._engine_pool, size)
        self._source = source
        self._idle_for = _LENT_IDLE if lent else _OWN_IDLE
        self._retired_at = -1.0
        self._has_met_primary = False
        self._room = asyncio.Semaphore(self.size)
        self._read_room = asyncio.Semaphore(max(1, self.size * 3 // 4) if appends else self.size)
        self._idle: list[Lease] = []
        self._chores: set[asyncio.Task[None]] = set()
        self._sweep: asyncio.TimerHandle | None = None
        self._closed = False

    @property
    def is_full(self) -> bool:
        return self._room.locked()

    async def take(self, need: Need, *, append: bool = False, walk: bool = False) -> Lease:
        if not append:
            await self._read_room.acquire()
        try:
            await self._room.acquire()
            try:
                lease = await self._find(need, walk)
            except BaseException:
                self._room.release()
                raise
        except BaseException:
            if not append:
                self._read_room.release()
            raise
        lease.append = append
        return lease

    def give(self, lease: Lease) -> None:
        """Take back a connection that is ready for its next statement."""
        self._make_room(lease)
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

    def abandon(self, lease: Lease) -> None:
        """Drop a connection that missed its deadline, once its server has been asked to stop."""
        self._retire_with(lease)
        self._make_room(lease)
        self._in_background(_stop_and_drop(lease))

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
            self._in_background(_hand_back(self._idle.pop()))
        # Each chore has a time limit.
        while self._chores:
            await asyncio.wait(self._chores)

    def _make_room(self, lease: Lease) -> None:
        self._room.release()
        if not lease.append:
            self._read_room.release()

    def _retire_with(self, lease: Lease) -> None:
        """A network that has silently lost one connection has likely lost all that are as old."""
        if lease.connection.peer.found_at >= self._retired_at:
            self.retire_all()

    async def _find(self, need: Need, walk: bool) -> Lease:
        """A connection that does not meet the need is retired with all the others, and a new one is tried."""
        began, misses = monotonic(), 0
        while True:
            lease = self._reuse(walk) or await self._connect()
            peer = lease.connection.peer
            current, meets = peer.found_at >= self._retired_at, self._meets(peer, need)
            if current and meets and not lease.driver.is_closed():
                return lease
            if current and not meets:
                self.retire_all()
            await asyncio.shield(self._in_background(_drop(lease)))
            misses += peer.found_at >= began and not meets
            # Each connection in an engine's pool may be old, although it is first met now.
            if misses > (self._engine_pool.checkedin() if isinstance(self._engine_pool, QueuePool) else 0):
                raise ConnectionError(READ_ONLY)

    def _meets(self, peer: Peer, need: Need) -> bool:
        if need == "writable":
            return not peer.read_only
        return not (need == "fresh" and peer.standby and self._has_met_primary)

    def _reuse(self, walk: bool) -> Lease | None:
        """The last to be used for the same kind of work, or else the last."""
        idle = self._idle
        alike = (at for at in reversed(range(len(idle))) if bool(idle[at].tuning.walks) == walk)
        return idle.pop(next(alike, -1)) if idle else None

    async def _connect(self) -> Lease:
        if self._closed:
            raise ConnectionAbortedError("the store is closed")
        source = self._source
        lease = await (self._borrow(source) if isinstance(source, AsyncEngine) else _open(source))
        self._has_met_primary |= not lease.connection.peer.standby
        return lease

    async def _borrow(self, engine: AsyncEngine) -> Lease:
        while True:
            lent = await engine.connect()
            driver: Any = (await lent.get_raw_connection()).driver_connection
            lease = Lease(Connection(driver), driver, Tuning(driver), lent)
            if not driver.is_closed():
                break
            await _hand_back(lease)
        try:
            if _PEER in lent.info:
                lease.connection.resume(lent.info[_PEER])
            else:
                await lease.connection.open()
                lent.info[_PEER] = lease.connection.peer
        except BaseException:
            self._in_background(_hand_back(lease))
            raise
        return lease

    async def _recover(self, lease: Lease, reusable: bool) -> None:
        try:
            await _settle(lease)
        except FAULTS as error:
            reusable = False
            if isinstance(error, TimeoutError):
                self._retire_with(lease)
        if not reusable:
            lease.driver.terminate()
        self.give(lease)

    def _hand_back_unused(self) -> None:
        limit = monotonic() - self._idle_for
        while self._idle and self._idle[0].since <= limit:
            self._in_background(_hand_back(self._idle.pop(0)))
        later = asyncio.get_running_loop().call_later
        self._sweep = later(self._idle_for, self._hand_back_unused) if self._idle else None

    def _in_background(self, chore: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        return task


async def _open(endpoint: Endpoint) -> Lease:
    connection = await endpoint.connect()
    lease = Lease(connection, connection.driver, Tuning(connection.driver))
    try:
        if not connection.peer.pooled:
            await lease.tuning.take_over()
    except BaseException:
        lease.driver.terminate()
        raise
    return lease


async def _settle(lease: Lease) -> None:
    async with asyncio.timeout(_RECOVERY):
        # Any statement first waits for a cancellation to end. Only then is the state known.
        with suppress(asyncpg.InFailedSQLTransactionError):
            await lease.driver.execute("SELECT")
        if lease.driver.is_in_transaction():
            await lease.driver.execute("ROLLBACK")


async def _stop_and_drop(lease: Lease) -> None:
    with suppress(*FAULTS):
        await _settle(lease)
    await _drop(lease)


async def _drop(lease: Lease) -> None:
    lease.driver.terminate()
    await _hand_back(lease)


async def _hand_back(lease: Lease) -> None:
    if lease.lent is None:
        try:
            with suppress(*FAULTS):
                await asyncio.wait_for(lease.driver.close(), _RECOVERY)
        finally:
            lease.driver.terminate()
        return
    with suppress(*FAULTS):
        lease.connection.restore()
        if lease.driver.is_closed():
            await lease.lent.invalidate()
        await lease.lent.close()


def _capacity(pool: object, most: int) -> int:
    if not isinstance(pool, QueuePool) or pool.size() == 0 or pool._max_overflow < 0:
        return most
    return min(most, pool.size() + pool._max_overflow)
