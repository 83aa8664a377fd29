"""Compiles selects, counts and pages. Groupings use its stages that match, sort and limit too."""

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
from wowquery_mongo.compiler.terms import (
    ROOT,
    Term,
    TermContext,
    dotted_path,
    elements_term,
    field_term,
    or_null,
)
from wowquery_mongo.documents import POSITION, RECORD, Document, Pipeline

TOTAL = "total"
"""The field of an answer that holds a count."""

_MAX_SORT_KEYS = 32
# The server adds a skip to a limit, in 64 bits.
_MAX_ROWS = 2**61
_PROJECT_RECORD = {"$project": {"_id": 0, RECORD: 1}}


class PipelineTarget(NamedTuple):
    """The collection that a pipeline runs on, and that of the snapshots that say who may see its records.

    For a query of snapshots they are the same.
    """

    collection: str
    snapshots: str
    up_to: int | None = None
    """For event records: the last log position to show, which is the snapshots' checkpoint."""


def match_stages(
    where: Condition, values: Sequence[Any], target: PipelineTarget, sort: Document | None = None
) -> Pipeline:
    """The stages that keep the records which meet a condition, in the order of `sort` if it is given.

    The sort goes before any join to snapshots, so that a page joins no more records than it needs.
    """
    parts = list(conjuncts(where))
    joined = [part.condition for part in parts if isinstance(part, SnapshotMatches)]
    own = [part for part in parts if not isinstance(part, SnapshotMatches)]
    safe, refusable = AllOf(tuple(filterfalse(may_be_refused, own))), list(filter(may_be_refused, own))
    wanted = filter_of(safe, values)
    if target.collection == target.snapshots and "deleted" not in wanted:
        # `deleted` is an index's second field. Given both its values, the server can merge them in order.
        wanted = {**wanted, "deleted": {"$in": [False, True]}}
    if target.up_to is not None:
        wanted = {**wanted, POSITION: {"$lte": target.up_to}}
    stages: Pipeline = [{"$match": wanted}]
    if sort:
        stages.append({"$sort": sort})
    if joined:
        stages += _join(AllOf(tuple(joined)), values, target)
    if refusable:
        # These conditions can fail the query, so they must see only records that pass all the others. The
        # server merges and reorders stages, so this stage tests the others again first.
        tests = [{"$ne": ["$snapshot", []]}] if joined else []
        tests += [predicate(part, TermContext(values)) for part in (safe, *refusable)]
        branches = [{"case": {"$not": [test]}, "then": False} for test in tests]
        stages.append({"$match": {"$expr": {"$switch": {"branches": branches, "default": True}}}})
    return stages


def select_pipeline(select: Select, values: Sequence[Any], target: PipelineTarget) -> Pipeline:
    """A pipeline that gives a document with `RECORD` for each selected record, in order."""
    where = (
        select.where
        if select.after is None
        else AllOf((select.where, after_position(select.order, select.after)))
    )
    sort = _field_sort(select.order)
    stages = match_stages(where, values, target, sort)
    if sort is None:
        stages += _computed_sort(select.order)
    return [*stages, *_skip_and_limit(select, values), _PROJECT_RECORD]


def count_pipeline(count: CountStatement, values: Sequence[Any], target: PipelineTarget) -> Pipeline:
    """A pipeline that gives one document with `TOTAL`, or none if nothing matches."""
    return [*match_stages(count.where, values, target), *limit_stages(count.limit, values), {"$count": TOTAL}]


def page_pipeline(
    select: Select, count: CountStatement, values: Sequence[Any], target: PipelineTarget
) -> Pipeline:
    """A pipeline that gives the records, then the total unless it is 0. Only a snapshot makes them agree."""
    total = {"coll": target.collection, "pipeline": count_pipeline(count, values, target)}
    return [*select_pipeline(select, values, target), {"$unionWith": total}]


def single_pass_page(
    select: Select, count: CountStatement, values: Sequence[Any], target: PipelineTarget
) -> Pipeline:
    """`page_pipeline` for a server with no snapshot reads: each match is read once, for page and total."""
    assert select.where == count.where
    assert select.after is None
    rows = [*_computed_sort(select.order), *_skip_and_limit(select, values), _PROJECT_RECORD]
    return [
        *match_stages(select.where, values, target),
        {"$facet": {"rows": rows, "total": [*limit_stages(count.limit, values), {"$count": TOTAL}]}},
        {"$project": {"all": {"$concatArrays": ["$rows", "$total"]}}},
        {"$unwind": "$all"},
        {"$replaceWith": "$all"},
    ]


def limit_stages(slot: Slot | None, values: Sequence[Any]) -> Pipeline:
    """The stages for the limit in a slot, if there is one. The server refuses `$limit: 0`."""
    if slot is None:
        return []
    return [{"$limit": min(values[slot], _MAX_ROWS)} if values[slot] else {"$match": {"$expr": False}}]


def _skip_and_limit(select: Select, values: Sequence[Any]) -> Pipeline:
    offset = 0 if select.offset is None else min(values[select.offset], _MAX_ROWS)
    return [*([{"$skip": offset}] if offset else []), *limit_stages(select.limit, values)]


def _field_sort(order: Sequence[Order]) -> Document | None:
    """An order as a plain `$sort`, which an index can serve, or `None` if it has to be computed.

    A list's has to be: the server's own order counts null elements, and puts `[]` before null.
    """
    sort = {}
    for term in order:
        if term.field.many or not (name := dotted_path(term.field.steps)):
            return None
        sort[name] = -1 if term.descending else 1
    return sort if len(sort) <= _MAX_SORT_KEYS else None


def _computed_sort(order: Sequence[Order]) -> Pipeline:
    return sort_stages([(_sort_term(term), term.descending) for term in order], [RECORD])


def _sort_term(term: Order) -> Term:
    if term.field.many:
        return {"$max" if term.descending else "$min": elements_term(term.field.steps, ROOT)}
    return field_term(term.field.steps, ROOT)


def _join(condition: Condition, values: Sequence[Any], target: PipelineTarget) -> Pipeline:
    """The stages that keep the event records whose aggregate's snapshot meets a condition."""
    same_aggregate = [{"$eq": ["$tenantId", "$$tenant"]}, {"$eq": ["$aggregateId", "$$id"]}]
    snapshot = [{"$match": {"$expr": {"$and": same_aggregate}}}, {"$match": filter_of(condition, values)}]
    lookup = {
        "from": target.snapshots,
        "let": {"tenant": "$tenantId", "id": "$aggregateId"},
        "pipeline": [*snapshot, {"$project": {"_id": 1}}],
        "as": "snapshot",
    }
    return [{"$lookup": lookup}, {"$match": {"snapshot": {"$ne": []}}}]


def sort_stages(terms: Iterable[tuple[Term, bool]], kept_fields: Iterable[str]) -> Pipeline:
    """The stages that sort by computed terms, each with whether it descends, keeping only `kept_fields`.

    Neighbouring terms of one direction share one of the server's 32 sort keys.
    """
    ranks, directions = {}, {}
    for number, (descending, run) in enumerate(groupby(terms, itemgetter(1))):
        ranks[f"rank{number}"] = {f"t{index}": or_null(term) for index, (term, _) in enumerate(run)}
        directions[f"rank{number}"] = -1 if descending else 1
    return [{"$replaceWith": {name: f"${name}" for name in kept_fields} | ranks}, {"$sort": directions}]
