"""Lets a bounded number of queries run, and the rest wait first in, first out.

Measures how fast a queue moves.
"""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from math import inf

from wowquery.admission.adaptive import AdaptiveBound
from wowquery.errors import Busy

DEFAULT_WAIT = timedelta(milliseconds=200)
MOST_QUEUED = 10_000
_QUEUED_PER_PERMIT = 4
"""So few may wait whatever the pace has been: one slow query says little of the next."""


@dataclass(frozen=True)
class PermitLimits:
    bound: int
    """0 is none."""
    max_wait: timedelta | None
    """`None` is `DEFAULT_WAIT`, or to the end of a burst."""
    max_queued: int | None
    """`None` is as many as can be served in time."""
    owner: str
    """What is busy, for the message."""
    section: str
    """The table of the keys that move these limits."""


class Permits:
    """For use on one event loop."""

    def __init__(self, limits: PermitLimits, adaptive: AdaptiveBound | None = None) -> None:
        self.running = 0
        self._limits = limits
        self._adaptive = adaptive
        self._bound = limits.bound or inf
        # Each is resolved with whether it got a permit. While any waits, no permit is free.
        self._waiters: OrderedDict[asyncio.Future[bool], None] = OrderedDict()
        self._max_wait = DEFAULT_WAIT if limits.max_wait is None else limits.max_wait
        self._pace: QueueRate | None = None
        self._prompt = _Permit(self, patient=False)
        self._patient = _Permit(self, patient=True)

    @property
    def bound(self) -> int:
        """How many may run at once now. 0 is no bound."""
        self._admit()
        return self.last_bound

    @property
    def last_bound(self) -> int:
        """As of its last use. Any thread may read this."""
        return 0 if self._bound == inf else int(self._bound)

    @property
    def queued(self) -> int:
        return len(self._waiters)

    def take(self, patient: bool = False) -> AbstractAsyncContextManager[None]:
        """Raises `Busy` on entry, unless `patient`: that waits its turn however long the queue is."""
        return self._patient if patient else self._prompt

    async def acquire(self) -> None:
        """For work that may outlast its caller, and so cannot `take`. It must `release`."""
        await self._prompt.__aenter__()

    def record_append(self, seconds: float, waited: bool) -> None:
        if self._adaptive:
            self._adaptive.record_append(seconds, waited)
            self._admit()

    async def _wait(self, patient: bool) -> None:
        self._admit()
        if self.running < self._bound:
            self.running += 1
            return
        if self._adaptive:
            self._adaptive.record_demand()
        if not patient:
            self._require_place()
        if not await self._queue(None if patient else self._max_wait.total_seconds()):
            raise self._busy(f"no turn came within {_milliseconds(self._max_wait)}", "max-wait")

    def _require_place(self) -> None:
        queued, most, wait = self.queued, self._limits.max_queued, self._max_wait
        if not wait:
            raise self._busy("queries may not wait", "max-wait")
        if most is None:
            most = MOST_QUEUED
            if (
                self._pace is not None
                and queued >= _QUEUED_PER_PERMIT * self._bound
                and self._pace.expected_wait(queued, self.running) > wait.total_seconds()
            ):
                reason = f"the {queued} that are waiting will take more than {_milliseconds(wait)}"
                raise self._busy(reason, "max-wait")
        if queued >= most:
            raise self._busy(f"{queued} are waiting, where {most} may", "max-queued")

    async def _queue(self, seconds: float | None) -> bool:
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[bool] = loop.create_future()
        self._waiters[waiter] = None
        pace = self._pace = self._pace or QueueRate()
        expire = partial(self._expire, waiter)
        if self._limits.max_wait is None:
            expire = partial(pace.after_burst, expire)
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
        self._admit()
        if not waiter.done():
            del self._waiters[waiter]
            waiter.set_result(False)

    def release(self) -> None:
        self.running -= 1
        if self._pace is None:
            return
        if self._waiters:
            self._pace.record_turn()
            self._admit()
        else:
            self._pace.stop()
            self._pace = None

    def _admit(self) -> None:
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
            f"{limits.owner} is busy: {self.running} queries are running, its bound is {self._bound}, and "
            f"{reason}. Try again, or raise {limits.section}.{key} or {limits.section}.max-concurrent"
        )


def _milliseconds(wait: timedelta) -> str:
    return f"{wait / timedelta(milliseconds=1):g} ms"


class _Permit:
    """Holds no state of its own, so that a free permit costs no allocation, clock reading or suspension."""

    __slots__ = ("_patient", "_permits")

    def __init__(self, permits: Permits, patient: bool) -> None:
        self._permits = permits
        self._patient = patient

    async def __aenter__(self) -> None:
        permits = self._permits
        if permits.running < permits._bound:
            permits.running += 1
        else:
            await permits._wait(self._patient)

    async def __aexit__(self, *_: object) -> None:
        self._permits.release()


TICK_SECONDS = 0.01
"""A queue that gives a turn in each tick moves quickly."""
MOST_TICKS_BEHIND = 20
LONGEST_BURST_SECONDS = 3.0
_TURNS_KEPT = 32


class QueueRate:
    """The pace of a queue, from its first waiter until a permit goes unwanted.

    Time is counted in ticks of a timer. One that is late counts once, so that the time for which the event
    loop itself is busy, as it is while many requests arrive, is not blamed on the store.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._in_burst = True
        self._burst_ends = self._loop.time() + LONGEST_BURST_SECONDS
        self._after_burst: list[Callable[[], None]] = []
        self._ticks = self._behind = 0
        self._turns = deque([0], maxlen=_TURNS_KEPT)
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick)

    def record_turn(self) -> None:
        self._turns.append(self._ticks)
        self._behind = max(self._behind - 1, 0)

    def expected_wait(self, queued: int, running: int) -> float:
        """Seconds until a newcomer's turn, if those that run were to end now. 0 during a burst, whose
        first turns include the opening of connections."""
        if self._in_burst:
            return 0
        each = (self._ticks - self._turns[0]) * TICK_SECONDS / (len(self._turns) + running)
        return (queued - running) * each

    def after_burst(self, callback: Callable[[], None]) -> None:
        """Call it once the queue has stood for too long, or has fallen behind a turn in each tick."""
        if self._in_burst:
            self._after_burst.append(callback)
        else:
            callback()

    def stop(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick)
        self._ticks += 1
        self._behind += 1
        if self._behind >= MOST_TICKS_BEHIND or self._loop.time() >= self._burst_ends:
            self._in_burst = False
            while self._after_burst:
                self._after_burst.pop()()
