"""The live queries of one plane: how many there may be, what wakes them, and whose turn it is.

Live queries: the answer now, then each answer that differs.
"""

import asyncio
import hashlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta

from wowquery.admission import Permits
from wowquery.errors import Busy, InvalidQuery, NotCaughtUp, PlaneClosed, StorageUnavailable, WowError
from wowquery.gateway.answers import Answer
from wowquery.gateway.read_path import ReadPath, timed
from wowquery.gateway.targets import QueryTarget
from wowquery.language.queries import Query
from wowquery.planning.access import Access
from wowquery.planning.relative_times import next_change
from wowquery.projections.follower import Follower
from wowquery.projections.log_reading import FollowerStopped
from wowquery.projections.set_aside import AggregateSetAside
from wowquery.settings.sections.query import WatchProperties

_LONGEST_TICK = 1.0
_UNBOUNDED_TURNS = 4
_SETTLE = 0.001


class ChangeListener:
    """`due` is set once its answer may have changed."""

    def __init__(self, followers: Collection[Follower]) -> None:
        self.due = asyncio.Event()
        self.expires: datetime | None = None
        """When time moves one of its filters."""
        self._followers = followers

    def listen(self) -> None:
        self.due.clear()
        self.expires = None
        for follower in self._followers:
            follower.watchers.add(self.due)

    def leave(self) -> None:
        for follower in self._followers:
            follower.watchers.discard(self.due)

    def look(self, now: datetime) -> None:
        # A poll that fails brings no news, and only the query can tell whether there is any.
        if (self.expires and now >= self.expires) or any(it.failure for it in self._followers):
            self.due.set()


class LiveQueries:
    def __init__(self, properties: WatchProperties, clock: Callable[[], datetime]) -> None:
        self._most = properties.max_watchers
        self._interval = min(properties.poll_interval.total_seconds(), _LONGEST_TICK)
        self._clock = clock
        self._open: set[ChangeListener] = set()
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
    async def admitted(self, watcher: ChangeListener) -> AsyncIterator[None]:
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


PATIENCE = 30.0
"""Seconds for which a store may be busy or out of reach before its watches fail."""
_SHORTEST_REST, _LONGEST_BACKOFF = 0.02, 1.0
_SHORTEST_DRIFT, _DRIFT_PER_RUN = 1.0, 10
"""A bound that moves all the time is followed every second, or at ten times what its query takes."""


class LiveQuery:
    def __init__(
        self, path: ReadPath, watchers: LiveQueries, served: QueryTarget, query: Query, access: Access
    ):
        if served.backing is None:
            raise InvalidQuery.at(
                "", "unsupported-capability", f"{served.name} is a dataset, with no log to watch: query it"
            )
        self._path = path
        self._watchers = watchers
        self._served = served
        self._query = query
        self._access = access
        self._followers = served.backing.followers
        # Who sees an aggregate's events is decided by its snapshot in the log's own store.
        self._watcher = ChangeListener({*self._followers, served.backing.repository.snapshots_beside_log})
        self._rested = 0.0

    async def answers(self) -> AsyncGenerator[Answer, None]:
        """Nothing runs ahead of the consumer, so a slow one gets the latest answer and none is queued."""
        last = None
        async with self._watchers.admitted(self._watcher):
            while answer := await self._unless_closed(first=last is None):
                digest = hashlib.blake2b(answer.json()).digest()
                if digest != last:
                    last = digest
                    yield answer
                del answer
                await self._watcher.due.wait()

    async def _unless_closed(self, first: bool) -> Answer | None:
        try:
            return await (self._run(first=True) if first else self._run_again())
        except WowError:
            if self._watchers.closed:
                return None
            raise

    async def _run_again(self) -> Answer:
        pause, given_up = self._rested - time.monotonic(), None
        while True:
            await self._watchers.pause(pause)
            try:
                return await self._run(first=False)
            except (Busy, StorageUnavailable, NotCaughtUp) as error:
                given_up = given_up or time.monotonic() + PATIENCE
                if isinstance(error, FollowerStopped | AggregateSetAside) or time.monotonic() > given_up:
                    raise
            pause = min(max(pause * 2, _SHORTEST_REST), _LONGEST_BACKOFF)

    async def _run(self, first: bool) -> Answer:
        async with self._watchers.turn(self._served.permits):
            if first:
                # Or the next poll would take an append from before the watch for news.
                for follower in self._followers:
                    follower.set_checkpoint(await timed(self._served, self._access, follower.view.checkpoint))
            # Before the query: a write that lands while it runs must make it run again.
            self._watcher.listen()
            now, began = self._path.clock(), time.monotonic()
            answer = await self._path.run(self._served, self._query, self._access)
        took = time.monotonic() - began
        self._rested = time.monotonic() + max(took, _SHORTEST_REST)
        self._watcher.expires = _expiry(answer, now, took)
        return answer


def _expiry(answer: Answer, now: datetime, took: float) -> datetime | None:
    drift = now + timedelta(seconds=max(_SHORTEST_DRIFT, took * _DRIFT_PER_RUN))
    return min((next_change(node, now) or drift for node in answer.relative_times), default=None)
