"""What a grouping means."""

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
    key_getter,
    matcher,
)
from wowquery.stores.evaluation.ordering import sort
from wowquery.stores.values import StoredRow

_GroupKeys: TypeAlias = Callable[[Any, EvaluationContext], Iterable[Any]]
"""The keys of the groups that a row counts under."""


async def group_rows(
    batches: AsyncIterable[list[StoredRow]], grouping: Grouping, run: EvaluationContext
) -> list[tuple[Any, ...]]:
    groups = await _samples(batches, grouping, run)
    rows = [
        (
            *key,
            *(_measure(measure, each, run) for measure, each in zip(grouping.measures, samples, strict=True)),
        )
        for key, samples in groups.items()
    ]
    rows = await sort(rows, [(itemgetter(term.column), term.descending) for term in grouping.order])
    return rows if grouping.limit is None else rows[: run.values[grouping.limit]]


async def _samples(
    batches: AsyncIterable[list[StoredRow]], grouping: Grouping, run: EvaluationContext
) -> dict[tuple[Any, ...], list[list[Any]]]:
    """For each group, what each measure is taken over."""
    elements = _unnester(grouping.unnest)
    keys, samplers = list(map(_keys, grouping.keys)), list(map(_sampler, grouping.measures))
    groups: dict[tuple[Any, ...], list[list[Any]]] = {} if keys else {(): [[] for _ in samplers]}
    async for batch in batches:
        for row in batch:
            run.root = row.keys
            for element in elements(row.keys, run):
                for key in product(*[of(element, run) for of in keys]):
                    if (samples := groups.get(key)) is None:
                        samples = groups[key] = [[] for _ in samplers]
                    for sample, kept in zip(samplers, samples, strict=True):
                        if (value := sample(element, run)) is not None:
                            kept.append(value)
    return groups


def _unnester(levels: Sequence[Unnest]) -> Callable[[Any, EvaluationContext], list[Any]]:
    compiled = [(key_getter(level.field.steps), matcher(level.where)) for level in levels]

    def elements(keys: Any, run: EvaluationContext) -> list[Any]:
        found = [keys]
        for read, matches in compiled:
            found = [element for outer in found for element in read(outer) or () if matches(element, run)]
        return found

    return elements


def _keys(key: GroupKey) -> _GroupKeys:
    evaluate = evaluator(key.value)
    match key:
        case Terms(value, missing):
            many = isinstance(value, Value) and value.field.many
            return _terms(evaluate, many, missing)
        case Floor(_, slot):
            return _bucket(evaluate, _floor, slot)
        case Period(_, slot):
            return _bucket(evaluate, _period, slot)
        case _:
            assert_never(key)


def _terms(evaluate: Evaluator, many: bool, missing: Slot | None) -> _GroupKeys:
    def terms(keys: Any, run: EvaluationContext) -> Iterable[Any]:
        value, null = evaluate(keys, run), None if missing is None else run.values[missing]
        if many and value:
            return {null if element is None else element for element in value}
        return [null if many or value is None else value]

    return terms


def _bucket(evaluate: Evaluator, number: Callable[[Any, Any], int | None], slot: Slot) -> _GroupKeys:
    return lambda keys, run: [None if (x := evaluate(keys, run)) is None else number(x, run.values[slot])]


def _floor(value: Any, interval: Any) -> int | None:
    if isinstance(interval, float):
        quotient = finite(value / interval)
        return None if quotient is None else math.floor(quotient)
    (numerator, denominator), (over, under) = value.as_integer_ratio(), interval.as_integer_ratio()
    return int(numerator * under // (denominator * over))


def _period(value: Any, calendar: Calendar) -> int:
    whole: int = math.floor(value)
    run = bisect_right(calendar.starts, whole) - 1
    if run < 0 or whole >= calendar.end:
        return -1
    period = calendar.firsts[run] + (whole - calendar.starts[run]) // calendar.widths[run]
    return period % calendar.cycle if calendar.cycle else period


def _sampler(measure: Measure) -> Evaluator:
    """What a row adds to the measure's sample, or `None`."""
    if measure.value is None:
        evaluate: Evaluator = _one
    elif measure.order is not None:
        evaluate = _in_order(evaluator(measure.order), evaluator(measure.value))
    elif measure.function == "variance":
        evaluate = float_evaluator(measure.value)
    else:
        evaluate = evaluator(measure.value)
    if measure.where == ALWAYS:
        return evaluate
    matches = matcher(measure.where)
    return lambda keys, run: evaluate(keys, run) if matches(keys, run) else None


def _one(keys: Any, run: EvaluationContext) -> int:
    return 1


def _in_order(order: Evaluator, evaluate: Evaluator) -> Evaluator:
    def sample(keys: Any, run: EvaluationContext) -> tuple[Any, ...] | None:
        rank, value = order(keys, run), evaluate(keys, run)
        if rank is None or value is None:
            return None
        return rank, *[run.root[name] for name in run.schema.key], value

    return sample


def _measure(measure: Measure, sample: Sequence[Any], run: EvaluationContext) -> Any:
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
            share = Fraction(0 if measure.slot is None else run.values[measure.slot]) / 100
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
