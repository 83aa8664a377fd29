"""A decimal as text that sorts as it does, for servers that would round it.

The text is its sign class, its biased exponent and its digits, both complemented if it is negative.
"""

from decimal import Decimal

_BIAS = 50_000
_PLAIN_ZEROS = 34
_COMPLEMENT = str.maketrans("0123456789", "9876543210")


def decimal_digits(value: Decimal | int) -> tuple[str, int]:
    """Its digits with no zero at either end, and the exponent of the first."""
    value = value if type(value) is Decimal else Decimal(value)
    return str(value).upper().partition("E")[0].replace(".", "").strip("-0"), value.adjusted()


def sortable_decimal(value: Decimal | int, parts: tuple[str, int] | None = None) -> str:
    """`parts` are its `decimal_digits`, for a caller who has them."""
    if not value:
        return "1"
    digits, exponent = parts or decimal_digits(value)
    body = f"{exponent + _BIAS:05d}{digits}"
    return f"2{body}!" if value > 0 else f"0{body.translate(_COMPLEMENT)}~"


def decimal_from_sortable(text: str) -> Decimal:
    if text == "1":
        return Decimal(0)
    sign, body = ("-", text[1:-1].translate(_COMPLEMENT)) if text[0] == "0" else ("", text[1:-1])
    digits = body[5:]
    power = int(body[:5]) - _BIAS - len(digits) + 1
    return Decimal(sign + digits + "0" * power if 0 <= power <= _PLAIN_ZEROS else f"{sign}{digits}E{power}")
