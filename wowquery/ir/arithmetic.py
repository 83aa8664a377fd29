"""Exact arithmetic on integers and decimals, which every store must do alike, and its limit of digits."""

from collections.abc import Callable, Mapping
from decimal import Context, Decimal, Inexact
from typing import Final

from wowquery.errors import InvalidQuery
from wowquery.ir.conditions import (
    AllOf,
    AnyElement,
    AnyOf,
    AnyReferrer,
    AnyTarget,
    Arithmetic,
    Computed,
    Condition,
    Expression,
    Not,
    SnapshotMatches,
)

MAX_EXACT_DIGITS: Final = 1000
"""The most digits of an operand or a result, written out in full. It bounds a step's time and memory."""

_LIMITED = Context(prec=MAX_EXACT_DIGITS, Emin=0, Emax=MAX_EXACT_DIGITS - 1, traps=[Inexact])
_OPERATORS: Mapping[str, Callable[[Decimal, Decimal], Decimal]] = {
    "add": _LIMITED.add,
    "subtract": _LIMITED.subtract,
    "multiply": _LIMITED.multiply,
}


def too_many_digits(most: int = MAX_EXACT_DIGITS) -> InvalidQuery:
    """The error for arithmetic that cannot be exact. It quotes no value, as that may be a record's."""
    return InvalidQuery.at(
        "",
        "too-many-digits",
        f"exact arithmetic needs more than {most} digits, which is the most that it has here: leave such "
        "records out with a filter, or divide an operand by 1 to compute in floats",
    )


def calculate(operator: str, left: int | Decimal, right: int | Decimal) -> Decimal:
    """An exact sum, difference or product. Raises `too_many_digits`."""
    try:
        return _OPERATORS[operator](_LIMITED.plus(left), _LIMITED.plus(right))
    except Inexact:
        raise too_many_digits() from None


def fits_arithmetic(number: Decimal) -> bool:
    """Whether a number has few enough digits to be an operand of exact arithmetic."""
    try:
        _LIMITED.plus(number)
    except Inexact:
        return False
    return True


def may_be_refused(node: Condition | Expression) -> bool:
    """Whether a node has exact arithmetic, which fails on a record with too many digits.

    A store must evaluate such a part of a filter only on records that meet the parts before it. The scope
    comes first, so a refusal never tells of a record outside it.
    """
    match node:
        case AllOf(parts) | AnyOf(parts):
            return any(map(may_be_refused, parts))
        case Not(inner) | AnyElement(_, inner) | SnapshotMatches(inner):
            return may_be_refused(inner)
        case AnyTarget(_, inner) | AnyReferrer(_, inner):
            return may_be_refused(inner)
        case Computed(expression):
            return may_be_refused(expression)
        case Arithmetic(_, left, right):
            return node.type != "float" or may_be_refused(left) or may_be_refused(right)
        case _:
            return False
