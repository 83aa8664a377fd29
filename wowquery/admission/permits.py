"""Permits: a bounded number of queries run, and the rest wait first in, first out, or are refused as `Busy`.

The gateway takes a permit for each statement, and a named query one for its thread.
"""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable, Coroutine, Hashable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from math import inf
from typing import Any, Protocol

from wowquery.errors import Busy

DEFAULT_WAIT = timedelta(milliseconds=200)
MAX_QUEUED = 10_000
_QUEUED_PER_PERMIT = 4
"""So many may always wait, however slowly the queue has moved: one slow query says little of the next."""


TICK_SECONDS = 0.01
"""A queue that is granted a permit in each tick counts as moving quickly."""
MAX_TICKS_BEHIND = 20
LONGEST_BURST_SECONDS = 3.0
_GRANTS_KEPT = 32


@dataclass(frozen=True)
class PermitLimits:
    """The limits of one set of permits, and the words that its `Busy` errors use."""

    bound: int
    """How many may run at once. 0 is no bound."""
    max_wait: timedelta | None
    """How long a query may wait. `None` is `DEFAULT_WAIT`, or to the end of a burst: see `QueueRate`."""
    max_queued: int | None
    """How many may wait. `None` is as many as can be served in time."""
    owner: str
    """What is busy, for the message."""
    section: str
    """The settings table whose keys move these limits, for the message."""
    counted: str = "queries"
    """What takes these permits, for the message."""


class MovingBound(Protocol):
    """A bound on permits that changes over time."""

    def current(self) -> int:
        """Return the bound as it is now."""

    def record_demand(self) -> None:
        """Note that a query is waiting, or was refused."""


class Permits:
    """A semaphore with a bounded queue and wait, whose bound may adapt. It is for use on one event loop."""

    def __init__(self, limits: PermitLimits, adaptive: MovingBound | None = None) -> None:
        self.running = 0
        self._limits = limits
        self._adaptive = adaptive
        self._bound = limits.bound or inf
        # Each is resolved with whether it got a permit. While any waits, no permit is free.
        self._waiters: OrderedDict[asyncio.Future[bool], None] = OrderedDict()
        self._max_wait = DEFAULT_WAIT if limits.max_wait is None else limits.max_wait
        self._rate: QueueRate | None = None
        self._refusable = _Permit(self, always_wait=False)
        self._never_refused = _Permit(self, always_wait=True)

    @property
    def bound(self) -> int:
        """How many may run at once now. 0 is no bound."""
        self.grant_free_permits()
        return self.last_bound

    @property
    def last_bound(self) -> int:
        """The bound as of its last use. Unlike `bound`, any thread may read this."""
        return 0 if self._bound == inf else int(self._bound)

    @property
    def queued(self) -> int:
        """How many queries are waiting."""
        return len(self._waiters)

    def take(
        self, always_wait: bool = False, statement: Hashable = None
    ) -> AbstractAsyncContextManager[None]:
        """Hold a permit for an `async with` block.

        Entering raises `Busy` if none comes in time, unless `always_wait`: that waits its turn however long
        the queue is. The `statement` is equal for reads that do the same work, as `StorePermits` needs.
        """
        return self._never_refused if always_wait else self._refusable

    async def acquire(self, always_wait: bool = False, seconds_spent: float = 0.0) -> None:
        """Get a permit as `take` does, with `seconds_spent` of its wait gone. The caller must `release`."""
        if self.running < self._bound:
            self.running += 1
        else:
            await self._wait(always_wait, seconds_spent)

    def release(self) -> None:
        """Give a permit back, to the longest waiter if there is one."""
        self.running -= 1
        if self._rate is None:
            return
        if self._waiters:
            self._rate.record_grant()
            self.grant_free_permits()
        else:
            self._rate.stop()
            self._rate = None

    def record_append(self, seconds: float, waited: bool) -> None:
        """Note how a write to the store went. Only `StorePermits` act on that."""

    async def _wait(self, always_wait: bool, seconds_spent: float) -> None:
        self.grant_free_permits()
        if self.running < self._bound:
            self.running += 1
            return
        if self._adaptive:
            self._adaptive.record_demand()
        if not always_wait:
            self._require_room_in_queue()
        if not await self._queue(None if always_wait else self._max_wait.total_seconds() - seconds_spent):
            raise self._busy(f"no turn came within {_milliseconds(self._max_wait)}", "max-wait")

    def _require_room_in_queue(self) -> None:
        queued, max_queued, wait = len(self._waiters), self._limits.max_queued, self._max_wait
        if not wait:
            raise self._busy("queries may not wait", "max-wait")
        if max_queued is None:
            max_queued = MAX_QUEUED
            if (
                self._rate is not None
                and queued >= _QUEUED_PER_PERMIT * self._bound
                and self._rate.expected_wait(queued, self.running) > wait.total_seconds()
            ):
                reason = f"the {queued} that are waiting will take more than {_milliseconds(wait)}"
                raise self._busy(reason, "max-wait")
        if queued >= max_queued:
            raise self._busy(f"{queued} are waiting, where {max_queued} may", "max-queued")

    async def _queue(self, seconds: float | None) -> bool:
        """Wait in the queue, and return whether a permit came in time."""
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[bool] = loop.create_future()
        self._waiters[waiter] = None
        rate = self._rate = self._rate or QueueRate()
        expire = partial(self._expire, waiter)
        if self._limits.max_wait is None:
            expire = partial(rate.after_burst, expire)
        timer = None if seconds is None else loop.call_later(seconds, expire)
        try:
            return await waiter
        except BaseException:
            self._waiters.pop(waiter, None)
            # It was handed a permit, and cancelled before it woke.
            if waiter.done() and not waiter.cancelled() and waiter.result():
                self.release()
            raise
        finally:
            if timer:
                timer.cancel()

    def _expire(self, waiter: asyncio.Future[bool]) -> None:
        self.grant_free_permits()
        if not waiter.done():
            del self._waiters[waiter]
            waiter.set_result(False)

    def grant_free_permits(self) -> None:
        """Bring the bound up to date, and hand the free permits to the longest waiters."""
        if self._adaptive:
            if self._waiters:
                self._adaptive.record_demand()
            self._bound = self._adaptive.current()
        while self._waiters and self.running < self._bound:
            waiter, _ = self._waiters.popitem(last=False)
            if not waiter.cancelled():
                self.running += 1
                waiter.set_result(True)

    def _busy(self, reason: str, key: str) -> Busy:
        limits = self._limits
        return Busy(
            f"{limits.owner} is busy: {self.running} {limits.counted} are running, its bound is "
            f"{self._bound}, and {reason}. "
            f"Try again, or raise {limits.section}.{key} or {limits.section}.max-concurrent"
        )


def _milliseconds(wait: timedelta) -> str:
    return f"{wait / timedelta(milliseconds=1):g} ms"


class _Permit:
    """The context manager that `take` returns.

    It holds no state of its own, so that a free permit costs no allocation, clock reading or suspension.
    """

    __slots__ = ("_always_wait", "_permits")

    def __init__(self, permits: Permits, always_wait: bool) -> None:
        self._permits = permits
        self._always_wait = always_wait

    def __aenter__(self) -> Coroutine[Any, Any, None]:
        return self._permits.acquire(self._always_wait)

    async def __aexit__(self, *_: object) -> None:
        self._permits.release()


class QueueRate:
    """Measures how fast a queue moves, from its first waiter until a permit goes unwanted.

    A new queue starts in a *burst*, in which waiters do not time out unless `max-wait` is set. The burst ends
    once the queue has stood for too long, or has fallen too far behind one grant in each tick.

    Time is counted in ticks of a timer. One that is late counts once, so that the time for which the event
    loop itself is busy, as it is while many requests arrive, is not blamed on the store.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._in_burst = True
        self._burst_ends = self._loop.time() + LONGEST_BURST_SECONDS
        self._after_burst: list[Callable[[], None]] = []
        self._ticks = self._ticks_behind = 0
        self._grant_ticks = deque([0], maxlen=_GRANTS_KEPT)
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick)

    def record_grant(self) -> None:
        """Note that a permit went to a waiter."""
        self._grant_ticks.append(self._ticks)
        self._ticks_behind = max(self._ticks_behind - 1, 0)

    def expected_wait(self, queued: int, running: int) -> float:
        """Estimate the seconds until a newcomer's turn, if the running queries were to end now.

        That is 0 during a burst, whose first turns include the opening of connections.
        """
        if self._in_burst:
            return 0
        seconds_each = (
            (self._ticks - self._grant_ticks[0]) * TICK_SECONDS / (len(self._grant_ticks) + running)
        )
        return (queued - running) * seconds_each

    def after_burst(self, callback: Callable[[], None]) -> None:
        """Call back when the burst ends, or now if it has."""
        if self._in_burst:
            self._after_burst.append(callback)
        else:
            callback()

    def stop(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick)
        self._ticks += 1
        self._ticks_behind += 1
        if self._ticks_behind >= MAX_TICKS_BEHIND or self._loop.time() >= self._burst_ends:
            self._in_burst = False
            while self._after_burst:
                self._after_burst.pop()()
