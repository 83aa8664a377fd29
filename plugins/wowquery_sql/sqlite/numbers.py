"""Encodes the numbers that SQLite would round as text that sorts as they do, and gives SQL functions on it.

A decimal's key is its sortable text, then `=`, then the value in millionths if that is a 64-bit integer, so
that SQL can add it up without calling Python.
"""

import struct
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from typing import Any, NoReturn

from wowquery.model.codec.exact import EXACT
from wowquery.spi.plan import calculate
from wowquery.stores.shared.encoding import decimal_digits, decimal_from_sortable, sortable_decimal
from wowquery_sql.dialect import OPERATORS
from wowquery_sql.errors import Overflow

PLACES = 6

_SCALED_BELOW = 12


def decimal_key(value: Decimal | int) -> str:
    """The text in which a decimal is stored and compared."""
    if not value:
        return "1=0"
    digits, exponent = parts = decimal_digits(value)
    zeros = exponent - len(digits) + 1 + PLACES
    scaled = digits + "0" * zeros if zeros >= 0 and exponent < _SCALED_BELOW else ""
    return f"{sortable_decimal(value, parts)}={'-' if scaled and value < 0 else ''}{scaled}"


def decimal_from(key: str) -> Decimal:
    """The decimal that `decimal_key` was given."""
    return decimal_from_sortable(key[: key.index("=")])


def float_key(value: float) -> str:
    """The text of a float in a key document: its bits in sortable form, then the number.

    SQLite can read a plain JSON number one bit off.
    """
    value += 0.0
    bits = int.from_bytes(struct.pack(">d", value))
    return f"{bits ^ (2**64 - 1 if value < 0 else 2**63):016x}{value!r}"


def float_from(key: str) -> float:
    """The float that `float_key` was given."""
    return float(key[16:])


def _total(high: int | None, low: int | None, places: int, others: str | None) -> str | None:
    """Finish an exact sum, from the sums of the units' high and low 32 bits and the keys with no units."""
    if low is None:
        return None
    scaled = Decimal(((high or 0) << 32) + low).scaleb(-places, EXACT)
    return decimal_key(reduce(EXACT.add, map(decimal_from, others.split(",") if others else ()), scaled))


def _quotient(value: int | str, places: int, interval: str) -> int:
    """Divide a decimal's key, or a count of units with so many places, by the interval, rounding down."""
    number = Fraction(value, 10**places) if isinstance(value, int) else Fraction(decimal_from(value))
    return number // Fraction(Decimal(interval))


def _small_quotient(value: int | str, places: int, interval: str) -> int:
    if abs(quotient := _quotient(value, places, interval)) >= 2**63:
        raise Overflow
    return quotient


def _exact(postfix: str | None) -> str | None:
    """Evaluate a postfix expression, whose words are operators' names, decimals' keys and plain numbers."""
    if postfix is None:
        return None
    stack: list[Decimal] = []
    for word in postfix.split():
        if word in OPERATORS:
            right = stack.pop()
            stack[-1] = calculate(word, stack[-1], right)
        else:
            stack.append(decimal_from(word) if "=" in word else Decimal(word))
    return decimal_key(stack[0])


def _overflow() -> NoReturn:
    raise Overflow


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "wow_total": _total,
    "wow_exact": _exact,
    "wow_overflow": _overflow,
    "wow_units_as_float": lambda units, places: units / 10**places,
    "wow_small_quotient": _small_quotient,
    "wow_quotient": lambda *given: decimal_key(_quotient(*given)),
    "wow_decimal_as_float": lambda key: float(decimal_from(key)),
    "wow_float": float,
    "wow_float_from": lambda key: key and float_from(key),
}
