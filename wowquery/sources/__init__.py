"""Copies a log that something else writes into a model's own."""

from wowquery.sources.reading import would_be_read_again

__all__ = ["would_be_read_again"]
