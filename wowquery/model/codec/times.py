"""Reads the times that people and files give, which are ISO 8601, or epoch milliseconds and no other unit."""

import re
from datetime import datetime
from decimal import Decimal

from wowquery.errors import InvalidCommit
from wowquery.model.schema.keys import instant_of

# Eight digits are an ISO 8601 date. `fromisoformat` would take 1736101200000 for 12 October 1736.
_NUMBER = re.compile(r"(?![0-9]{8}\Z)[+-]?[0-9]{1,30}(\.[0-9]{1,30})?")
_YEAR = 31_557_600
"""In seconds."""
_EARLIEST, _LATEST = 10 * _YEAR, 130 * _YEAR


def number_in_text(text: str) -> Decimal | None:
    """The number that a time's text holds, unless it is to be read as ISO 8601."""
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def commit_time(value: object) -> datetime:
    """Read a commit's `time` from a file or a document. A number that may be in another unit is refused."""
    if isinstance(value, str) and (number := number_in_text(value)) is not None:
        value = number
    if isinstance(value, datetime):
        return value
    if isinstance(value, str):
        try:
            return datetime.fromisoformat(value)
        except ValueError:
            raise _invalid(f"{value[:50]!r} is not ISO 8601 or epoch milliseconds") from None
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise _invalid(f"is of type {type(value).__name__}")
    size = Decimal(value).copy_abs()
    if not size.is_finite() or size > 300 * _YEAR * 1000:
        raise _invalid("as epoch milliseconds it is over 300 years from 1970, so it may be in a finer unit")
    if 0 < size < _EARLIEST * 1000:
        raise _invalid(
            f"as epoch milliseconds {value} is within 10 years of 1970, so it may be seconds or a date"
        )
    return instant_of(int(value * 1000))


def is_in_another_unit(number: int | Decimal) -> bool:
    """Whether a query's operand looks like a time in another unit than milliseconds, or like a date's digits.

    Only times of 1980 to 2100 are recognised. A whole minute is taken to be in milliseconds, since it may be
    a date histogram's key in early 1970.
    """
    if number > _LATEST:
        return (
            _EARLIEST * 10**6 <= number <= _LATEST * 10**6 or _EARLIEST * 10**9 <= number <= _LATEST * 10**9
        )
    is_seconds_or_date = number >= _EARLIEST or 19_000_101 <= number <= 21_001_231
    return is_seconds_or_date and number != int(number) // 60_000 * 60_000


def _invalid(reason: str) -> InvalidCommit:
    way_out = "give ISO 8601, such as 2025-01-06T10:00:00Z, or epoch milliseconds, such as 1736157600000"
    return InvalidCommit.at("time", "invalid-value", f"{reason}: {way_out}")
