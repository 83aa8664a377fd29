"""Turns a query's operands into the keys that stores compare, without rounding.

An operand need not be a value that its field can hold, as 2.5 is not for an integer. So it becomes a
*bracket*: the greatest key at or below it and the least key at or above it, with `None` where there is none.
The two are equal if the field can hold the operand.
"""

import math
import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from enum import Enum
from typing import Any, TypeAlias
from uuid import UUID

import msgspec

from wowquery.model.codec.exact import as_written
from wowquery.model.codec.times import is_in_another_unit, number_in_text
from wowquery.model.schema import keys
from wowquery.model.schema.shapes import Key, Scalar, ValueType

Bracket: TypeAlias = tuple[Key | None, Key | None]

_UNTRAPPED = Context(prec=MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[])
# These round to the nearest decimal, below and above, that every store can hold.
_DOWN, _UP = (
    Context(
        prec=keys.MAX_DECIMAL_DIGITS,
        rounding=rounding,
        Emin=keys.MIN_DECIMAL_EXPONENT + keys.MAX_DECIMAL_DIGITS - 1,
        Emax=keys.MAX_DECIMAL_EXPONENT + keys.MAX_DECIMAL_DIGITS - 1,
        clamp=1,
        traps=[],
    )
    for rounding in (ROUND_FLOOR, ROUND_CEILING)
)

_WANTED: Mapping[ValueType, str] = {
    "text": "text",
    "uuid": "a UUID",
    "boolean": "true or false",
    "integer": "a number",
    "float": "a number",
    "decimal": "a number",
    "instant": "a time, as ISO 8601 or epoch milliseconds (not seconds)",
    "date": "a date, such as 2025-01-31",
    "time": "a time of day, such as 09:30:00",
    "duration": "an ISO 8601 duration, such as PT90S",
}


def bracket(shape: Scalar, operand: object) -> Bracket:
    """Returns the keys on either side of an operand. Raises `ValueError` if it does not suit the shape."""
    if isinstance(operand, Enum):
        operand = operand.value
    if shape.epoch and isinstance(operand, str | date):
        nanoseconds = Decimal(keys.instant_key(_datetime(operand)) * 1000)
        operand = _UNTRAPPED.divide(nanoseconds, keys.NANOSECONDS_IN[shape.epoch])
    if shape.any_digits:
        return (number := _number(operand)), number
    return _BRACKETS[shape.type](operand)


def exact_key(shape: Scalar, operand: object) -> Key | None:
    """Returns the key that equals an operand, or `None` if none does.

    Raises `ValueError` if it does not suit the shape.
    """
    below, above = bracket(shape, as_equal(shape, operand))
    return below if below == above else None


def record_key(shape: Scalar, value: object) -> Key | None:
    """As `exact_key`, for a value from a record, where a number for a time is known to be milliseconds."""
    if shape.millis and type(value) is int:
        key = value * 1000
        return key if keys.MIN_INTEGER <= key <= keys.MAX_INTEGER else None
    return exact_key(shape, value)


def as_equal(shape: Scalar, operand: object) -> object:
    """Prepares an operand for a test of equality, in which an integer may stand for an id's text.

    It may not in a range, where 10 would come before 9.
    """
    return str(operand) if shape.identifier and type(operand) is int else operand


def wanted(shape: Scalar) -> str:
    """Says what an operand for this shape has to be, for a message."""
    return "a number, or a time as ISO 8601" if shape.epoch else _WANTED[shape.type]


def quote_operand(operand: object) -> str:
    """Quotes an operand for a message, and shortens a long one."""
    if isinstance(operand, int) and operand.bit_length() > 200:
        return "a very large integer"
    text = repr(operand[:61]) if isinstance(operand, str) else str(operand)
    return text if len(text) <= 60 else text[:57] + "..."


def _text(operand: object) -> Bracket:
    if type(operand) is str and operand.isascii():
        return operand, operand
    if isinstance(operand, UUID):
        operand = str(operand)
    if not isinstance(operand, str):
        raise ValueError
    if not operand.isascii():
        operand.encode()  # Refuses a lone surrogate.
    key = str.__str__(operand)
    return key, key


def _boolean(operand: object) -> Bracket:
    if not isinstance(operand, bool):
        raise ValueError
    return operand, operand


def _number(operand: object) -> Decimal:
    if isinstance(operand, bool) or not isinstance(operand, (int, float, Decimal)):
        raise ValueError
    number = as_written(operand)
    if not number.is_finite():
        raise ValueError
    return number


def _integer(operand: object) -> Bracket:
    if type(operand) is int and keys.MIN_INTEGER <= operand <= keys.MAX_INTEGER:
        return operand, operand
    number = _number(int(operand) if isinstance(operand, float) and operand.is_integer() else operand)
    if number > keys.MAX_INTEGER:
        return keys.MAX_INTEGER, None
    if number < keys.MIN_INTEGER:
        return None, keys.MIN_INTEGER
    return int(number.to_integral_value(ROUND_FLOOR)), int(number.to_integral_value(ROUND_CEILING))


def _float(operand: object) -> Bracket:
    if type(operand) is float and math.isfinite(operand):
        return operand, operand
    number = _number(operand)
    nearest = max(-sys.float_info.max, min(float(number), sys.float_info.max))
    written = _number(nearest)
    if number in (written, Decimal.from_float(nearest)):
        return nearest, nearest
    beyond = math.nextafter(nearest, math.inf if written < number else -math.inf)
    other = beyond if math.isfinite(beyond) else None
    return (nearest, other) if written < number else (other, nearest)


def _decimal(operand: object) -> Bracket:
    number = operand if type(operand) is Decimal and operand.is_finite() else _number(operand)
    below, above = _DOWN.create_decimal(number), _UP.create_decimal(number)
    return (below if below.is_finite() else None), (above if above.is_finite() else None)


def _instant(operand: object) -> Bracket:
    if isinstance(operand, str) and (written := number_in_text(operand)) is not None:
        operand = written
    if isinstance(operand, (str, date)):
        key = keys.instant_key(_datetime(operand))
        return key, key
    number = operand if type(operand) is int else _number(operand)
    if is_in_another_unit(number):
        raise ValueError
    return _integer(number * 1000 if isinstance(number, int) else number.scaleb(3, _UNTRAPPED))


def _datetime(operand: str | date) -> datetime:
    if isinstance(operand, str):
        if number_in_text(operand) is not None:
            raise ValueError
        return datetime.fromisoformat(operand)
    return operand if isinstance(operand, datetime) else datetime.combine(operand, time())


def _bracket_by_parsing(
    kind: type, parse: Callable[[str], Any], key: Callable[[Any], Key]
) -> Callable[[object], Bracket]:
    """Makes the bracket function of a type that is given as its Python value, or as text for `parse`."""

    def convert(operand: object) -> Bracket:
        value = parse(operand) if isinstance(operand, str) else operand
        # A datetime is a date to Python, but which day it is on depends on a zone.
        if not isinstance(value, kind) or isinstance(value, datetime):
            raise ValueError
        found = key(value)
        return _integer(found) if isinstance(found, int) else (found, found)

    return convert


def _timedelta(text: str) -> timedelta:
    try:
        return msgspec.convert(text, timedelta)
    except msgspec.ValidationError:
        raise ValueError from None


_BRACKETS: Mapping[ValueType, Callable[[object], Bracket]] = {
    "text": _text,
    "boolean": _boolean,
    "integer": _integer,
    "float": _float,
    "decimal": _decimal,
    "instant": _instant,
    "uuid": _bracket_by_parsing(UUID, UUID, str),
    "date": _bracket_by_parsing(date, date.fromisoformat, keys.date_key),
    "time": _bracket_by_parsing(time, time.fromisoformat, keys.time_key),
    "duration": _bracket_by_parsing(timedelta, _timedelta, keys.duration_key),
}
