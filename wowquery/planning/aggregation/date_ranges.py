"""Reads the range that a query's filter puts on a date group's field, and widens it for the `previous`
window.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from wowquery.ir import conditions as c
from wowquery.ir.conditions import Compare, Condition, Slot, Step, Value
from wowquery.ir.statements import Grouping
from wowquery.planning.aggregation.periods import ALL_TIME, LONGEST_SPAN, Periods, Span
from wowquery.planning.aggregation.plan import DateGroup
from wowquery.planning.context import PlanContext
from wowquery.planning.operators import all_of, conjuncts

LOWER, UPPER = ("gt", "gte", "eq"), ("lt", "lte", "eq")


def known_span(date: DateGroup, grouping: Grouping, values: Sequence[Any]) -> Span | None:
    """Returns a span that holds all of a date group's values and is short enough to number, or `None` if the
    store must be asked for one.
    """
    periods, value = date.periods, date.key.value
    if periods.regular:
        return ALL_TIME
    where = grouping.unnest[-1].where if _is_of_element(value, grouping) else grouping.where
    lower, upper = _bounds(where, value, LOWER), _bounds(where, value, UPPER)
    if not lower or not upper:
        return None
    first = periods.time_of(max(values[bound.slot] for bound in lower))
    last = periods.time_of(min(values[bound.slot] for bound in upper))
    inside = periods.extent[0] <= first <= last < periods.extent[1]
    return periods.padded(first, last) if inside and last - first <= LONGEST_SPAN else None


def widened(grouping: Grouping, date: DateGroup, lookback: int, context: PlanContext) -> Grouping:
    """Returns the grouping with the query's own lower bounds on the date field moved back by `lookback`
    periods.

    The scope's bounds stay, so the caller sees no more than it may.
    """
    value, periods = date.key.value, date.periods
    of_element = _is_of_element(value, grouping)
    own_where = grouping.unnest[-1].where if of_element else context.own_filter
    if _has_other_conditions(grouping, value, own_where, context.own_filter):
        message = (
            f"previous widens the range on the field of {date.alias}, and cannot do so for other conditions "
            "on it: keep only comparisons, between and relative times, in the top `and`"
        )
        context.add_violation("filter", "unsupported-capability", message)
    if not (lower := _bounds(own_where, value, LOWER)):
        return grouping
    moved = [Compare(value.field, "gte", context.per_call(partial(_bind_earlier, periods, lower, lookback)))]
    moved += [replace(bound, comparison="lte") for bound in lower if bound.comparison == "eq"]
    # Each bound has a slot of its own, so none of the scope's equals one of these.
    where = all_of(
        [
            *(part for part in conjuncts(own_where if of_element else grouping.where) if part not in lower),
            *moved,
        ]
    )
    if of_element:
        return replace(grouping, unnest=(*grouping.unnest[:-1], replace(grouping.unnest[-1], where=where)))
    return replace(grouping, where=where)


def _bind_earlier(
    periods: Periods, lower: Sequence[Compare], lookback: int, _: object, context: PlanContext
) -> Slot:
    """Binds the key that is `lookback` periods before the greatest of some lower bounds."""
    first = min(periods.time_of(max(context.values[bound.slot] for bound in lower)), periods.extent[1])
    return context.slot(periods.key_of(periods.earlier(first, lookback)))


def _is_of_element(value: Value, grouping: Grouping) -> bool:
    return bool(grouping.unnest) and not value.root


def _bounds(where: Condition, value: Value, comparisons: Sequence[str]) -> list[Compare]:
    """Returns the comparisons of these kinds that the top `and` makes on a field."""
    return [
        part
        for part in conjuncts(where)
        if isinstance(part, Compare) and part.field == value.field and part.comparison in comparisons
    ]


def _has_other_conditions(
    grouping: Grouping, value: Value, own_where: Condition, own_filter: Condition
) -> bool:
    """Returns whether the query tests the field in any way but the plain bounds that can be moved."""
    tested = list(_tested_fields(own_filter, ()))
    base: tuple[Step, ...] = ()
    for unnest in grouping.unnest:
        base += unnest.field.steps
        tested += _tested_fields(unnest.where, base)
    steps = (() if value.root else base) + value.field.steps
    return tested.count(steps) > len(_bounds(own_where, value, LOWER + UPPER))


def _tested_fields(node: Condition | c.Expression, base: tuple[Step, ...]) -> Iterator[tuple[Step, ...]]:
    """Yields the steps from the record to each field that a condition tests."""
    match node:
        case c.AllOf(parts) | c.AnyOf(parts):
            for part in parts:
                yield from _tested_fields(part, base)
        case c.Not(inner):
            yield from _tested_fields(inner, base)
        case c.Computed(expression):
            yield from _tested_fields(expression, base)
        case c.Arithmetic(_, left, right):
            yield from (*_tested_fields(left, base), *_tested_fields(right, base))
        case c.AnyElement(field, inner):
            yield from _tested_fields(inner, base + field.steps)
        case c.AnyTarget(link, inner):
            yield from _tested_fields(inner, (*base, link))
        case Compare(field) | c.In(field) | c.IsNull(field) | c.Exists(field) | Value(field):
            yield base + field.steps
