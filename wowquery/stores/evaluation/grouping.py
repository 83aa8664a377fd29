"""Runs a `Grouping` in Python: puts rows into groups by their keys, and computes each group's measures."""

import decimal
import math
import statistics
from bisect import bisect_right
from collections.abc import AsyncIterable, Callable, Iterable, Sequence
from fractions import Fraction
from itertools import product
from operator import itemgetter
from typing import Any, TypeAlias, assert_never

from wowquery.ir.conditions import ALWAYS, Slot, Value
from wowquery.ir.statements import Calendar, Floor, Grouping, GroupKey, Measure, Period, Terms, Unnest
from wowquery.model.codec.exact import EXACT
from wowquery.stores.evaluation.conditions import (
    EvaluationContext,
    Evaluator,
    evaluator,
    finite,
    float_evaluator,
    matcher,
)
from wowquery.stores.evaluation.ordering import sort
from wowquery.stores.values import StoredRow

_GroupKeys: TypeAlias = Callable[[Any, EvaluationContext], Iterable[Any]]
"""The keys of the groups that a row counts under."""


async def group_rows(
    batches: AsyncIterable[list[StoredRow]], grouping: Grouping, context: EvaluationContext
) -> list[tuple[Any, ...]]:
    """The grouping's answer over rows that have already matched its `where`: keys, then measures."""
    groups = await _values_by_group(batches, grouping, context)
    rows = [
        (
            *key,
            *(
                _compute_measure(measure, each, context)
                for measure, each in zip(grouping.measures, samples, strict=True)
            ),
        )
        for key, samples in groups.items()
    ]
    rows = await sort(rows, [(itemgetter(term.column), term.descending) for term in grouping.order])
    return rows if grouping.limit is None else rows[: context.values[grouping.limit]]


async def _values_by_group(
    batches: AsyncIterable[list[StoredRow]], grouping: Grouping, context: EvaluationContext
) -> dict[tuple[Any, ...], list[list[Any]]]:
    """For each group, a *sample* for each measure: the values, other than nulls, that it is taken over."""
    elements = _element_getter(grouping.unnest)
    keys, measured = list(map(_group_keys, grouping.keys)), list(map(_measured_value, grouping.measures))
    groups: dict[tuple[Any, ...], list[list[Any]]] = {} if keys else {(): [[] for _ in measured]}
    async for batch in batches:
        for row in batch:
            context.root = row.keys
            for element in elements(row.keys, context):
                for key in product(*[keys_of(element, context) for keys_of in keys]):
                    if (samples := groups.get(key)) is None:
                        samples = groups[key] = [[] for _ in measured]
                    for evaluate, collected in zip(measured, samples, strict=True):
                        if (value := evaluate(element, context)) is not None:
                            collected.append(value)
    return groups


def _element_getter(levels: Sequence[Unnest]) -> Callable[[Any, EvaluationContext], list[Any]]:
    """A function from a record's keys to the list elements that are grouped, or to the record alone."""
    compiled = [(evaluator(Value(level.field)), matcher(level.where)) for level in levels]

    def elements(keys: Any, context: EvaluationContext) -> list[Any]:
        found = [keys]
        for read, matches in compiled:
            found = [
                element
                for outer in found
                for element in read(outer, context) or ()
                if matches(element, context)
            ]
        return found

    return elements


def _group_keys(key: GroupKey) -> _GroupKeys:
    evaluate = evaluator(key.value)
    match key:
        case Terms(value, missing):
            many = isinstance(value, Value) and value.field.many
            return _terms(evaluate, many, missing)
        case Floor(_, slot):
            return _bucket(evaluate, _interval_number, slot)
        case Period(_, slot):
            return _bucket(evaluate, _period_number, slot)
        case _:
            assert_never(key)


def _terms(evaluate: Evaluator, many: bool, missing: Slot | None) -> _GroupKeys:
    def terms(keys: Any, context: EvaluationContext) -> Iterable[Any]:
        value, null = evaluate(keys, context), None if missing is None else context.values[missing]
        if many and value:
            return {null if element is None else element for element in value}
        return [null if many or value is None else value]

    return terms


def _bucket(evaluate: Evaluator, number: Callable[[Any, Any], int | None], slot: Slot) -> _GroupKeys:
    return lambda keys, context: [
        None if (x := evaluate(keys, context)) is None else number(x, context.values[slot])
    ]


def _interval_number(value: Any, interval: Any) -> int | None:
    if isinstance(interval, float):
        quotient = finite(value / interval)
        return None if quotient is None else math.floor(quotient)
    (numerator, denominator), (over, under) = value.as_integer_ratio(), interval.as_integer_ratio()
    return int(numerator * under // (denominator * over))


def _period_number(value: Any, calendar: Calendar) -> int:
    whole: int = math.floor(value)
    run = bisect_right(calendar.starts, whole) - 1
    if run < 0 or whole >= calendar.end:
        return -1
    period = calendar.firsts[run] + (whole - calendar.starts[run]) // calendar.widths[run]
    return period % calendar.cycle if calendar.cycle else period


def _measured_value(measure: Measure) -> Evaluator:
    """A function from a row to the value that it adds to the measure's sample, or to `None`."""
    if measure.value is None:
        evaluate: Evaluator = _one
    elif measure.order is not None:
        evaluate = _value_with_order(evaluator(measure.order), evaluator(measure.value))
    elif measure.function == "variance":
        evaluate = float_evaluator(measure.value)
    else:
        evaluate = evaluator(measure.value)
    if measure.where == ALWAYS:
        return evaluate
    matches = matcher(measure.where)
    return lambda keys, context: evaluate(keys, context) if matches(keys, context) else None


def _one(keys: Any, context: EvaluationContext) -> int:
    return 1


def _value_with_order(order: Evaluator, evaluate: Evaluator) -> Evaluator:
    """For `first` and `last`: tuples that sort by the measure's order, the record's key and the value."""

    def sample(keys: Any, context: EvaluationContext) -> tuple[Any, ...] | None:
        rank, value = order(keys, context), evaluate(keys, context)
        if rank is None or value is None:
            return None
        return rank, *[context.root[name] for name in context.schema.key], value

    return sample


def _compute_measure(measure: Measure, sample: Sequence[Any], context: EvaluationContext) -> Any:
    match measure.function:
        case "count":
            return len(sample)
        case "distinct":
            return len(set(sample))
        case _ if not sample:
            return None
        case "sum" | "variance":
            try:
                return _sum(sample) if measure.function == "sum" else statistics.pvariance(sample)
            except OverflowError:
                return None
        case "min":
            return min(sample)
        case "max":
            return max(sample)
        case "percentile":
            share = Fraction(0 if measure.slot is None else context.values[measure.slot]) / 100
            return sorted(sample)[max(math.ceil(share * len(sample)), 1) - 1]
        case "first":
            return min(sample)[-1]
        case "last":
            return max(sample)[-1]
        case _:
            assert_never(measure.function)


def _sum(sample: Sequence[Any]) -> Any:
    if isinstance(sample[0], float):
        try:
            return math.fsum(sample)
        except OverflowError:
            # The sum itself may be finite though a part of it is not.
            return float(sum(map(Fraction, sample)))
    with decimal.localcontext(EXACT):
        return sum(sample)
