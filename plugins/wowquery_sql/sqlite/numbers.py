"""Numbers that SQLite would round, as text that sorts as they do.

A decimal's key is its sortable text. After `=` comes the value in millionths, if that is a 64-bit integer,
so that SQL can add it up unaided.
"""

import struct
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from typing import Any

from wowquery.spi import EXACT, decimal_digits, decimal_from_sortable, sortable_decimal
from wowquery_sql.dialect import Overflow

PLACES = 6

_SCALED_BELOW = 12


def decimal_key(value: Decimal | int) -> str:
    if not value:
        return "1=0"
    digits, exponent = parts = decimal_digits(value)
    zeros = exponent - len(digits) + 1 + PLACES
    scaled = digits + "0" * zeros if zeros >= 0 and exponent < _SCALED_BELOW else ""
    return f"{sortable_decimal(value, parts)}={'-' if scaled and value < 0 else ''}{scaled}"


def decimal_from(key: str) -> Decimal:
    return decimal_from_sortable(key[: key.index("=")])


def float_key(value: float) -> str:
    """For key documents, since SQLite can read a JSON number one bit off: ordered bits, then the number."""
    value += 0.0
    bits = int.from_bytes(struct.pack(">d", value))
    return f"{bits ^ (2**64 - 1 if value < 0 else 2**63):016x}{value!r}"


def float_from(key: str) -> float:
    return float(key[16:])


def _total(high: int | None, low: int | None, places: int, others: str | None) -> str | None:
    if low is None:
        return None
    scaled = Decimal(((high or 0) << 32) + low).scaleb(-places, EXACT)
    return decimal_key(reduce(EXACT.add, map(decimal_from, others.split(",") if others else ()), scaled))


def _quotient(value: int | str, interval: str) -> int:
    return Fraction(value if isinstance(value, int) else decimal_from(value)) // Fraction(Decimal(interval))


def _small_quotient(value: int | str, interval: str) -> int:
    if abs(quotient := _quotient(value, interval)) >= 2**63:
        raise Overflow
    return quotient


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "wow_total": _total,
    "wow_small_quotient": _small_quotient,
    "wow_quotient": lambda value, interval: decimal_key(_quotient(value, interval)),
    "wow_decimal_as_float": lambda key: float(decimal_from(key)),
    "wow_float": float,
}
