"""Runs an aggregate query: the store groups, and the core does what is left."""

from wowquery.gateway.aggregation.answer import run_aggregation

__all__ = ["run_aggregation"]
