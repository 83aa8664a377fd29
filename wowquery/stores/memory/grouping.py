"""What a grouping means."""

import math
from bisect import bisect_right
from collections.abc import AsyncIterable, Callable, Iterable, Sequence
from itertools import product
from operator import itemgetter
from typing import Any, TypeAlias, assert_never

from wowquery.ir.conditions import Slot, Value
from wowquery.ir.statements import Calendar, Floor, Grouping, GroupKey, Period, Terms, Unnest
from wowquery.stores.memory.fields import Evaluator, Run, evaluator, finite, reader
from wowquery.stores.memory.matching import matcher
from wowquery.stores.memory.measures import figure, sampler
from wowquery.stores.memory.ordering import sort
from wowquery.stores.values import StoredRow

Keys: TypeAlias = Callable[[Any, Run], Iterable[Any]]
"""The keys of the groups that a row counts under."""


async def group(
    batches: AsyncIterable[list[StoredRow]], grouping: Grouping, run: Run
) -> list[tuple[Any, ...]]:
    groups = await _samples(batches, grouping, run)
    rows = [
        (
            *key,
            *(figure(measure, each, run) for measure, each in zip(grouping.measures, samples, strict=True)),
        )
        for key, samples in groups.items()
    ]
    rows = await sort(rows, [(itemgetter(term.column), term.descending) for term in grouping.order])
    return rows if grouping.limit is None else rows[: run.values[grouping.limit]]


async def _samples(
    batches: AsyncIterable[list[StoredRow]], grouping: Grouping, run: Run
) -> dict[tuple[Any, ...], list[list[Any]]]:
    """For each group, what each measure is taken over."""
    elements = _unnester(grouping.unnest)
    keys, samplers = list(map(_keys, grouping.keys)), list(map(sampler, grouping.measures))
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


def _unnester(levels: Sequence[Unnest]) -> Callable[[Any, Run], list[Any]]:
    compiled = [(reader(level.field.steps), matcher(level.where)) for level in levels]

    def elements(keys: Any, run: Run) -> list[Any]:
        found = [keys]
        for read, matches in compiled:
            found = [element for outer in found for element in read(outer) or () if matches(element, run)]
        return found

    return elements


def _keys(key: GroupKey) -> Keys:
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


def _terms(evaluate: Evaluator, many: bool, missing: Slot | None) -> Keys:
    def terms(keys: Any, run: Run) -> Iterable[Any]:
        value, null = evaluate(keys, run), None if missing is None else run.values[missing]
        if many and value:
            return {null if element is None else element for element in value}
        return [null if many or value is None else value]

    return terms


def _bucket(evaluate: Evaluator, number: Callable[[Any, Any], int | None], slot: Slot) -> Keys:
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
