"""One run of a live query, which equal live queries share: what makes them equal, and what outdates it."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import product
from typing import NamedTuple

from wowquery.gateway.answers import Answer
from wowquery.gateway.shared_calls import SharedCall, digest_of
from wowquery.gateway.targets import QueryTarget
from wowquery.language.queries import Query
from wowquery.planning.context import PlanContext
from wowquery.planning.planner import Plan, statement_of
from wowquery.planning.relative_times import next_change
from wowquery.planning.scope import named_ids, visible_snapshots
from wowquery.projections.follower import Follower
from wowquery.projections.watchers import Interest

SHORTEST_REST = 0.02
_SHORTEST_RERUN, _RERUN_FACTOR = 1.0, 10
"""A filter such as `before-now` moves all the time: its query runs every second, or at ten times its
duration."""
_MOST_INTERESTS = 1000
"""A query that names more aggregates than this is woken by any write in its tenants."""
_SHARED_FOR = 1.0
"""Seconds for which a finished run keeps its answer, for readers that are slower than the first."""


class RunResult(NamedTuple):
    """A run's answer and its JSON, with the digest by which a live query tells that it differs."""

    answer: Answer
    json: bytes
    digest: bytes


class SharedAnswer(Answer):
    """One reader's copy of a run's answer. Its records are masked and encoded once for all the readers."""

    def __init__(self, result: RunResult) -> None:
        vars(self).update(vars(result.answer))
        self.groups = [group.copy() for group in self.groups]
        self._json = result.json

    def json(self) -> bytes:
        return self._json


class LiveRun:
    """One run of a planned query. `outdated` is set once its answer may have changed."""

    def __init__(self, runs: "LiveRuns", key: Hashable | None) -> None:
        self.key = key
        self.began = time.monotonic()
        self.outdated = asyncio.Event()
        self.followers: set[Follower] = set()
        """Those of every model that the query touches."""
        self.expires: datetime | None = None
        """When the passing of time next moves one of the query's filters."""
        self.rests_until = 0.0
        """The query does not run again before this time."""
        self.readers = 0
        """How many live queries wait for its answer, or have it as their latest."""
        self._runs = runs

    def outdate(self) -> None:
        """Wake its live queries, and listen no more."""
        if not self.outdated.is_set():
            self.outdated.set()
            for follower in self.followers:
                follower.watchers.discard(self.outdate)
            self._runs.forget_expiry(self)


class LiveRuns:
    """A plane's runs of live queries: those that may be shared, and those that time will outdate."""

    def __init__(self) -> None:
        self._shared: dict[Hashable, tuple[LiveRun, SharedCall[RunResult]]] = {}
        self._by_expiry: dict[datetime, set[LiveRun]] = {}
        self._followers: set[Follower] = set()

    async def find(self, key: Hashable, since: float) -> tuple[LiveRun, SharedCall[RunResult]] | None:
        """Find an equal run whose answer held at the time `since`, or at a later one."""
        if (found := self._shared.get(key)) and found[0].began <= since:
            for follower in found[0].followers:
                await follower.watchers.settle()
            checked, found = found, self._shared.get(key)
            if found is checked and checked[0].outdated.is_set():
                return None
        return found if found and found[1].may_be_joined else None

    def start(
        self,
        key: Hashable | None,
        target: QueryTarget,
        planned: Plan,
        context: PlanContext,
        read: Callable[[], Awaitable[Answer]],
    ) -> tuple[LiveRun, SharedCall[RunResult]]:
        """Begin a run. With a `key`, others may share it."""
        run = LiveRun(self, key)
        # Listen before the query reads: a write that lands while it runs must make it run again.
        for follower, interests in _interests(target, planned, context):
            follower.watchers.add(run.outdate, interests)
            run.followers.add(follower)
        self._followers |= run.followers
        call = SharedCall(self._run(run, context, read))
        if key is not None:
            self._shared[key] = run, call
        return run, call

    def release(self, run: LiveRun) -> None:
        """Note that a live query has ended, or has gone on to a later run."""
        run.readers -= 1
        if not run.readers:
            run.outdate()
            self._stop_sharing(run)

    def outdate_due(self, now: datetime) -> None:
        """Outdate the runs whose answers have expired, and those of a follower that is failing."""
        for expires in [each for each in self._by_expiry if each <= now]:
            for run in list(self._by_expiry[expires]):
                run.outdate()
        for follower in self._followers:
            # A follower whose poll fails reports no change, so only running the query can tell of one.
            if follower.watchers and follower.failure:
                follower.watchers.wake_all()

    def outdate_all(self) -> None:
        """Outdate every run, as the plane closes."""
        for follower in self._followers:
            follower.watchers.wake_all()
        self._shared.clear()

    def forget_expiry(self, run: LiveRun) -> None:
        """Stop checking an outdated run against the clock."""
        if run.expires is not None:
            self._by_expiry[run.expires].remove(run)
            if not self._by_expiry[run.expires]:
                del self._by_expiry[run.expires]

    async def _run(
        self, run: LiveRun, context: PlanContext, read: Callable[[], Awaitable[Answer]]
    ) -> RunResult:
        answer = await read()
        json = answer.json()
        took = time.monotonic() - run.began
        run.rests_until = time.monotonic() + max(took, SHORTEST_REST)
        if not run.outdated.is_set() and (expires := _next_time_change(context, took)):
            run.expires = expires
            self._by_expiry.setdefault(expires, set()).add(run)
        if run.key is not None:
            asyncio.get_running_loop().call_later(_SHARED_FOR, self._stop_sharing, run)
        return RunResult(answer, json, hashlib.blake2b(json).digest())

    def _stop_sharing(self, run: LiveRun) -> None:
        if (found := self._shared.get(run.key)) and found[0] is run:
            del self._shared[run.key]


def sharing_key(target: QueryTarget, query: Query, planned: Plan, context: PlanContext) -> Hashable:
    """Return what two planned live queries must have in common to get the same answer, or the same error.

    The statement and its values hold the scope, with the policy's filter.
    """
    access = context.access
    limits = access.budget, access.entry, access.unbounded, access.stale, access.caller is None
    masks = access.revealed, access.gets_guarded_bodies
    included = PlanContext(context.rules, access, context.now)
    scopes = tuple([visible_snapshots(it, included) for it in context.included.values()])
    # The targets of an `include` are read by later statements, which ask their policy again.
    caller = access.caller if any(it.policy for it in context.included.values()) else None
    digest = digest_of(query, context.values, context.relative_times, included.values)
    return target, statement_of(planned), digest, scopes, caller, limits, masks


def _interests(
    target: QueryTarget, planned: Plan, context: PlanContext
) -> Iterator[tuple[Follower, Sequence[Interest]]]:
    """Yield each follower whose generation decides a query's answer, with the aggregates that do."""
    is_referred_to = target.name in context.joined or target.name in context.included
    ids = None if is_referred_to else named_ids(statement_of(planned).where, context)
    for each in target.touched(context):
        tenants = each.declared_rules.tenants_for(context.access) or [None]
        is_pinned = each is target and ids and len(ids) * len(tenants) <= _MOST_INTERESTS
        interests: list[Interest] = list(product(tenants, ids if ids and is_pinned else [None]))
        # Who sees an aggregate's events is decided by its snapshot in the log's own store.
        for follower in (*each.followers, *each.snapshots_beside_log.followers):
            yield follower, interests


def _next_time_change(context: PlanContext, took: float) -> datetime | None:
    """Return when the passing of time could next change a query's answer, if it can."""
    # On a whole second, so that equal queries are due together.
    rest = timedelta(seconds=max(_SHORTEST_RERUN, took * _RERUN_FACTOR))
    rerun_at = (context.now + rest).replace(microsecond=0)
    return min((next_change(node, context.now) or rerun_at for node in context.relative_times), default=None)
