"""The live queries of one plane: how many there may be, what wakes them, and whose turn it is."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from datetime import datetime

from wowquery.admission import Permits
from wowquery.errors import Busy, PlaneClosed
from wowquery.projections.consumer import Consumer
from wowquery.settings.sections.query import WatchProperties

_LONGEST_TICK = 1.0
_UNBOUNDED_TURNS = 4
_SETTLE = 0.001


class Watcher:
    """`due` is set once its answer may have changed."""

    def __init__(self, consumers: Collection[Consumer]) -> None:
        self.due = asyncio.Event()
        self.expires: datetime | None = None
        """When time moves one of its filters."""
        self._consumers = consumers

    def listen(self) -> None:
        self.due.clear()
        self.expires = None
        for consumer in self._consumers:
            consumer.watchers.add(self.due)

    def leave(self) -> None:
        for consumer in self._consumers:
            consumer.watchers.discard(self.due)

    def look(self, now: datetime) -> None:
        # A poll that fails brings no news, and only the query can tell whether there is any.
        if (self.expires and now >= self.expires) or any(it.failure for it in self._consumers):
            self.due.set()


class Watchers:
    def __init__(self, properties: WatchProperties, clock: Callable[[], datetime]) -> None:
        self._most = properties.max_watchers
        self._interval = min(properties.poll_interval.total_seconds(), _LONGEST_TICK)
        self._clock = clock
        self._open: set[Watcher] = set()
        self._turns: dict[Permits, asyncio.Semaphore] = {}
        self._ticker: asyncio.TimerHandle | None = None
        self._closed = asyncio.Event()

    def __len__(self) -> int:
        return len(self._open)

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    def close(self) -> None:
        self._closed.set()
        if self._ticker is not None:
            self._ticker.cancel()
        for watcher in self._open:
            watcher.due.set()

    @asynccontextmanager
    async def admitted(self, watcher: Watcher) -> AsyncIterator[None]:
        if len(self) >= self._most:
            # An iterator that was just dropped is closed by a task, which has yet to run.
            await asyncio.sleep(_SETTLE)
        self._require_open()
        if len(self) >= self._most:
            raise Busy(
                f"{len(self)} queries are being watched, where {self._most} may be: "
                "try again, or raise wow.query.watch.max-watchers"
            )
        self._open.add(watcher)
        try:
            if self._ticker is None:
                self._tick()
            yield
        finally:
            self._open.remove(watcher)
            watcher.leave()

    @asynccontextmanager
    async def turn(self, permits: Permits) -> AsyncIterator[None]:
        """Watchers queue here, first in, first out, for half of a store's permits and none of its queue."""
        if permits not in self._turns:
            turns = max(permits.bound // 2, 1) if permits.bound else _UNBOUNDED_TURNS
            self._turns[permits] = asyncio.Semaphore(turns)
        async with self._turns[permits]:
            # A store in memory never waits, so all that woke together would run before anything else.
            await asyncio.sleep(0)
            self._require_open()
            yield

    async def pause(self, seconds: float) -> None:
        if seconds > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._closed.wait()
        self._require_open()

    def _require_open(self) -> None:
        if self.closed:
            raise PlaneClosed("the plane is closed")

    def _tick(self) -> None:
        """The clock is read, not slept on: it may be set, or be a test's."""
        loop, now = asyncio.get_running_loop(), self._clock()
        self._ticker = loop.call_later(self._interval, self._tick) if self._open else None
        for watcher in self._open:
            watcher.look(now)
