"""Runs an aggregate query: the store groups, and the core does what is left."""

from wowquery.gateway.aggregation.runner import run_aggregation

__all__ = ["run_aggregation"]
