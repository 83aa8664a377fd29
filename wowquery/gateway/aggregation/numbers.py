"""Arithmetic on metrics."""

import operator
from collections.abc import Callable, Mapping
from decimal import Decimal
from math import isfinite
from typing import Any, SupportsFloat

from wowquery.ir.arithmetic import calculate
from wowquery.language.expressions import ArithmeticOperator
from wowquery.language.nodes import Number

OPERATORS: Mapping[ArithmeticOperator, Callable[[float, float], float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}


def as_float(number: SupportsFloat | None) -> float | None:
    """Null unless it is finite."""
    try:
        return None if number is None or not isfinite(value := float(number)) else value
    except OverflowError:
        return None


def computed(name: ArithmeticOperator, left: Number | None, right: Number | None) -> Number | None:
    """Exact, unless it divides or a side is a float. An exact integer is a `Decimal` too."""
    if name != "divide" and isinstance(left, int | Decimal) and isinstance(right, int | Decimal):
        return calculate(name, left, right)
    first, second = as_float(left), as_float(right)
    if first is None or second is None or (name == "divide" and second == 0):
        return None
    return as_float(OPERATORS[name](first, second))


def like(total: Decimal, sample: Any) -> Number | None:
    """An exact sum, as a float if floats were summed."""
    return as_float(total) if isinstance(sample, float) else total
