"""Records, counts and pages.

Sorts by values that have to be computed.
"""

from collections.abc import Iterable, Sequence
from itertools import filterfalse, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from wowquery.spi.plan import (
    AllOf,
    Condition,
    CountStatement,
    Order,
    Select,
    Slot,
    SnapshotMatches,
    after_position,
    may_be_refused,
)
from wowquery.stores.shared.indexes import conjuncts
from wowquery_mongo.compiler.conditions import filter_of, predicate
from wowquery_mongo.compiler.terms import ROOT, Level, Term, elements, or_null, path, place
from wowquery_mongo.documents import POSITION, RECORD, Document, Pipeline

TOTAL = "total"

_MOST_SORT_KEYS = 32
# The server adds a skip to a limit, in 64 bits.
_MOST_ROWS = 2**61
_RECORD_ALONE = {"$project": {"_id": 0, RECORD: 1}}


class Target(NamedTuple):
    """The collection that is queried, and that of the snapshots that say who sees its records."""

    collection: str
    snapshots: str
    up_to: int | None = None
    """The last position whose records are shown."""


def matching(where: Condition, values: Sequence[Any], at: Target, sort: Document | None = None) -> Pipeline:
    """A sort goes before the join, so that a page joins no more records than it needs."""
    parts = list(conjuncts(where))
    joined = [part.condition for part in parts if isinstance(part, SnapshotMatches)]
    own = [part for part in parts if not isinstance(part, SnapshotMatches)]
    first, last = AllOf(tuple(filterfalse(may_be_refused, own))), list(filter(may_be_refused, own))
    wanted = filter_of(first, values)
    if at.collection == at.snapshots and "deleted" not in wanted:
        # Told both values of an index's second field, the server merges their runs in order.
        wanted = {**wanted, "deleted": {"$in": [False, True]}}
    if at.up_to is not None:
        wanted = {**wanted, POSITION: {"$lte": at.up_to}}
    stages: Pipeline = [{"$match": wanted}]
    if sort:
        stages.append({"$sort": sort})
    if joined:
        stages += _join(AllOf(tuple(joined)), values, at)
    if last:
        # The server merges and reorders stages, so this one must itself pass over what the others drop.
        tests = [{"$ne": ["$snapshot", []]}] if joined else []
        tests += [predicate(part, Level(values)) for part in (first, *last)]
        branches = [{"case": {"$not": [test]}, "then": False} for test in tests]
        stages.append({"$match": {"$expr": {"$switch": {"branches": branches, "default": True}}}})
    return stages


def select_pipeline(select: Select, values: Sequence[Any], at: Target) -> Pipeline:
    where = (
        select.where
        if select.after is None
        else AllOf((select.where, after_position(select.order, select.after)))
    )
    sort = _plain_sort(select.order)
    stages = matching(where, values, at, sort)
    if sort is None:
        stages += _computed_sort(select.order)
    return [*stages, *_window(select, values), _RECORD_ALONE]


def count_pipeline(tally: CountStatement, values: Sequence[Any], at: Target) -> Pipeline:
    return [*matching(tally.where, values, at), *limited(tally.limit, values), {"$count": TOTAL}]


def page_pipeline(select: Select, tally: CountStatement, values: Sequence[Any], at: Target) -> Pipeline:
    """The records, then the total unless it is 0. They agree only if it runs on a snapshot."""
    total = {"coll": at.collection, "pipeline": count_pipeline(tally, values, at)}
    return [*select_pipeline(select, values, at), {"$unionWith": total}]


def single_pass_page(select: Select, tally: CountStatement, values: Sequence[Any], at: Target) -> Pipeline:
    """The same for a server with no snapshots: each match is read once, for the page and for the total."""
    assert select.where == tally.where
    assert select.after is None
    rows = [*_computed_sort(select.order), *_window(select, values), _RECORD_ALONE]
    return [
        *matching(select.where, values, at),
        {"$facet": {"rows": rows, "total": [*limited(tally.limit, values), {"$count": TOTAL}]}},
        {"$project": {"all": {"$concatArrays": ["$rows", "$total"]}}},
        {"$unwind": "$all"},
        {"$replaceWith": "$all"},
    ]


def limited(slot: Slot | None, values: Sequence[Any]) -> Pipeline:
    if slot is None:
        return []
    return [{"$limit": min(values[slot], _MOST_ROWS)} if values[slot] else {"$match": {"$expr": False}}]


def _window(select: Select, values: Sequence[Any]) -> Pipeline:
    offset = 0 if select.offset is None else min(values[select.offset], _MOST_ROWS)
    return [*([{"$skip": offset}] if offset else []), *limited(select.limit, values)]


def _plain_sort(order: Sequence[Order]) -> Document | None:
    """The server's own order of lists is another: it counts null elements, and puts `[]` before null."""
    sort = {}
    for term in order:
        if term.field.many or not (name := path(term.field.steps)):
            return None
        sort[name] = -1 if term.descending else 1
    return sort if len(sort) <= _MOST_SORT_KEYS else None


def _computed_sort(order: Sequence[Order]) -> Pipeline:
    return sorted_by([(_rank(term), term.descending) for term in order], [RECORD])


def _rank(term: Order) -> Term:
    if term.field.many:
        return {"$max" if term.descending else "$min": elements(term.field.steps, ROOT)}
    return place(term.field.steps, ROOT)


def _join(condition: Condition, values: Sequence[Any], at: Target) -> Pipeline:
    own = [{"$eq": ["$tenantId", "$$tenant"]}, {"$eq": ["$aggregateId", "$$id"]}]
    snapshot = [{"$match": {"$expr": {"$and": own}}}, {"$match": filter_of(condition, values)}]
    lookup = {
        "from": at.snapshots,
        "let": {"tenant": "$tenantId", "id": "$aggregateId"},
        "pipeline": [*snapshot, {"$project": {"_id": 1}}],
        "as": "snapshot",
    }
    return [{"$lookup": lookup}, {"$match": {"snapshot": {"$ne": []}}}]


def sorted_by(terms: Iterable[tuple[Term, bool]], kept: Iterable[str]) -> Pipeline:
    """Each term says whether it descends. Neighbours that go one way share one of the server's 32 keys."""
    ranks, directions = {}, {}
    for number, (descending, run) in enumerate(groupby(terms, itemgetter(1))):
        ranks[f"rank{number}"] = {f"t{index}": or_null(term) for index, (term, _) in enumerate(run)}
        directions[f"rank{number}"] = -1 if descending else 1
    return [{"$replaceWith": {name: f"${name}" for name in kept} | ranks}, {"$sort": directions}]
