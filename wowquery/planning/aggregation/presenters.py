"""*Presenters* turn the keys in a group's row into the values of the answer, in the same form for every
store.
"""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, TypeAlias

from wowquery.model.codec.exact import EXACT
from wowquery.model.schema.keys import VALUE_OF
from wowquery.model.schema.shapes import Scalar, ValueType

Presenter: TypeAlias = Callable[[Any], Any]

_NO_CENTS = Decimal("0.00")
_MANY_ZEROS = 100
"""A whole number that ends in this many zeros keeps its exponent, and is not written out."""


def _decimal(key: Decimal | int) -> Decimal:
    """Gives a decimal two places, and more only where its value needs them.

    Not every store keeps a decimal's scale.
    """
    shortest = EXACT.normalize(key)
    plain = shortest.adjusted() < _MANY_ZEROS or int(shortest.as_tuple().exponent) < _MANY_ZEROS
    return EXACT.add(shortest, _NO_CENTS) if plain else shortest


def _float(key: float) -> float:
    """Turns -0.0 into 0.0. Not every store keeps the sign of a zero."""
    return key + 0.0


_PRESENTERS: Mapping[ValueType, Presenter] = {
    **VALUE_OF,
    "integer": int,
    "decimal": _decimal,
    "float": _float,
}


def presenter(shape: Scalar) -> Presenter | None:
    """Returns the presenter for keys of this shape, or `None` if the key is the value."""
    if shape.millis:
        return lambda key: key // 1000
    return _PRESENTERS.get(shape.type)


def lower_end(shape: Scalar, interval: Decimal) -> Presenter:
    """Returns the presenter for a histogram, which turns the number of an interval into its lower end."""
    if shape.type == "float":
        return lambda number: float(EXACT.multiply(number, interval))
    if shape.type == "integer" and interval == (whole := int(interval)):
        return lambda number: number * whole
    return lambda number: _decimal(EXACT.multiply(number, interval))
