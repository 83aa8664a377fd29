"""Readers of the single values in a query.

Each takes a JSON or Python value, and returns the value for the tree or raises `ParseFaults`.
"""

from datetime import date, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from math import isfinite
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from wowquery.language.nodes import Id, Number, Operand
from wowquery.language.parsing.faults import ParseFaults, quote_name, unknown, wrong_type
from wowquery.language.zones import zone, zone_names

MAX_DIGITS = 400
MAX_EXPONENT = 6200
INTEGER_BOUND: int = 10**MAX_DIGITS


def read_text(value: object) -> str:
    """Reads text, which must have no lone surrogate."""
    if not isinstance(value, str):
        raise wrong_type("text", value)
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise ParseFaults.one(
                "invalid-value", f"a lone surrogate at {error.start} is not Unicode text"
            ) from None
    return value


def read_boolean(value: object) -> bool:
    """Reads `true` or `false`."""
    if not isinstance(value, bool):
        raise wrong_type("true or false", value)
    return value


def read_number(value: object) -> Number:
    """Reads a finite number, within `MAX_DIGITS` and `MAX_EXPONENT`."""
    if isinstance(value, int) and not isinstance(value, bool):
        fits = abs(value) < INTEGER_BOUND
    elif isinstance(value, Decimal):
        fits = (
            value.is_finite()
            and abs(value.adjusted()) <= MAX_EXPONENT
            and (len(str(value)) <= MAX_DIGITS or len(value.as_tuple().digits) <= MAX_DIGITS)
        )
    elif isinstance(value, float):
        fits = isfinite(value)
    else:
        raise wrong_type("a number", value)
    if not fits:
        limits = f"at most {MAX_DIGITS} digits and an exponent within {MAX_EXPONENT} of zero"
        raise ParseFaults.one("invalid-value", f"a number must be finite, with {limits}")
    return value


def read_integer(value: object) -> int:
    """Reads a whole number that fits in 64 bits. `2.0` is one."""
    number = read_number(value)
    if not -(2**63) <= number < 2**63 or number != int(number):
        raise ParseFaults.one("invalid-value", "expected a whole number that fits in 64 bits")
    return int(number)


def read_operand(value: object) -> Operand:
    """Reads a value that a field may be compared with. Null is not one."""
    if isinstance(value, str):
        return value if value.isascii() else read_text(value)
    if isinstance(value, (int, Decimal, float)):
        return value if isinstance(value, bool) else read_number(value)
    if isinstance(value, (date, time, timedelta, UUID, Enum)):
        return value
    if value is None:
        raise ParseFaults.one("invalid-value", "null is not compared here: use is-null or is-not-null")
    raise wrong_type("text, a number or a boolean", value)


def read_id(value: object) -> Id:
    """Reads an id: a UUID, a whole number, or text that is not empty."""
    if isinstance(value, UUID):
        return value
    if isinstance(value, (int, Decimal)) and not isinstance(value, bool):
        if (number := read_number(value)) == int(number) and abs(int(number)) < INTEGER_BOUND:
            return int(number)
    elif isinstance(value, str) and value:
        return read_text(value)
    raise ParseFaults.one("invalid-value", "an id is a whole number, or text that is not empty")


def read_zone(value: object) -> str:
    """Reads a time zone, given by name or as a `ZoneInfo` or `timezone`, and returns its name."""
    name = read_text(_zone_name(value))
    try:
        zone(name)
    except KeyError:
        raise ParseFaults.one("unknown-value", unknown("time zone", name, sorted(zone_names()))) from None
    return name


def _zone_name(value: object) -> object:
    if isinstance(value, timezone):
        return time(tzinfo=value).isoformat().removeprefix("00:00:00")
    return value.key if isinstance(value, ZoneInfo) else value


def read_time(value: object) -> time:
    """Reads a time of day with no offset."""
    try:
        found = value if isinstance(value, time) else time.fromisoformat(read_text(value))
    except ValueError:
        raise ParseFaults.one(
            "invalid-value", f"{quote_name(str(value))} is not a time such as 17:30:00"
        ) from None
    if found.tzinfo is not None:
        raise ParseFaults.one("invalid-value", "a time of day has no offset: give the zone as timeZone")
    return found


def read_duration(value: object) -> timedelta:
    """Reads an ISO 8601 duration or a `timedelta`."""
    if isinstance(value, timedelta):
        return value
    try:
        return msgspec.convert(read_text(value), timedelta)
    except msgspec.ValidationError:
        example = "in days, hours, minutes and seconds, such as PT15M or -P1DT12H"
        raise ParseFaults.one(
            "invalid-value", f"{quote_name(str(value))} is not an ISO duration {example}"
        ) from None
