"""Live queries (`watch`): the answer now, then each answer that differs.

A `LiveQuery` takes the read path again whenever its latest `LiveRun` is outdated, by a write or by the clock.
It is planned and audited by itself, and shares only the reading with equal ones. `LiveQueries` bounds how
many a plane has open, and how many of them run at once.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import datetime
from functools import partial

from wowquery.admission import Permits
from wowquery.errors import Busy, InvalidQuery, NotCaughtUp, PlaneClosed, StorageUnavailable, WowError
from wowquery.gateway.answers import Answer
from wowquery.gateway.live_runs import SHORTEST_REST, LiveRun, LiveRuns, SharedAnswer, sharing_key
from wowquery.gateway.read_path import ReadPath, spellings_of
from wowquery.gateway.store_calls import with_timeout
from wowquery.gateway.targets import QueryTarget
from wowquery.language.queries import Query
from wowquery.planning.access import Access
from wowquery.planning.context import PlanContext
from wowquery.planning.planner import Plan
from wowquery.planning.scope import needs_ids
from wowquery.projections.log_reading import FollowerStopped
from wowquery.projections.set_aside import AggregateSetAside
from wowquery.settings.sections.query import WatchProperties

RETRY_SECONDS = 30.0
"""For how long a store may be busy or out of reach before its live queries fail."""
_LONGEST_BACKOFF = 1.0
_LONGEST_TICK = 1.0
_UNBOUNDED_TURNS = 4
"""How many live queries run at once in a store whose permits have no bound."""
_CLOSING_SECONDS = 0.001


class LiveQuery:
    """One watched query, for one reader."""

    def __init__(
        self, path: ReadPath, live_queries: "LiveQueries", target: QueryTarget, query: Query, access: Access
    ):
        if target.backing is None:
            raise InvalidQuery.at(
                "", "unsupported-capability", f"{target.name} is a dataset, with no log to watch: query it"
            )
        self._path = path
        self._live_queries = live_queries
        self._runs = live_queries.runs
        self._target = target
        self._query = query
        self._access = access
        self._latest_run: LiveRun | None = None
        self._digest = b""
        """That of the latest answer."""

    async def answers(self) -> AsyncGenerator[Answer, None]:
        """Yield the answer now, then each that differs, until the plane closes.

        The query runs only when the next answer is asked for, so a slow reader gets the latest and none is
        queued.
        """
        last_digest = None
        # Not an `asynccontextmanager`: a loop that shuts down would close that generator apart from this one.
        await self._live_queries.register()
        try:
            while answer := await self._next_answer():
                if self._digest != last_digest:
                    last_digest = self._digest
                    yield answer
                del answer
        finally:
            self._live_queries.unregister()
            self._move_to(None)

    async def _next_answer(self) -> Answer | None:
        """Run the query once that is due. `None` if it failed because the plane has closed."""
        try:
            if self._latest_run is None:
                return await self._run(None)
            if not self._live_queries.closed:
                await self._latest_run.outdated.wait()
            return await self._run_again(self._latest_run.rests_until)
        except WowError:
            if self._live_queries.closed:
                return None
            raise

    async def _run_again(self, rests_until: float) -> Answer:
        """Rest for as long as the last run took, then run, with retries for failures that may pass."""
        backoff, give_up_at = 0.0, None
        while True:
            due_at = max(rests_until, time.monotonic() + backoff)
            await self._live_queries.pause(due_at - time.monotonic())
            try:
                return await self._run(min(due_at, time.monotonic()))
            except (Busy, StorageUnavailable, NotCaughtUp) as error:
                give_up_at = give_up_at or time.monotonic() + RETRY_SECONDS
                if isinstance(error, FollowerStopped | AggregateSetAside) or time.monotonic() > give_up_at:
                    raise
            backoff = min(max(backoff * 2, SHORTEST_REST), _LONGEST_BACKOFF)

    async def _run(self, since: float | None) -> Answer:
        """Take the read path for an answer that is no older than `since`. The first has `None`."""
        async with AsyncExitStack() as turn:
            await turn.enter_async_context(self._live_queries.take_turn(self._target.permits))
            read = partial(self._read, since, turn, self._listen_while_planning(turn))
            now = self._live_queries.now(since)
            return await self._path.run(self._target, self._query, self._access, read, now)

    def _listen_while_planning(self, exits: AsyncExitStack) -> asyncio.Event:
        """Return an event that is set if a write may have outdated the plan, before its run listens.

        For a store with no joins, planning a query of events looks up which aggregates the caller sees.
        """
        written, rules = asyncio.Event(), self._target.declared_rules
        if needs_ids(rules, self._access):
            interests = [(tenant, None) for tenant in rules.tenants_for(self._access) or [None]]
            for follower in self._target.snapshots_beside_log.followers:
                follower.watchers.add(written.set, interests)
                exits.callback(follower.watchers.discard, written.set)
        return written

    async def _read(
        self,
        since: float | None,
        turn: AsyncExitStack,
        written_while_planning: asyncio.Event,
        planned: Plan,
        context: PlanContext,
        read: Callable[[], Awaitable[Answer]],
    ) -> Answer:
        """Share an equal run, or else start one. A first answer is never shared."""
        key = shared = None
        spellings = spellings_of(touched := self._target.touched(context))
        if since is None:
            await self._read_checkpoints(context)
        else:
            key = sharing_key(self._target, self._query, planned, context)
            shared = await self._runs.find(key, since)
        run, call = shared or self._runs.start(key, self._target, planned, context, read)
        self._move_to(run)
        is_stale = context.visible_keys is not None and written_while_planning.is_set()
        if is_stale or spellings != spellings_of(touched):
            run.outdate()
        if shared:
            await turn.aclose()
        result = await call.result()
        self._digest = result.digest
        return SharedAnswer(result)

    async def _read_checkpoints(self, context: PlanContext) -> None:
        """Bring the followers up to date, or the next poll would report an earlier append as a change."""
        for target in self._target.touched(context):
            for follower in target.followers:
                follower.set_checkpoint(await with_timeout(target, self._access, follower.view.checkpoint))
                await follower.watchers.settle()

    def _move_to(self, run: LiveRun | None) -> None:
        if run is not None:
            run.readers += 1
        if self._latest_run is not None:
            self._runs.release(self._latest_run)
        self._latest_run = run


class LiveQueries:
    """The open live queries of one plane: how many there may be, and whose turn it is to run."""

    def __init__(self, properties: WatchProperties, clock: Callable[[], datetime]) -> None:
        self.runs = LiveRuns()
        self._max_open = properties.max_watchers
        self._interval = min(properties.poll_interval.total_seconds(), _LONGEST_TICK)
        self._clock = clock
        self._last_reading: tuple[float, datetime] | None = None
        """When the clock was last read for a run, and what it said."""
        self._open = 0
        self._turns: dict[Permits, asyncio.Semaphore] = {}
        self._ticker: asyncio.TimerHandle | None = None
        self._closed = asyncio.Event()

    def __len__(self) -> int:
        return self._open

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    def close(self) -> None:
        """Wake every live query, so that it ends."""
        self._closed.set()
        if self._ticker is not None:
            self._ticker.cancel()
        self.runs.outdate_all()

    async def register(self) -> None:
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
        self._open += 1
        if self._ticker is None:
            self._ticker = asyncio.get_running_loop().call_later(self._interval, self._tick)

    def unregister(self) -> None:
        """Free a live query's place."""
        self._open -= 1

    def now(self, since: float | None) -> datetime:
        """Return the clock's time, as it was read after `since`, or with `None` as it is now.

        Queries that were woken together so get one time, and stay equal even if their filters depend on it.
        """
        if since is None:
            return self._clock()
        if self._last_reading is None or self._last_reading[0] <= since:
            self._last_reading = time.monotonic(), self._clock()
        return self._last_reading[1]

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
        """Check the runs against the clock, which is polled because it may be set, or be a test's."""
        loop = asyncio.get_running_loop()
        self._ticker = loop.call_later(self._interval, self._tick) if self._open else None
        self.runs.outdate_due(self._clock())
