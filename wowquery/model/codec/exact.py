"""JSON and arithmetic that keep every digit of a decimal, where the defaults would round or use floats."""

from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Final

import msgspec

EXACT: Final = Context(prec=MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)
"""A context in which sums and products are never rounded."""

encode_json: Final = msgspec.json.Encoder(decimal_format="number").encode
decode_json: Final = msgspec.json.Decoder(float_hook=Decimal).decode


def as_written(number: int | float | Decimal) -> Decimal:
    """A number as a `Decimal`. A float stands for its shortest text, so that 0.1 is exactly one tenth."""
    return Decimal(float.__repr__(number) if isinstance(number, float) else number)
