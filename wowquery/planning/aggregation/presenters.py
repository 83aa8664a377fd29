"""From the keys in a group's row to the values in its answer."""

from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any, TypeAlias

from wowquery.model.keys import VALUE_OF, duration_key, instant_of
from wowquery.model.shapes import Scalar

Presenter: TypeAlias = Callable[[Any], Any]

EXACT = Context(prec=MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)
WIDEST_OFFSET = timedelta(hours=23, minutes=59)


def presenter(shape: Scalar) -> Presenter | None:
    if shape.millis:
        return lambda key: key // 1000
    return _instant if shape.type == "instant" else VALUE_OF.get(shape.type)


def _instant(key: int) -> datetime:
    try:
        return instant_of(key)
    except OverflowError:
        # `datetime.max` in New York is a stored value, and has no form in UTC.
        offset = WIDEST_OFFSET if key < 0 else -WIDEST_OFFSET
        return instant_of(key + duration_key(offset)).replace(tzinfo=timezone(offset))


def lower_end(shape: Scalar, interval: Decimal) -> Presenter:
    """From the number of a histogram's interval."""
    if shape.type == "float":
        return lambda number: float(EXACT.multiply(number, interval))
    if shape.type == "integer" and interval == (whole := int(interval)):
        return lambda number: number * whole
    return lambda number: EXACT.multiply(number, interval)
