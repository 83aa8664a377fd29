"""Operands that Python's operators hand to the builder."""

from collections.abc import Iterable
from typing import TypeVar

from wowquery.language.nodes import Misuse, Operand
from wowquery.language.parsing.faults import Faults
from wowquery.language.parsing.scalars import read_operand

T = TypeVar("T")


def operand(value: object, field: str) -> Operand:
    """Comparisons are built on every call, so they check their one operand rather than go through `build`."""
    if value is None:
        raise Misuse(f"{field} is compared with None: write is_null() or is_not_null()")
    try:
        return read_operand(value)
    except Faults as faults:
        raise Faults(faults.under(field)).error() from None


def listed(values: Iterable[T]) -> tuple[T, ...]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise Misuse(f"expected a list of values, not one {type(values).__name__}: put it in brackets")
    return tuple(values)
