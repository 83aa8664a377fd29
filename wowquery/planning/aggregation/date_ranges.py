"""The range that a grouping's conditions put on a date group's field, and how `previous` widens it."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from wowquery.ir import conditions as c
from wowquery.ir.conditions import Compare, Condition, Step, Value
from wowquery.ir.statements import Grouping
from wowquery.planning.aggregation.periods import ALL_TIME, LONGEST_SPAN, Span
from wowquery.planning.aggregation.plan import DateGroup
from wowquery.planning.context import PlanContext
from wowquery.planning.operators import all_of, conjuncts

LOWER, UPPER = ("gt", "gte", "eq"), ("lt", "lte", "eq")


def known_span(date: DateGroup, grouping: Grouping, values: Sequence[Any]) -> Span | None:
    """One that holds every value and is short enough to number, if the store need not be asked for it."""
    periods, value = date.periods, date.key.value
    if periods.regular:
        return ALL_TIME
    where = grouping.unnest[-1].where if _of_element(value, grouping) else grouping.where
    lower, upper = _bounds(where, value, LOWER), _bounds(where, value, UPPER)
    if not lower or not upper:
        return None
    first = periods.time_of(max(values[bound.slot] for bound in lower))
    last = periods.time_of(min(values[bound.slot] for bound in upper))
    inside = periods.extent[0] <= first <= last < periods.extent[1]
    return periods.padded(first, last) if inside and last - first <= LONGEST_SPAN else None


def widened(grouping: Grouping, date: DateGroup, reach: int, lowering: PlanContext) -> Grouping:
    """With the query's own lower bounds on the field moved back. Those of the scope stay."""
    value, periods = date.key.value, date.periods
    of_element = _of_element(value, grouping)
    own = grouping.unnest[-1].where if of_element else lowering.own_filter
    if _has_other_conditions(grouping, value, own, lowering.own_filter):
        message = (
            f"previous widens the range on the field of {date.alias}, and cannot do so for other conditions "
            "on it: keep only comparisons, between and relative times, in the top `and`"
        )
        lowering.refuse("filter", "unsupported-capability", message)
    if not (lower := _bounds(own, value, LOWER)):
        return grouping
    first = min(periods.time_of(max(lowering.values[bound.slot] for bound in lower)), periods.extent[1])
    moved = [Compare(value.field, "gte", lowering.slot(periods.key_of(periods.earlier(first, reach))))]
    moved += [replace(bound, comparison="lte") for bound in lower if bound.comparison == "eq"]
    # Each bound has a slot of its own, so none of the scope's equals one of these.
    where = all_of(
        [*(part for part in conjuncts(own if of_element else grouping.where) if part not in lower), *moved]
    )
    if of_element:
        return replace(grouping, unnest=(*grouping.unnest[:-1], replace(grouping.unnest[-1], where=where)))
    return replace(grouping, where=where)


def _of_element(value: Value, grouping: Grouping) -> bool:
    return bool(grouping.unnest) and not value.root


def _bounds(where: Condition, value: Value, comparisons: Sequence[str]) -> list[Compare]:
    return [
        part
        for part in conjuncts(where)
        if isinstance(part, Compare) and part.field == value.field and part.comparison in comparisons
    ]


def _has_other_conditions(grouping: Grouping, value: Value, own: Condition, asked: Condition) -> bool:
    tested = list(_tested(asked, ()))
    level: tuple[Step, ...] = ()
    for unnest in grouping.unnest:
        level += unnest.field.steps
        tested += _tested(unnest.where, level)
    steps = (() if value.root else level) + value.field.steps
    return tested.count(steps) > len(_bounds(own, value, LOWER + UPPER))


def _tested(node: Condition | c.Expression, level: tuple[Step, ...]) -> Iterator[tuple[Step, ...]]:
    """The steps from the record to each field in a condition."""
    match node:
        case c.AllOf(parts) | c.AnyOf(parts):
            for part in parts:
                yield from _tested(part, level)
        case c.Not(inner):
            yield from _tested(inner, level)
        case c.Computed(expression):
            yield from _tested(expression, level)
        case c.Arithmetic(_, left, right):
            yield from (*_tested(left, level), *_tested(right, level))
        case c.AnyElement(field, inner):
            yield from _tested(inner, level + field.steps)
        case Compare(field) | c.In(field) | c.IsNull(field) | c.Exists(field) | Value(field):
            yield level + field.steps
