"""Keeps each count and grouping until one of its tenants is written. `Summaries` asks it before the store."""

from collections.abc import Callable, Coroutine, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from sys import getsizeof
from typing import Any, TypeAlias, TypeVar
from weakref import WeakSet

from cachetools import TTLCache

from wowquery.gateway.shared_calls import SharedCall, digest_of
from wowquery.gateway.store_calls import is_fresh, timeout_seconds, with_timeout
from wowquery.gateway.targets import QueryTarget
from wowquery.language.queries import Query
from wowquery.planning.aggregation import AggregationPlan
from wowquery.planning.context import PlanContext
from wowquery.planning.planner import CountPlan
from wowquery.planning.scope import tenants_of
from wowquery.projections.follower import Follower
from wowquery.settings import CountCacheProperties
from wowquery.stores.values import Checkpoint

T = TypeVar("T")

Groups: TypeAlias = list[dict[str, Any]]
_Checkpoints: TypeAlias = tuple[Checkpoint, ...]

_ENTRY_BYTES = 1024
"""Roughly what an entry takes besides its answer."""


@dataclass(eq=False)
class _Entry:
    """An answer, and the latest checkpoints at which it is known to hold."""

    key: Hashable
    checkpoints: _Checkpoints
    answer: Any
    size: int


class CountCache:
    """Remembers counts and groupings, each with the checkpoints that were read just before it was made.

    The key has the lowered filter, which holds the scope, so no answer crosses from one scope to another.
    """

    def __init__(self, properties: CountCacheProperties) -> None:
        self._entries: TTLCache[Hashable, _Entry] = TTLCache(
            properties.max_size, properties.ttl.total_seconds(), getsizeof=attrgetter("size")
        )
        self._max_entries = properties.max_entries
        self._largest = properties.max_size // 4
        """No one answer may push out most of the others."""
        self._by_follower: dict[Follower, WeakSet[_Entry]] = {}
        self._running: dict[Hashable, tuple[_Checkpoints, SharedCall[Any]]] = {}
        self.hits = 0
        self.misses = 0

    @property
    def size(self) -> int:
        """About how many bytes it holds."""
        return int(self._entries.currsize)

    async def count(
        self,
        target: QueryTarget,
        planned: CountPlan,
        context: PlanContext,
        run: Callable[[], Coroutine[Any, Any, int]],
    ) -> int:
        """Return the cached count if it still holds, or else call `run`."""
        key = target, planned.count, digest_of(context.values[: planned.slot_count])
        joined = [each.model for each in planned.count.joined]
        return await self._answer(key, target, joined, context, run)

    async def groups(
        self,
        target: QueryTarget,
        query: Query,
        planned: AggregationPlan,
        context: PlanContext,
        run: Callable[[], Coroutine[Any, Any, Groups]],
    ) -> Groups:
        """As `count`, for a grouping. The caller may change the dicts that it gets."""
        # The query has what the gateway does itself, such as `having`. The limits are the caller's budget.
        limits = planned.fetch_limit.maximum, planned.answer_limit.maximum
        key = target, planned.grouping, digest_of(context.values, query, limits)
        joined = [each.model for each in planned.grouping.joined]
        return [group.copy() for group in await self._answer(key, target, joined, context, run)]

    async def _answer(
        self,
        key: Hashable,
        target: QueryTarget,
        joined: Iterable[str],
        context: PlanContext,
        run: Callable[[], Coroutine[Any, Any, T]],
    ) -> T:
        """Find an answer in the cache, or in an equal miss that is under way, or else with `run`."""
        access, targets = context.access, [target, *[target.snapshots_by_model[name] for name in joined]]
        followers = [follower for each in targets for follower in each.followers]

        async def read_checkpoints() -> _Checkpoints:
            return tuple([await each.view.checkpoint(fresh=is_fresh(access)) for each in followers])

        async def still_holds(earlier: _Checkpoints) -> bool:
            tenants = [tenants_of(each.declared_rules, access) for each in targets for _ in each.followers]
            return await _none_written(followers, tenants, earlier, seen)

        # Taken first, since another read may move the entry past the checkpoints that this one gets.
        try:
            entry: _Entry | None = self._entries[key]
        except KeyError:
            entry = None
        earlier = entry.checkpoints if entry else ()
        # Read before the store answers: a write that lands meanwhile must invalidate the answer.
        seen = await with_timeout(target, access, read_checkpoints)
        for follower, checkpoint in zip(followers, seen, strict=True):
            if checkpoint.set_aside:
                follower.set_aside.note_checkpoint(checkpoint)
        if entry is not None and (earlier == seen or await still_holds(earlier)):
            entry.checkpoints = seen
            self.hits += 1
            return entry.answer  # type: ignore[no-any-return]
        # Misses share a call only if it would end alike for each.
        alike = key, timeout_seconds(access), access.stale
        running, latest = self._running.get(alike), self._entries.get(key)
        if latest is not None and latest is not entry and await still_holds(latest.checkpoints):
            self.hits += 1
            return latest.answer  # type: ignore[no-any-return]
        self.misses += 1
        if not (running and await still_holds(running[0]) and running[1].may_be_joined):
            running = self._running.get(alike)
            if not (running and running[0] == seen and running[1].may_be_joined):
                running = self._running[alike] = seen, SharedCall(self._run(key, followers, seen, run))
                running[1].task.add_done_callback(lambda _: self._forget_call(alike, running))
        return await running[1].result()  # type: ignore[no-any-return]

    def _forget_call(self, alike: Hashable, running: object) -> None:
        if self._running.get(alike) is running:
            del self._running[alike]

    async def _run(
        self,
        key: Hashable,
        followers: Sequence[Follower],
        seen: _Checkpoints,
        run: Callable[[], Coroutine[Any, Any, T]],
    ) -> T:
        """Make an answer and keep it, unless it is too large or an erasure has overtaken it."""
        answer = await run()
        entry = _Entry(key, seen, answer, _ENTRY_BYTES + _size_of(answer))
        self._discard(key)
        if entry.size > self._largest or any(
            checkpoint.epoch < each.checkpoint.epoch for each, checkpoint in zip(followers, seen, strict=True)
        ):
            return answer
        self._entries[key] = entry
        if len(self._entries) > self._max_entries:
            self._entries.popitem()
        for follower in followers:
            if follower not in self._by_follower:
                self._by_follower[follower] = WeakSet()
                follower.epoch_listeners.append(partial(self._drop_earlier_epochs, follower))
            self._by_follower[follower].add(entry)
        return answer

    def _drop_earlier_epochs(self, follower: Follower) -> None:
        """After an erasure, drop a generation's answers at once, since a group's key may be erased data."""
        for entry in list(self._by_follower[follower]):
            if all(each.epoch != follower.checkpoint.epoch for each in entry.checkpoints):
                self._discard(entry.key)

    def _discard(self, key: Hashable) -> None:
        # `pop` would leave an entry that has expired.
        with suppress(KeyError):
            del self._entries[key]


async def _none_written(
    followers: Sequence[Follower],
    tenants: Sequence[tuple[str, ...] | None],
    earlier: _Checkpoints,
    later: _Checkpoints,
) -> bool:
    """Say whether each follower's generation had no write in its tenants between its two checkpoints."""
    for follower, its, before, after in zip(followers, tenants, earlier, later, strict=True):
        if before != after:
            if its is None or (written := await follower.writes.between(before, after)) is None:
                return False
            if not {tenant for tenant, _ in written}.isdisjoint(its):
                return False
    return True


def _size_of(answer: Any) -> int:
    if not isinstance(answer, list):
        return 0
    return getsizeof(answer) + sum([getsizeof(it) + sum(map(getsizeof, it.values())) for it in answer])
