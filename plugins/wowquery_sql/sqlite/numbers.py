"""Numbers that SQLite would round, as text that sorts as they do.

A decimal's key is its sign class, its biased exponent and its digits, both complemented if it is negative.
After `=` comes the value in millionths, if that is a 64-bit integer, so that SQL can add it up unaided.
"""

import struct
from collections.abc import Callable
from decimal import MAX_PREC, Context, Decimal
from fractions import Fraction
from functools import reduce
from typing import Any

from wowquery_sql.dialect import Overflow

PLACES = 6

_BIAS = 50_000
_SCALED_BELOW = 12
_PLAIN_ZEROS = 34
_COMPLEMENT = str.maketrans("0123456789", "9876543210")
_EXACT = Context(prec=MAX_PREC)


def decimal_key(value: Decimal | int) -> str:
    if not value:
        return "1=0"
    mantissa, _, power = f"{Decimal(value).copy_abs():e}".partition("e")
    digits, exponent = mantissa.replace(".", "").rstrip("0"), int(power)
    zeros = exponent - len(digits) + 1 + PLACES
    scaled = digits + "0" * zeros if zeros >= 0 and exponent < _SCALED_BELOW else ""
    body = f"{exponent + _BIAS:05d}{digits}"
    if value > 0:
        return f"2{body}!={scaled}"
    return f"0{body.translate(_COMPLEMENT)}~={scaled and '-'}{scaled}"


def decimal_from(key: str) -> Decimal:
    if key[0] == "1":
        return Decimal(0)
    body = key[1 : key.index("=") - 1]
    sign, body = ("-", body.translate(_COMPLEMENT)) if key[0] == "0" else ("", body)
    digits = body[5:]
    power = int(body[:5]) - _BIAS - len(digits) + 1
    return Decimal(sign + digits + "0" * power if 0 <= power <= _PLAIN_ZEROS else f"{sign}{digits}E{power}")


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
    scaled = Decimal(((high or 0) << 32) + low).scaleb(-places, _EXACT)
    return decimal_key(reduce(_EXACT.add, map(decimal_from, others.split(",") if others else ()), scaled))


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
