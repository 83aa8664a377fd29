"""Plans an `aggregate` query: the grouping that a store runs, and the work that is left for the core."""

from wowquery.planning.aggregation.plan import AggregationPlan
from wowquery.planning.aggregation.planner import plan_aggregation

__all__ = ["AggregationPlan", "plan_aggregation"]
