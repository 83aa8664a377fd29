"""Answers counts and groupings, the queries that summarise many records: from the cache, or else a store."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from wowquery.gateway.aggregation import run_aggregation
from wowquery.gateway.count_cache import CountCache
from wowquery.gateway.store_calls import is_fresh, run_in_store, timeout_seconds, with_timeout
from wowquery.gateway.targets import QueryTarget
from wowquery.ir.statements import Bindings
from wowquery.planning.aggregation import AggregationPlan
from wowquery.planning.context import PlanContext
from wowquery.planning.planner import CountPlan
from wowquery.stores.roles import Records
from wowquery.stores.values import Checkpoint

T = TypeVar("T")


class Summaries:
    """Runs planned counts and groupings for the read path."""

    def __init__(self, cache: CountCache | None) -> None:
        self._cache = cache

    def caches(self, target: QueryTarget) -> bool:
        """Say whether a target's counts may come from the cache."""
        return self._cache is not None and target.counts_cached

    async def count(self, target: QueryTarget, planned: CountPlan, context: PlanContext) -> int:
        """Count through the count cache, if the target's counts may be cached."""

        async def count() -> int:
            return await _run_uncached(
                target, planned, context, lambda records, bindings: records.count(planned.count, bindings)
            )

        if self._cache is None or target.backing is None or not target.counts_cached:
            return await count()
        access, followers = context.access, target.backing.followers
        for each in planned.count.joined:
            followers += target.snapshots_by_model[each.model].followers

        async def checkpoints() -> tuple[Checkpoint, ...]:
            return tuple([await each.view.checkpoint(fresh=is_fresh(access)) for each in followers])

        # Read before counting: a write that lands during the count must invalidate it.
        seen = await with_timeout(target, access, checkpoints)
        for follower, checkpoint in zip(followers, seen, strict=True):
            if checkpoint.set_aside:
                follower.set_aside.note_checkpoint(checkpoint)
        values = context.values[: planned.slot_count]
        return await self._cache.count(target, planned.count, values, seen, timeout_seconds(access), count)

    async def groups(
        self, target: QueryTarget, planned: AggregationPlan, context: PlanContext
    ) -> list[dict[str, Any]]:
        """Return a dict for each group."""
        return await _run_uncached(
            target, planned, context, lambda records, bindings: run_aggregation(planned, records, bindings)
        )


def _run_uncached(
    target: QueryTarget,
    planned: CountPlan | AggregationPlan,
    context: PlanContext,
    work: Callable[[Records, Bindings], Awaitable[T]],
) -> Awaitable[T]:
    """Pick the records, the permit and the bindings for a count or a grouping, and run its `work` on them."""
    statement = planned.count if isinstance(planned, CountPlan) else planned.grouping
    return run_in_store(target, context, lambda bindings: work(target.records, bindings), statement=statement)
