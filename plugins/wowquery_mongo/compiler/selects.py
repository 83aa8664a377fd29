"""Compiles selects, counts and pages. Groupings use its stages that sort and limit too."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from wowquery.spi.plan import (
    AllOf,
    CountStatement,
    Order,
    Select,
    Slot,
    after_position,
    joins_of,
)
from wowquery.stores.shared.templates import holds, operand
from wowquery_mongo.compiler.matches import PipelineTarget, match_stages
from wowquery_mongo.compiler.terms import (
    ROOT,
    Term,
    dotted_path,
    elements_term,
    field_term,
    or_null,
)
from wowquery_mongo.documents import RECORD, Document, Pipeline

TOTAL = "total"
"""The field of an answer that holds a count."""
KEYS = "keys"
"""The field of an answer that holds the values of a select's `returns`."""

_MAX_SORT_KEYS = 32
# The server adds a skip to a limit, in 64 bits.
_MAX_ROWS = 2**61
_PROJECT_RECORD = {"$project": {"_id": 0, RECORD: 1}}
_PROJECT_KEYS = {"$project": {"_id": 0, RECORD: 1, KEYS: 1}}


def select_pipeline(select: Select, values: Sequence[Any], target: PipelineTarget) -> Pipeline:
    """A pipeline that gives a document with `RECORD` for each selected record, in order."""
    where = (
        select.where
        if select.after is None
        else AllOf((select.where, after_position(select.order, select.after)))
    )
    sort = _field_sort(select.order)
    sorts_first = not select.joined or is_sorted_before_joins(select)
    stages = match_stages(where, values, target, sort if sorts_first else None, select.order)
    if select.returns:
        stages.append({"$set": {KEYS: [field_term(field.steps, ROOT) for field in select.returns]}})
    if sort is None:
        stages += _computed_sort(select.order)
    elif not sorts_first:
        stages.append({"$sort": sort})
    return [*stages, *_skip_and_limit(select, values), _PROJECT_KEYS if select.returns else _PROJECT_RECORD]


def is_sorted_before_joins(select: Select) -> bool:
    """Whether a select's records are already in its order when they are joined to others."""
    return _field_sort(select.order) is not None and not joins_of(*select.order)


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
        *match_stages(select.where, values, target, reads=select.order),
        {"$facet": {"rows": rows, "total": [*limit_stages(count.limit, values), {"$count": TOTAL}]}},
        {"$project": {"all": {"$concatArrays": ["$rows", "$total"]}}},
        {"$unwind": "$all"},
        {"$replaceWith": "$all"},
    ]


def limit_stages(slot: Slot | None, values: Sequence[Any]) -> Pipeline:
    """The stages for the limit in a slot, if there is one. The server refuses `$limit: 0`."""
    if slot is None:
        return []
    if not holds(values, slot, bool):
        return [{"$match": {"$expr": False}}]
    return [{"$limit": operand(values, slot, _row_count)}]


def _skip_and_limit(select: Select, values: Sequence[Any]) -> Pipeline:
    limit = limit_stages(select.limit, values)
    if select.offset is None or not holds(values, select.offset, bool):
        return limit
    return [{"$skip": operand(values, select.offset, _row_count)}, *limit]


def _row_count(rows: int) -> int:
    return min(rows, _MAX_ROWS)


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
    return sort_stages([(_sort_term(term), term.descending) for term in order], [RECORD, KEYS])


def _sort_term(term: Order) -> Term:
    if term.field.many:
        return {"$max" if term.descending else "$min": elements_term(term.field.steps, ROOT)}
    return field_term(term.field.steps, ROOT)


def sort_stages(terms: Iterable[tuple[Term, bool]], kept_fields: Iterable[str]) -> Pipeline:
    """The stages that sort by computed terms, each with whether it descends, keeping only `kept_fields`.

    Neighbouring terms of one direction share one of the server's 32 sort keys.
    """
    ranks, directions = {}, {}
    for number, (descending, run) in enumerate(groupby(terms, itemgetter(1))):
        ranks[f"rank{number}"] = {f"t{index}": or_null(term) for index, (term, _) in enumerate(run)}
        directions[f"rank{number}"] = -1 if descending else 1
    return [{"$replaceWith": {name: f"${name}" for name in kept_fields} | ranks}, {"$sort": directions}]
