"""Sorts groups."""

from collections.abc import Sequence
from operator import itemgetter

from wowquery.language.nodes import Sort
from wowquery.planning.aggregation.plan import Row


def ordered(rows: Sequence[Row], sort: Sequence[Sort]) -> list[Row]:
    """Nulls come first ascending and last descending."""
    result = list(rows)
    for term in reversed(sort):
        nulls = [row for row in result if row[term.field] is None]
        rest = [row for row in result if row[term.field] is not None]
        rest.sort(key=itemgetter(term.field), reverse=term.direction == "desc")
        result = rest + nulls if term.direction == "desc" else nulls + rest
    return result
