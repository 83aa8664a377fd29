"""Sorts by values that have to be computed."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from wowquery_mongo.compiler.terms import Pipeline, Term, or_null


def sorted_by(terms: Iterable[tuple[Term, bool]], kept: Iterable[str]) -> Pipeline:
    """Each term says whether it descends. Neighbours that go one way share one of the server's 32 keys."""
    ranks, directions = {}, {}
    for number, (descending, run) in enumerate(groupby(terms, itemgetter(1))):
        ranks[f"rank{number}"] = {f"t{index}": or_null(term) for index, (term, _) in enumerate(run)}
        directions[f"rank{number}"] = -1 if descending else 1
    return [{"$replaceWith": {name: f"${name}" for name in kept} | ranks}, {"$sort": directions}]
