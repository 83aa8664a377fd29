"""Lets a bounded number of queries run, and the rest wait first in, first out."""

import asyncio
from collections import OrderedDict
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import timedelta
from math import inf

from wowquery.admission.adaptive import AdaptiveBound
from wowquery.errors import Busy


@dataclass(frozen=True)
class Limits:
    bound: int
    """0 is none."""
    max_wait: timedelta
    max_queued: int
    owner: str
    """What is busy, for the message."""
    section: str
    """The table of the keys that move these limits."""


class Permits:
    """For use on one event loop."""

    def __init__(self, limits: Limits, adaptive: AdaptiveBound | None = None) -> None:
        self.running = 0
        self._limits = limits
        self._adaptive = adaptive
        self._bound = limits.bound or inf
        # Each is resolved with whether it got a permit. While any waits, no permit is free.
        self._waiters: OrderedDict[asyncio.Future[bool], None] = OrderedDict()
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
        limits = self._limits
        if not patient and not limits.max_wait:
            raise self._busy("queries may not wait", "max-wait")
        if not patient and self.queued >= limits.max_queued:
            raise self._busy(f"{self.queued} are waiting, where {limits.max_queued} may", "max-queued")
        if not await self._queue(None if patient else limits.max_wait.total_seconds()):
            waited = f"{limits.max_wait / timedelta(milliseconds=1):g} ms"
            raise self._busy(f"no turn came within {waited}", "max-wait")

    async def _queue(self, seconds: float | None) -> bool:
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[bool] = loop.create_future()
        self._waiters[waiter] = None
        timer = None if seconds is None else loop.call_later(seconds, self._expire, waiter)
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
        if self._waiters:
            self._admit()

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
