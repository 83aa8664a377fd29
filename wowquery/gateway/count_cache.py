"""Keeps each count and grouping until one of its tenants is written. `Summaries` asks it before the store."""

from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from sys import getsizeof
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast
from weakref import WeakSet

from cachetools import TTLCache

from wowquery.gateway.shared_calls import SharedCall, digest_of
from wowquery.gateway.store_calls import is_fresh, timeout_seconds, with_timeout
from wowquery.gateway.targets import QueryTarget
from wowquery.ir.statements import CountStatement, Grouping
from wowquery.language.queries import Query
from wowquery.planning.aggregation import AggregationPlan
from wowquery.planning.context import PlanContext
from wowquery.planning.planner import CountPlan
from wowquery.projections.follower import Follower
from wowquery.settings import CountCacheProperties
from wowquery.stores.values import Checkpoint

T = TypeVar("T")

Groups: TypeAlias = list[dict[str, Any]]
_Checkpoints: TypeAlias = tuple[Checkpoint, ...]
_Run: TypeAlias = Callable[[], Coroutine[Any, Any, T]]

_ENTRY_BYTES = 1024
"""Roughly what an entry takes besides its answer."""
_BYTES_PER_OPERAND = 200
"""Roughly what the key's statement takes for each condition that has an operand."""


@dataclass(eq=False)
class _Entry:
    """An answer, and the latest checkpoints at which it is known to hold."""

    key: Hashable
    checkpoints: _Checkpoints
    answer: Any
    size: int


class _Miss(NamedTuple):
    """A call to the store that is under way, and the checkpoints that were read before it."""

    checkpoints: _Checkpoints
    call: SharedCall[Any]


class _Lookup:
    """One read's use of the cache: the generations that its answer comes from, and how far they are."""

    checkpoints: _Checkpoints = ()
    """One for each follower. They are read before the store answers, so a write meanwhile outdates that."""

    def __init__(
        self, target: QueryTarget, statement: CountStatement | Grouping, context: PlanContext
    ) -> None:
        self.access = context.access
        self.operands = len(context.values)
        self._targets = [target, *[target.snapshots_by_model[each.model] for each in statement.joined]]
        self.followers = [follower for each in self._targets for follower in each.followers]

    @property
    def is_overtaken(self) -> bool:
        """Whether there has been an erasure or a rebuild since the checkpoints were read."""
        pairs = zip(self.followers, self.checkpoints, strict=True)
        return any(checkpoint.epoch < follower.checkpoint.epoch for follower, checkpoint in pairs)

    def read_checkpoints(self) -> Awaitable[None]:
        """Ask the stores for `checkpoints`, within the read's timeout."""
        return with_timeout(self._targets[0], self.access, self._read_checkpoints)

    async def is_unchanged_since(self, earlier: _Checkpoints) -> bool:
        """Say whether none of the read's tenants was written between earlier checkpoints and its own."""
        if earlier == self.checkpoints:
            return True
        tenants = [
            each.declared_rules.tenants_for(self.access) for each in self._targets for _ in each.followers
        ]
        for follower, its, before, after in zip(
            self.followers, tenants, earlier, self.checkpoints, strict=True
        ):
            if before != after:
                if its is None or (written := await follower.writes.between(before, after)) is None:
                    return False
                if not {tenant for tenant, _ in written}.isdisjoint(its):
                    return False
        return True

    async def _read_checkpoints(self) -> None:
        for follower in self.followers:
            checkpoint = await follower.view.checkpoint(fresh=is_fresh(self.access))
            self.checkpoints += (checkpoint,)
            if checkpoint.set_aside:
                follower.set_aside.note_checkpoint(checkpoint)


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
        self._under_way: dict[Hashable, _Miss] = {}
        self.hits = 0
        self.misses = 0

    @property
    def size(self) -> int:
        """About how many bytes it holds."""
        return int(self._entries.currsize)

    async def count(
        self, target: QueryTarget, planned: CountPlan, context: PlanContext, run: _Run[int]
    ) -> int:
        """Return the cached count if it still holds, or else call `run`."""
        key = target, planned.count, digest_of(context.values[: planned.slot_count])
        return await self._answer(key, _Lookup(target, planned.count, context), run)

    async def groups(
        self,
        target: QueryTarget,
        query: Query,
        planned: AggregationPlan,
        context: PlanContext,
        run: _Run[Groups],
    ) -> Groups:
        """As `count`, for a grouping. The caller may change the dicts that it gets."""
        # The query has what the gateway does itself, such as `having`. The limits are the caller's budget.
        limits = planned.fetch_limit.maximum, planned.answer_limit.maximum
        key = target, planned.grouping, digest_of(context.values, query, limits)
        groups = await self._answer(key, _Lookup(target, planned.grouping, context), run)
        return [group.copy() for group in groups]

    async def _answer(self, key: Hashable, lookup: _Lookup, run: _Run[T]) -> T:
        """Find an answer in the cache, or in an equal miss that is under way, or else with `run`."""
        if (entry := await self._entry_that_holds(key, lookup)) is not None:
            self.hits += 1
            return cast(T, entry.answer)
        self.misses += 1
        call = await self._shared_call(key, lookup, run)
        return await call.result()

    async def _entry_that_holds(self, key: Hashable, lookup: _Lookup) -> _Entry | None:
        """Read the checkpoints, and return the key's entry unless a write has outdated it."""
        # Taken first, since another read may move the entry past the checkpoints that this one gets.
        try:
            entry: _Entry | None = self._entries[key]
        except KeyError:
            entry = None
        earlier = entry.checkpoints if entry else ()
        await lookup.read_checkpoints()
        if entry is not None and await lookup.is_unchanged_since(earlier):
            entry.checkpoints = lookup.checkpoints
            return entry
        # An equal miss may have ended meanwhile.
        latest = self._entries.get(key)
        if latest is not None and latest is not entry and await lookup.is_unchanged_since(latest.checkpoints):
            return latest
        return None

    async def _shared_call(self, key: Hashable, lookup: _Lookup, run: _Run[T]) -> SharedCall[T]:
        """Return the call of an equal miss, if no write has outdated it, or else a new one."""
        # Misses share a call only if it would end alike for each.
        alike = key, timeout_seconds(lookup.access), lookup.access.stale
        miss = self._under_way.get(alike)
        if miss and await lookup.is_unchanged_since(miss.checkpoints) and miss.call.may_be_joined:
            return miss.call
        # Another may have begun while the log was read.
        miss = self._under_way.get(alike)
        if miss and miss.checkpoints == lookup.checkpoints and miss.call.may_be_joined:
            return miss.call
        miss = self._under_way[alike] = _Miss(lookup.checkpoints, SharedCall(self._run(key, lookup, run)))
        miss.call.task.add_done_callback(partial(self._forget_miss, alike))
        return miss.call

    def _forget_miss(self, alike: Hashable, task: object) -> None:
        if (miss := self._under_way.get(alike)) and miss.call.task is task:
            del self._under_way[alike]

    async def _run(self, key: Hashable, lookup: _Lookup, run: _Run[T]) -> T:
        """Make an answer and keep it, unless it is too large or an erasure has overtaken it."""
        answer = await run()
        size = _ENTRY_BYTES + _BYTES_PER_OPERAND * lookup.operands + _size_of(answer)
        self._discard(key)
        if size <= self._largest and not lookup.is_overtaken:
            self._keep(_Entry(key, lookup.checkpoints, answer, size), lookup.followers)
        return answer

    def _keep(self, entry: _Entry, followers: Iterable[Follower]) -> None:
        self._entries[entry.key] = entry
        if len(self._entries) > self._max_entries:
            self._entries.popitem()
        for follower in followers:
            if follower not in self._by_follower:
                self._by_follower[follower] = WeakSet()
                follower.epoch_listeners.append(partial(self._drop_earlier_epochs, follower))
            self._by_follower[follower].add(entry)

    def _drop_earlier_epochs(self, follower: Follower) -> None:
        """After an erasure, drop a generation's answers at once, since a group's key may be erased data."""
        for entry in list(self._by_follower[follower]):
            if all(each.epoch != follower.checkpoint.epoch for each in entry.checkpoints):
                self._discard(entry.key)

    def _discard(self, key: Hashable) -> None:
        # `pop` would leave an entry that has expired.
        with suppress(KeyError):
            del self._entries[key]


def _size_of(answer: Any) -> int:
    if not isinstance(answer, list):
        return 0
    return getsizeof(answer) + sum([getsizeof(it) + sum(map(getsizeof, it.values())) for it in answer])
