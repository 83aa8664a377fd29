"""Runs an `aggregate` query, which groups records. The store groups, and the core does what is left.

- `runner`: the steps, in order.
- `fetching`: gets the groups from the store.
- `derived`: derived metrics, windows and sorting.
"""

from wowquery.gateway.aggregation.runner import run_aggregation

__all__ = ["run_aggregation"]
