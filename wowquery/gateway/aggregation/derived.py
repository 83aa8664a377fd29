"""What the core computes from a store's groups: derived metrics, and the groups' order.

A derived metric is arithmetic on one group's metrics, or a window over many groups.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from math import isfinite
from operator import itemgetter
from typing import Any, SupportsFloat, assert_never

from wowquery.ir.arithmetic import calculate
from wowquery.language.aggregation import (
    Derivation,
    DerivedBinary,
    MetricRef,
    PreviousWindow,
    RankWindow,
    RunningWindow,
    TotalWindow,
)
from wowquery.language.expressions import ArithmeticOperator, ConstantValue
from wowquery.language.nodes import Number, Sort
from wowquery.model.codec.exact import EXACT, as_written
from wowquery.planning.aggregation.plan import AggregationPlan, GroupRow

_FLOAT_OPERATORS: Mapping[ArithmeticOperator, Callable[[float, float], float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}


def add_derived_metrics(plan: AggregationPlan, rows: list[GroupRow], widened: list[GroupRow] | None) -> None:
    """Add the derived metrics to the rows. `previous` looks among the `widened` rows, if there are any."""
    earlier = rows if widened is None else widened
    for metric in plan.derived:
        for each in (rows,) if widened is None else (widened, rows):
            for row, value in zip(each, _column(metric.expression, plan, each, earlier), strict=True):
                row[metric.alias] = value


def sort_groups(rows: Sequence[GroupRow], sort: Sequence[Sort]) -> list[GroupRow]:
    """Sort rows by their aliases. Nulls come first ascending and last descending."""
    result = list(rows)
    for term in reversed(sort):
        nulls = [row for row in result if row[term.field] is None]
        rest = [row for row in result if row[term.field] is not None]
        rest.sort(key=itemgetter(term.field), reverse=term.direction == "desc")
        result = rest + nulls if term.direction == "desc" else nulls + rest
    return result


def _column(
    node: Derivation, plan: AggregationPlan, rows: list[GroupRow], earlier: list[GroupRow]
) -> list[Any]:
    """Evaluate an expression for each of the rows."""
    match node:
        case MetricRef(metric):
            return [row[metric] for row in rows]
        case ConstantValue(value):
            return [as_written(value)] * len(rows)
        case DerivedBinary(operator, left, right):
            sides = zip(_column(left, plan, rows, earlier), _column(right, plan, rows, earlier), strict=True)
            return [_compute(operator, *pair) for pair in sides]
        case PreviousWindow():
            return _previous(node, plan, rows, earlier)
        case TotalWindow():
            return _partitioned(rows, rows, node.within, lambda part: _total(node, part))
        case RankWindow():
            return _partitioned(rows, rows, node.within, lambda part: _rank(node, part))
        case RunningWindow():
            along = sort_groups(rows, [node.order, *map(Sort, plan.groups)])
            return _partitioned(rows, along, node.within, lambda part: list(_running(node, part)))
        case _:
            assert_never(node)


def _partitioned(
    rows: list[GroupRow],
    in_order: list[GroupRow],
    within: Sequence[str],
    window: Callable[[list[GroupRow]], list[Any]],
) -> list[Any]:
    """Apply a window to each set of rows that agree on `within`. Its values come in the order of `rows`."""
    partitions: defaultdict[tuple[Any, ...], list[GroupRow]] = defaultdict(list)
    aliases = set(within)
    for row in in_order:
        partitions[tuple(row[alias] for alias in aliases)].append(row)
    values = {
        id(row): value for part in partitions.values() for row, value in zip(part, window(part), strict=True)
    }
    return [values[id(row)] for row in rows]


def _total(node: TotalWindow, rows: list[GroupRow]) -> list[Any]:
    values = [value for row in rows if (value := row[node.metric]) is not None]
    return [_as_type_of(reduce(EXACT.add, map(Decimal, values)), values[0]) if values else None] * len(rows)


def _rank(node: RankWindow, rows: list[GroupRow]) -> list[int | None]:
    values = sorted({row[node.metric] for row in rows} - {None}, reverse=node.direction == "desc")
    ranks = {value: rank for rank, value in enumerate(values, 1)}
    return [ranks.get(row[node.metric]) for row in rows]


def _running(node: RunningWindow, rows: list[GroupRow]) -> Iterator[Any]:
    # Floats too are summed exactly, so that one which leaves the frame leaves no error behind.
    values = [row[node.metric] for row in rows]
    total, count, sample = Decimal(0), 0, None
    for index, value in enumerate(values):
        if value is not None:
            total, count, sample = EXACT.add(total, Decimal(value)), count + 1, value
        if node.frame and index >= node.frame and (leaving := values[index - node.frame]) is not None:
            total, count = EXACT.subtract(total, Decimal(leaving)), count - 1
        if not count:
            yield None
        else:
            yield _as_type_of(total, sample) if node.function == "sum" else as_float(Fraction(total) / count)


def _previous(
    node: PreviousWindow, plan: AggregationPlan, rows: list[GroupRow], earlier: list[GroupRow]
) -> list[Any]:
    """Return each row's metric as it was some periods before, in the same other groups."""
    periods = next(date.periods for date in plan.dates if date.alias == node.along)
    others = [alias for alias in plan.groups if alias != node.along]
    values = {(row[node.along], *map(row.get, others)): row[node.metric] for row in earlier}
    before = {
        period: periods.before(period, node.shift) for period in {row[node.along] for row in rows} - {None}
    }
    return [
        None if (period := row[node.along]) is None else values.get((before[period], *map(row.get, others)))
        for row in rows
    ]


def _compute(name: ArithmeticOperator, left: Number | None, right: Number | None) -> Number | None:
    """Apply an operator: exactly, as a `Decimal`, unless it divides or a side is a float."""
    if name != "divide" and isinstance(left, int | Decimal) and isinstance(right, int | Decimal):
        return calculate(name, left, right)
    first, second = as_float(left), as_float(right)
    if first is None or second is None or (name == "divide" and second == 0):
        return None
    return as_float(_FLOAT_OPERATORS[name](first, second))


def as_float(number: SupportsFloat | None) -> float | None:
    """Convert a number to a float, or to `None` unless that is finite."""
    try:
        return None if number is None or not isfinite(value := float(number)) else value
    except OverflowError:
        return None


def _as_type_of(total: Decimal, sample: Any) -> Number | None:
    """Return an exact sum as it is, or as a float if floats such as `sample` were summed."""
    return as_float(total) if isinstance(sample, float) else total
