"""Reads a value from a dataset's SQLite column as a key of its declared type.

Other programs wrote it, and a SQLite column holds any type, so each type is accepted in several forms.
"""

import math
import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from wowquery.model.schema.keys import KEY_OF
from wowquery.spi.store import Key, ValueType
from wowquery_sql.sqlite.numbers import decimal_key

_JULIAN_DAYS = 5_373_484.5
_JULIAN_EPOCH = 2_440_587.5
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_EXPONENT = 20_000
"""The limit on a decimal's exponent. It bounds the digits of a sum, and fits a key."""
_DAY_FIRST = re.compile(r"\d{4}-\d\d-\d\d")
_BOOLEANS = {1: True, "1": True, "true": True, "t": True, 0: False, "0": False, "false": False, "f": False}


def parse_key(type_: ValueType, value: Any) -> Key | None:
    """The key of a column's value. `ValueError` if the value is not of that type.

    Empty text is null in every type but text, since importing a CSV file leaves that.
    """
    if value == "" and type_ != "text":
        return None
    try:
        read = _READERS[type_](value)
    except (ArithmeticError, AttributeError, KeyError, TypeError, msgspec.ValidationError):
        raise ValueError from None
    return KEY_OF[type_](read) if type_ in KEY_OF else read


def sql_key(type_: ValueType, value: Any) -> Key | None:
    """As `parse_key`, in the form in which SQL compares it. SQL calls it as `wow_key`."""
    key = parse_key(type_, value)
    return decimal_key(key) if isinstance(key, Decimal) else key


def _text(value: Any) -> str:
    if not isinstance(value, str | int):
        raise ValueError
    return str(value)


def _numeral(value: Any) -> Any:
    """Refuse `2025_01` and bytes, which Python would read as numbers."""
    if isinstance(value, bytes) or (isinstance(value, str) and "_" in value):
        raise ValueError
    return value


def _uuid(value: Any) -> UUID:
    """Read a UUID, only in the forms that a filter looks for."""
    found = UUID(bytes=value) if isinstance(value, bytes) else UUID(value)
    if isinstance(value, str) and value not in uuid_spellings(str(found)):
        raise ValueError
    return found


def uuid_spellings(key: str) -> list[str]:
    """The ways to write a UUID as text that are accepted."""
    return [case for each in (key, key.replace("-", ""), f"{{{key}}}") for case in (each, each.upper())]


def _decimal(value: Any) -> Decimal | None:
    """Read a decimal. A float stands for the number that it is written as."""
    number = Decimal(repr(value) if isinstance(value, float) else _numeral(value))
    if abs(number.adjusted()) > _MAX_EXPONENT:
        raise ValueError
    return number if number.is_finite() else None


def _integer(value: Any) -> int:
    number = value if isinstance(value, int | float) else Decimal(_numeral(value))
    if not -(2**63) <= number < 2**63 or number != int(number):
        raise ValueError
    return int(number)


def _float(value: Any) -> float | None:
    return number if math.isfinite(number := float(_numeral(value))) else None


def _instant(value: Any) -> datetime:
    """Read the three forms of SQLite's own functions: ISO 8601, Unix seconds and Julian days."""
    if isinstance(value, str):
        return datetime.fromisoformat(value if _DAY_FIRST.match(value) else "")
    if isinstance(value, float) and 0 < value < _JULIAN_DAYS:
        return _EPOCH + timedelta(milliseconds=round((value - _JULIAN_EPOCH) * 86_400_000))
    return _EPOCH + timedelta(seconds=value)


def _date(value: Any) -> date:
    if (midnight := _instant(value)).time() != time():
        raise ValueError
    return midnight.date()


_READERS: Mapping[ValueType, Callable[[Any], Any]] = {
    "text": _text,
    "uuid": _uuid,
    "boolean": lambda value: _BOOLEANS[value.lower() if isinstance(value, str) else value],
    "integer": _integer,
    "float": _float,
    "decimal": _decimal,
    "instant": _instant,
    "date": _date,
    "time": time.fromisoformat,
    "duration": lambda value: msgspec.convert(value, timedelta),
}
