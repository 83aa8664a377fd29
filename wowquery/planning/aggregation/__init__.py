"""Plans an `aggregate` query: the grouping that a store runs, and the work that is left for the gateway.

- `planner`: the entry point, which makes the `AggregationPlan` that `plan` defines.
- `grouping`: lowers elements, groups and metrics for the store.
- `derived`: checks derived metrics and `having`, which the gateway computes.
- `periods`, `local_time`: number the local periods of a date group, so that no store handles time zones.
- `date_ranges`: reads and widens the range that the filter puts on a date group.
- `presenters`: turn keys into the values of the answer.
"""

from wowquery.planning.aggregation.plan import AggregationPlan
from wowquery.planning.aggregation.planner import plan_aggregation

__all__ = ["AggregationPlan", "plan_aggregation"]
