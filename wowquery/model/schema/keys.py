"""Converts dates and times to the integer keys that stores compare, and back, and bounds numeric keys.

`shapes.Scalar` lists the key of each value type.
"""

from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Final
from uuid import UUID

from wowquery.model.markers import EpochUnit
from wowquery.model.schema.shapes import Key, ValueType

MIN_INTEGER: Final = -(2**63)
MAX_INTEGER: Final = 2**63 - 1
MAX_DECIMAL_DIGITS: Final = 34
MIN_DECIMAL_EXPONENT: Final = -6176
MAX_DECIMAL_EXPONENT: Final = 6111
"""The exponent is that of the last digit, as in IEEE 754 decimal128."""

NANOSECONDS_IN: Final[Mapping[EpochUnit, int]] = {
    "seconds": 10**9,
    "milliseconds": 10**6,
    "microseconds": 10**3,
    "nanoseconds": 1,
}

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = EPOCH.replace(tzinfo=None)
_EPOCH_DAY = EPOCH.toordinal()
_MICROSECOND = timedelta(microseconds=1)


def instant_key(value: datetime) -> int:
    """Microseconds since the epoch. A datetime without a zone is UTC."""
    since = value - (_NAIVE_EPOCH if value.utcoffset() is None else EPOCH)
    return (since.days * 86_400 + since.seconds) * 1_000_000 + since.microseconds


def instant_of(key: int) -> datetime:
    """The datetime, in UTC, of microseconds since the epoch."""
    return EPOCH + _MICROSECOND * key


def epoch_millis(value: datetime) -> int:
    """Milliseconds since the epoch, cut and not rounded, as records hold the times of commits."""
    return instant_key(value) // 1000


def date_key(value: date) -> int:
    """Days since the epoch."""
    return value.toordinal() - _EPOCH_DAY


def date_of(key: int) -> date:
    """The date of days since the epoch."""
    return date.fromordinal(key + _EPOCH_DAY)


def time_key(value: time) -> int:
    """Microseconds since midnight on the clock's face, whatever its zone."""
    return ((value.hour * 60 + value.minute) * 60 + value.second) * 1_000_000 + value.microsecond


def time_of(key: int) -> time:
    """The time of day of microseconds since midnight."""
    return instant_of(key).time()


def duration_key(value: timedelta) -> int:
    """A duration in microseconds."""
    return value // _MICROSECOND


def duration_of(key: int) -> timedelta:
    """The duration of microseconds."""
    return _MICROSECOND * key


def decimal_fits(value: Decimal) -> bool:
    """Whether every store holds this decimal exactly."""
    _, digits, exponent = value.as_tuple()
    return (
        isinstance(exponent, int)
        and len(digits) <= MAX_DECIMAL_DIGITS
        and MIN_DECIMAL_EXPONENT <= exponent <= MAX_DECIMAL_EXPONENT
    )


CLASS_OF: Final[Mapping[str, Any]] = {
    "text": str,
    "uuid": UUID,
    "boolean": bool,
    "integer": int,
    "float": float,
    "decimal": Decimal,
    "instant": datetime,
    "date": date,
    "time": time,
    "duration": timedelta,
}
"""The Python class of each `ValueType`."""

KEY_OF: Final[Mapping[ValueType, Callable[[Any], Key]]] = {
    "uuid": str,
    "instant": instant_key,
    "date": date_key,
    "time": time_key,
    "duration": duration_key,
}
"""The function from a value to its key, for the types whose key is not the value itself."""

VALUE_OF: Final[Mapping[ValueType, Callable[[Any], Any]]] = {
    "uuid": UUID,
    "instant": instant_of,
    "date": date_of,
    "time": time_of,
    "duration": duration_of,
}
"""The inverse of `KEY_OF`."""
