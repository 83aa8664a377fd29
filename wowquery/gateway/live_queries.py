"""Live queries (`watch`): the answer now, then each answer that differs.

A `LiveQuery` runs its query again whenever its `ChangeListener` is woken, by a write or by the clock.
`LiveQueries` bounds how many a plane has open, and how many of them run at once.
"""

import asyncio
import hashlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta

from wowquery.admission import Permits
from wowquery.errors import Busy, InvalidQuery, NotCaughtUp, PlaneClosed, StorageUnavailable, WowError
from wowquery.gateway.answers import Answer
from wowquery.gateway.read_path import ReadPath
from wowquery.gateway.store_calls import with_timeout
from wowquery.gateway.targets import QueryTarget
from wowquery.language.queries import Query
from wowquery.planning.access import Access
from wowquery.planning.relative_times import next_change
from wowquery.projections.follower import Follower
from wowquery.projections.log_reading import FollowerStopped
from wowquery.projections.set_aside import AggregateSetAside
from wowquery.settings.sections.query import WatchProperties

RETRY_SECONDS = 30.0
"""For how long a store may be busy or out of reach before its live queries fail."""
_SHORTEST_REST, _LONGEST_BACKOFF = 0.02, 1.0
_SHORTEST_RERUN, _RERUN_FACTOR = 1.0, 10
"""A filter such as `before-now` moves all the time: its query runs every second, or at ten times its
duration."""

_LONGEST_TICK = 1.0
_UNBOUNDED_TURNS = 4
"""How many live queries run at once in a store whose permits have no bound."""
_CLOSING_SECONDS = 0.001


class LiveQuery:
    """One watched query."""

    def __init__(
        self, path: ReadPath, live_queries: "LiveQueries", target: QueryTarget, query: Query, access: Access
    ):
        if target.backing is None:
            raise InvalidQuery.at(
                "", "unsupported-capability", f"{target.name} is a dataset, with no log to watch: query it"
            )
        self._path = path
        self._live_queries = live_queries
        self._target = target
        self._query = query
        self._access = access
        self._listener = ChangeListener()
        self._next_run_at = 0.0

    async def answers(self) -> AsyncGenerator[Answer, None]:
        """Yield the answer now, then each that differs, until the plane closes.

        The query runs only when the next answer is asked for, so a slow reader gets the latest and none is
        queued.
        """
        last_digest = None
        # Not an `asynccontextmanager`: a loop that shuts down would close that generator apart from this one.
        await self._live_queries.register(self._listener)
        try:
            while answer := await self._next_answer(first=last_digest is None):
                digest = hashlib.blake2b(answer.json()).digest()
                if digest != last_digest:
                    last_digest = digest
                    yield answer
                del answer
                await self._listener.due.wait()
        finally:
            self._live_queries.unregister(self._listener)

    async def _next_answer(self, first: bool) -> Answer | None:
        """Run the query. `None` if that failed because the plane has closed."""
        try:
            return await (self._run() if first else self._run_again())
        except WowError:
            if self._live_queries.closed:
                return None
            raise

    async def _run_again(self) -> Answer:
        """Rest for as long as the last run took, then run, with retries for failures that may pass."""
        pause, give_up_at = self._next_run_at - time.monotonic(), None
        while True:
            await self._live_queries.pause(pause)
            try:
                return await self._run()
            except (Busy, StorageUnavailable, NotCaughtUp) as error:
                give_up_at = give_up_at or time.monotonic() + RETRY_SECONDS
                if isinstance(error, FollowerStopped | AggregateSetAside) or time.monotonic() > give_up_at:
                    raise
            pause = min(max(pause * 2, _SHORTEST_REST), _LONGEST_BACKOFF)

    async def _run(self) -> Answer:
        async with self._live_queries.take_turn(self._target.permits):
            now, began = self._path.clock(), time.monotonic()
            answer = await self._path.run(self._target, self._query, self._access, self._listen_to)
        took = time.monotonic() - began
        self._next_run_at = time.monotonic() + max(took, _SHORTEST_REST)
        self._listener.expires = _next_time_change(answer, now, took)
        return answer

    async def _listen_to(self, touched: Sequence[QueryTarget]) -> None:
        """Listen before the query reads: a write that lands while it runs must make it run again."""
        for target in touched:
            assert target.backing is not None
            for follower in target.followers:
                # Otherwise the next poll would report an append from before the watch as a change.
                if follower not in self._listener.followers:
                    follower.set_checkpoint(
                        await with_timeout(target, self._access, follower.view.checkpoint)
                    )
            # Who sees an aggregate's events is decided by its snapshot in the log's own store.
            self._listener.followers.update((*target.followers, *target.snapshots_beside_log.followers))
        self._listener.reset()


def _next_time_change(answer: Answer, now: datetime, took: float) -> datetime | None:
    """Return when the passing of time could next change the answer, if it can."""
    rerun_at = now + timedelta(seconds=max(_SHORTEST_RERUN, took * _RERUN_FACTOR))
    return min((next_change(node, now) or rerun_at for node in answer.relative_times), default=None)


class ChangeListener:
    """Tells one live query when to run again: `due` is set once its answer may have changed."""

    def __init__(self) -> None:
        self.due = asyncio.Event()
        self.expires: datetime | None = None
        """When the passing of time next moves one of the query's filters."""
        self.followers: set[Follower] = set()
        """Those of every model that the query touches."""

    def reset(self) -> None:
        """Forget the changes so far, and have the followers set `due` at their next one."""
        self.due.clear()
        self.expires = None
        for follower in self.followers:
            follower.watchers.add(self.due)

    def detach(self) -> None:
        for follower in self.followers:
            follower.watchers.discard(self.due)

    def wake_if_due(self, now: datetime) -> None:
        """Set `due` if the answer has expired, or a follower is failing."""
        # A follower whose poll fails reports no change, so only running the query can tell of one.
        if (self.expires and now >= self.expires) or any(it.failure for it in self.followers):
            self.due.set()


class LiveQueries:
    """The open live queries of one plane: how many there may be, and whose turn it is to run."""

    def __init__(self, properties: WatchProperties, clock: Callable[[], datetime]) -> None:
        self._max_open = properties.max_watchers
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
        """Wake every live query, so that it ends."""
        self._closed.set()
        if self._ticker is not None:
            self._ticker.cancel()
        for listener in self._open:
            listener.due.set()

    async def register(self, listener: ChangeListener) -> None:
        """Count a live query as open, until `unregister`. Raises `Busy` if too many are."""
        if len(self) >= self._max_open:
            # An iterator that was just dropped is closed by a task, which has yet to run.
            await asyncio.sleep(_CLOSING_SECONDS)
        self._require_open()
        if len(self) >= self._max_open:
            raise Busy(
                f"{len(self)} queries are being watched, where {self._max_open} may be: "
                "try again, or raise wow.query.watch.max-watchers"
            )
        self._open.add(listener)
        try:
            if self._ticker is None:
                self._tick()
        except BaseException:
            # The clock is the application's, and may raise.
            self.unregister(listener)
            raise

    def unregister(self, listener: ChangeListener) -> None:
        """Free a live query's place, and stop waking it."""
        self._open.remove(listener)
        listener.detach()

    @asynccontextmanager
    async def take_turn(self, permits: Permits) -> AsyncIterator[None]:
        """Wait, first in, first out, until a live query may run in the store that has these permits.

        Live queries get half of a store's permits, and take no place in its queue.
        """
        if permits not in self._turns:
            turns = max(permits.bound // 2, 1) if permits.bound else _UNBOUNDED_TURNS
            self._turns[permits] = asyncio.Semaphore(turns)
        async with self._turns[permits]:
            # A store in memory never waits, so all that woke together would run before anything else.
            await asyncio.sleep(0)
            self._require_open()
            yield

    async def pause(self, seconds: float) -> None:
        """Sleep, but raise `PlaneClosed` as soon as the plane closes."""
        if seconds > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._closed.wait()
        self._require_open()

    def _require_open(self) -> None:
        if self.closed:
            raise PlaneClosed("the plane is closed")

    def _tick(self) -> None:
        """Check every listener against the clock, which is polled because it may be set, or be a test's."""
        loop, now = asyncio.get_running_loop(), self._clock()
        self._ticker = loop.call_later(self._interval, self._tick) if self._open else None
        for listener in self._open:
            listener.wake_if_due(now)
