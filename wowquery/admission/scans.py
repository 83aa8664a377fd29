"""Holds back a store's scans while they slow its writes, and leaves its quick reads alone.

A *scan* is any statement that has lately kept the store busy for longer than a write does. A few at once can
take all of a server's cores, long before they take its connections.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from itertools import islice
from math import inf
from statistics import median

from wowquery.admission.adaptive import AdaptiveBound
from wowquery.admission.permits import PermitLimits, Permits

LONGER_BY_SECONDS = 0.0005
LATEST_WRITES = 16
WRITES_KEPT = 256
FIRST_CREDIT = 5
FULL_CREDIT = 32
STATEMENTS_KEPT = 10_000

USUAL_WRITES = 64
SLOWER_BY_FACTOR = 2
SLOWER_BY_SECONDS = 0.002
SLOW_WRITES_IN_A_ROW = 3
SLOW_FOR_SECONDS = 0.03
DOUBLING_SECONDS = 0.5


class ScanDetector:
    """Tells scans from quick reads, by comparing the runs of each statement with writes.

    A statement has a *credit*, and is a scan while that is used up. A run that is about as quick as the
    fastest write restores it in full, since beside a flood even an indexed read is mostly slow. Any other run
    is compared with the latest writes, as a busy event loop slows both alike: it costs one if it was longer
    than the fastest of them, and earns one if not.
    """

    def __init__(self) -> None:
        self._credits: OrderedDict[int, int] = OrderedDict()
        self._writes: deque[float] = deque(maxlen=WRITES_KEPT)
        self._quick_up_to = self._long_from = LONGER_BY_SECONDS

    def is_scan(self, key: int) -> bool:
        """Say whether the statement's credit is used up."""
        return self._credits.get(key, FIRST_CREDIT) <= 0

    def record_run(self, key: int, seconds: float) -> None:
        """Note how long a statement held its permit."""
        credit = self._credits.pop(key, FIRST_CREDIT)
        if seconds <= self._quick_up_to:
            credit = FULL_CREDIT
        elif seconds <= self._long_from:
            credit = min(credit + 1, FULL_CREDIT)
        else:
            credit = max(credit - 1, -FULL_CREDIT)
        self._credits[key] = credit
        if len(self._credits) > STATEMENTS_KEPT:
            self._credits.popitem(last=False)

    def record_write(self, seconds: float) -> None:
        """Note how long a write took."""
        self._writes.appendleft(seconds)
        self._quick_up_to = min(self._writes) + LONGER_BY_SECONDS
        self._long_from = min(islice(self._writes, LATEST_WRITES)) + LONGER_BY_SECONDS


class ScanBound:
    """The number of scans that may run at once.

    It drops to the floor when several writes in a row are slow beside scans, and then doubles at a steady
    pace, up to the ceiling. A write is slow by comparison with those that had no more than the floor's
    scans beside them, so a flood never becomes what is usual, and a store that is slow anyway does.
    """

    def __init__(self, floor: int, ceiling: int, clock: Callable[[], float]) -> None:
        self._floor, self._ceiling, self._clock = floor, ceiling, clock
        self._usual: deque[float] = deque(maxlen=USUAL_WRITES)
        self._slow_writes = 0
        self._slow_since = 0.0
        self._dropped_at = -inf

    def current(self) -> int:
        """Return the bound as it is now."""
        doublings = min((self._clock() - self._dropped_at) / DOUBLING_SECONDS, self._ceiling.bit_length())
        return min(self._floor << int(doublings), self._ceiling)

    def record_demand(self) -> None:
        """Do nothing, as this bound rises whether or not scans wait."""

    def record_write(self, seconds: float, scans: int) -> None:
        """Note how long a write took, and how many scans were running as it ended."""
        if scans <= self._floor:
            self._usual.append(seconds)
        if scans <= self._floor or not self._is_slow(seconds):
            self._slow_writes = 0
            return
        now = self._clock()
        if not self._slow_writes:
            self._slow_since = now
        self._slow_writes += 1
        # One stall of the disk slows all the writes that are under way, and they end together.
        if self._slow_writes >= SLOW_WRITES_IN_A_ROW and now - self._slow_since >= SLOW_FOR_SECONDS:
            self._dropped_at = now

    def _is_slow(self, seconds: float) -> bool:
        usual = median(self._usual) if self._usual else 0.0
        return seconds > max(usual * SLOWER_BY_FACTOR, usual + SLOWER_BY_SECONDS)


class StorePermits(Permits):
    """A store's permits, whose bound adapts to its writes.

    A scan first takes one of a second set, which has its own bound and queue. So scans that are held back
    stand in the way of no other read.
    """

    def __init__(self, limits: PermitLimits, floor: int, ceiling: int, clock: Callable[[], float]) -> None:
        self._query_bound = AdaptiveBound(floor, limits.bound, ceiling, clock)
        super().__init__(limits, self._query_bound)
        self._scan_bound = ScanBound(floor, ceiling, clock)
        self.scans = Permits(replace(limits, bound=ceiling, counted="scans"), self._scan_bound)
        self._detector = ScanDetector()
        self._clock = clock

    @property
    def queued(self) -> int:
        """How many queries are waiting, scans included."""
        return super().queued + self.scans.queued

    def take(
        self, always_wait: bool = False, statement: Hashable = None
    ) -> AbstractAsyncContextManager[None]:
        """Hold a permit for an `async with` block. A read that runs alone is not timed."""
        if statement is None or not (self.running or self.scans.running):
            return self._never_refused if always_wait else self._refusable
        return _TimedPermit(self, hash(statement), always_wait)

    def record_append(self, seconds: float, waited: bool) -> None:
        """Tell both bounds how a write to the store went."""
        self._detector.record_write(seconds)
        self._scan_bound.record_write(seconds, self.scans.running)
        self._query_bound.record_append(seconds, waited)
        self.scans.grant_free_permits()
        self.grant_free_permits()


class _TimedPermit:
    """One run of a statement beside others. It is timed, and takes a scan's permit too if it is one."""

    __slots__ = ("_always_wait", "_began", "_is_scan", "_key", "_permits")

    def __init__(self, permits: StorePermits, key: int, always_wait: bool) -> None:
        self._permits, self._key, self._always_wait = permits, key, always_wait
        self._is_scan = permits._detector.is_scan(key)

    async def __aenter__(self) -> None:
        permits = self._permits
        if self._is_scan:
            asked = permits._clock()
            await permits.scans.acquire(self._always_wait)
            try:
                await permits.acquire(self._always_wait, seconds_spent=permits._clock() - asked)
            except BaseException:
                permits.scans.release()
                raise
        else:
            await permits.acquire(self._always_wait)
        self._began = permits._clock()

    async def __aexit__(self, *_: object) -> None:
        permits = self._permits
        permits._detector.record_run(self._key, permits._clock() - self._began)
        permits.release()
        if self._is_scan:
            permits.scans.release()
