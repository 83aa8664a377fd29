"""From the keys in a group's row to the values in its answer."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, TypeAlias

from wowquery.model.codec.exact import EXACT
from wowquery.model.schema.keys import VALUE_OF
from wowquery.model.schema.shapes import Scalar, ValueType

Presenter: TypeAlias = Callable[[Any], Any]

_NO_CENTS = Decimal("0.00")
_MANY_ZEROS = 100
"""A whole number that ends in so many keeps its exponent."""


def _decimal(key: Decimal | int) -> Decimal:
    """With two places, and more only where the value needs them. Not every store keeps a decimal's scale."""
    shortest = EXACT.normalize(key)
    plain = shortest.adjusted() < _MANY_ZEROS or int(shortest.as_tuple().exponent) < _MANY_ZEROS
    return EXACT.add(shortest, _NO_CENTS) if plain else shortest


def _float(key: float) -> float:
    """Not every store keeps the sign of a zero."""
    return key + 0.0


_PRESENTERS: Mapping[ValueType, Presenter] = {
    **VALUE_OF,
    "integer": int,
    "decimal": _decimal,
    "float": _float,
}


def presenter(shape: Scalar) -> Presenter | None:
    if shape.millis:
        return lambda key: key // 1000
    return _PRESENTERS.get(shape.type)


def lower_end(shape: Scalar, interval: Decimal) -> Presenter:
    """From the number of a histogram's interval."""
    if shape.type == "float":
        return lambda number: float(EXACT.multiply(number, interval))
    if shape.type == "integer" and interval == (whole := int(interval)):
        return lambda number: number * whole
    return lambda number: _decimal(EXACT.multiply(number, interval))
