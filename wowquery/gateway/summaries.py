"""Answers counts and groupings, the queries that summarise many records: from the cache, or else a store."""

from wowquery.gateway.aggregation import run_aggregation
from wowquery.gateway.column_routing import run_summary
from wowquery.gateway.count_cache import CountCache, Groups
from wowquery.gateway.targets import QueryTarget
from wowquery.language.queries import Query
from wowquery.planning.aggregation import AggregationPlan
from wowquery.planning.context import PlanContext
from wowquery.planning.planner import CountPlan


class Summaries:
    """Runs planned counts and groupings for the read path."""

    def __init__(self, cache: CountCache | None) -> None:
        self._cache = cache

    def cache_for(self, target: QueryTarget) -> CountCache | None:
        """Return the cache, if a target's counts and groupings may come from it."""
        return self._cache if target.counts_cached else None

    async def count(self, target: QueryTarget, planned: CountPlan, context: PlanContext) -> int:
        """Return how many records match, up to the plan's limit."""

        async def run() -> int:
            return await run_summary(
                target,
                planned.count,
                context,
                lambda records, bindings: records.count(planned.count, bindings),
            )

        if (cache := self.cache_for(target)) is None:
            return await run()
        return await cache.count(target, planned, context, run)

    async def groups(
        self, target: QueryTarget, query: Query, planned: AggregationPlan, context: PlanContext
    ) -> Groups:
        """Return a dict for each group."""

        async def run() -> Groups:
            return await run_summary(
                target,
                planned.grouping,
                context,
                lambda records, bindings: run_aggregation(planned, records, bindings),
            )

        if (cache := self.cache_for(target)) is None:
            return await run()
        return await cache.groups(target, query, planned, context, run)
