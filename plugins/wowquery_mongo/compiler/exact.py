"""Sums of decimals, which the server rounds to 34 digits without a word."""

import decimal
from collections.abc import Sequence
from decimal import Decimal

from bson import Decimal128

from wowquery.model.exact import EXACT
from wowquery_mongo.compiler.terms import Document, Term, let, when

DIGITS = 33
"""The most that a decimal can have and be known not to be rounded."""
TOO_MANY_DIGITS = "too many digits in "
"""Is in the server's message when a statement fails itself rather than round."""

_HALF_THE_DIGITS = 17
_LEAST_EXPONENT = -6176


def may_have_rounded(sum_of_magnitudes: Term) -> Term:
    """If this sum has a digit to spare, no sum of the same values was rounded, in any order.

    Multiplying by 1.0 appends a zero only to a number that has room for it.
    """
    longer = {"$multiply": [sum_of_magnitudes, Decimal128("1.0")]}
    return {"$eq": [{"$toString": sum_of_magnitudes}, {"$toString": longer}]}


def halves(value: Term) -> Term:
    """A value that is not null, as (`whole` + `fraction`) * 10 ** `exponent`, each with some 17 digits.

    Halves with one exponent add up exactly.
    """
    magnitude = {"$toInt": {"$floor": {"$log10": {"$abs": value}}}}
    exponent = when(
        {"$eq": [value, 0]}, 0, {"$max": [{"$subtract": [magnitude, _HALF_THE_DIGITS]}, _LEAST_EXPONENT]}
    )
    scaled = {"$divide": [value, {"$toDecimal": {"$concat": ["1E", {"$toString": "$$exponent"}]}}]}
    fraction = {"$mod": ["$$scaled", 1]}
    parts = {"exponent": "$$exponent", "whole": {"$subtract": ["$$scaled", fraction]}, "fraction": fraction}

    return let(let(parts, scaled=scaled), exponent=exponent)


def total(sums_of_halves: Sequence[Document]) -> Decimal:
    with decimal.localcontext(EXACT):
        parts = [
            (part["whole"].to_decimal() + part["fraction"].to_decimal()).scaleb(part["exponent"]).normalize()
            for part in sums_of_halves
        ]
        return sum(parts, Decimal(0))
