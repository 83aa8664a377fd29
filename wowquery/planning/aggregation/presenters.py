"""From the keys in a group's row to the values in its answer."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, TypeAlias

from wowquery.model.exact import EXACT
from wowquery.model.keys import VALUE_OF
from wowquery.model.shapes import Scalar

Presenter: TypeAlias = Callable[[Any], Any]


def presenter(shape: Scalar) -> Presenter | None:
    if shape.millis:
        return lambda key: key // 1000
    return VALUE_OF.get(shape.type)


def lower_end(shape: Scalar, interval: Decimal) -> Presenter:
    """From the number of a histogram's interval."""
    if shape.type == "float":
        return lambda number: float(EXACT.multiply(number, interval))
    if shape.type == "integer" and interval == (whole := int(interval)):
        return lambda number: number * whole
    return lambda number: EXACT.multiply(number, interval)
