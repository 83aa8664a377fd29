"""Arithmetic in the language of pipeline expressions.

The server rounds decimals to 34 digits without a word. So beside an exact expression it works out a *bound*,
which has at least the size and the places of every step. If that has a digit to spare, nothing was rounded.

Sums of decimals, which the server rounds to 34 digits without a word.
"""

import decimal
import math
from collections.abc import Sequence
from decimal import ROUND_05UP, Decimal
from typing import assert_never

from bson import Decimal128
from bson.decimal128 import create_decimal128_context

from wowquery.model.codec.exact import EXACT
from wowquery.spi.plan import Arithmetic, Constant, Expression, Slot, Value
from wowquery_mongo.compiler.terms import (
    ROOT,
    Level,
    Term,
    finite,
    let,
    literal,
    or_null,
    place,
    present,
    when,
)
from wowquery_mongo.documents import Document

DIGITS = 33
"""The most that a decimal can have and be known not to be rounded."""
TOO_MANY_DIGITS = "too many digits in "
"""Is in the server's message when a statement fails itself rather than round."""

_HALF_THE_DIGITS = 17
_LEAST_EXPONENT = -6176


_ROOM = Decimal128("1E+300")
_ONE = Decimal128("1")
_LONG_ONE = Decimal128(f"1.{'0' * DIGITS}")
"""Dividing by it drops a number's trailing zeros."""
_SAFE_TO_COMPARE, _SAFE_AS_FLOAT = Decimal128("1E-25"), Decimal128("1E-12")
"""Shares of the bound. A result that is further from a number is on its right side, or right as a float."""

# Rounded so, a number compares with each one of 33 digits as it did before.
_SHORTENING = create_decimal128_context()
_SHORTENING.rounding = ROUND_05UP


def key_of(expression: Expression, level: Level) -> Term:
    """It is never missing."""
    if isinstance(expression, Value):
        return or_null(_value(expression, level))
    return float_of(expression, level) if expression.type == "float" else _exact(expression, level)


def float_of(expression: Expression, level: Level) -> Term:
    return finite(_float(expression, level))


def comparands(expression: Expression, slot: Slot, level: Level) -> tuple[Term, object]:
    """A term and a key that compare as the expression and the operand do."""
    if expression.type == "float":
        return float_of(expression, level), level.values[slot]
    key = _SHORTENING.create_decimal(level.values[slot])
    return _exact(expression, level, _far_from(literal(key), _SAFE_TO_COMPARE)), key


def _value(value: Value, level: Level) -> Term:
    return place(value.field.steps, ROOT if value.root else level.holder)


def _exact(expression: Expression, level: Level, may_round: Term = False) -> Term:
    """A decimal or null. Unless `may_round` holds, the statement fails if the result may be rounded."""
    # The field keeps the server from failing as it plans.
    refusal = {"$toInt": {"$concat": [TOO_MANY_DIGITS, {"$type": "$_id"}]}}
    trimmed = when(may_have_rounded(_bound(expression, level, trimmed=True)), refusal, "$$result")
    checked = when(may_have_rounded("$$bound"), when(present("$$bound"), trimmed), "$$result")
    return let(
        when(may_round, "$$result", checked),
        result=_decimal(expression, level),
        bound=_bound(expression, level, trimmed=False),
    )


def _far_from(number: Term, share: Decimal128) -> Term:
    return {"$gt": [{"$abs": {"$subtract": ["$$result", number]}}, {"$multiply": ["$$bound", share]}]}


def _decimal(expression: Expression, level: Level) -> Term:
    match expression:
        case Value():
            value = _value(expression, level)
            return value if expression.type == "decimal" else {"$toDecimal": value}
        case Constant(slot):
            return literal(_SHORTENING.create_decimal(level.values[slot]))
        case Arithmetic(operator, left, right):
            return {f"${operator}": [_decimal(left, level), _decimal(right, level)]}
        case _:
            assert_never(expression)


def _bound(expression: Expression, level: Level, *, trimmed: bool) -> Term:
    """With no operand below 1, no step underflows, and no product hides the digits of a side."""
    if isinstance(expression, Arithmetic):
        sides = [_bound(each, level, trimmed=trimmed) for each in (expression.left, expression.right)]
        return {"$multiply" if expression.operator == "multiply" else "$add": sides}
    size = {"$abs": _decimal(expression, level)}
    return {"$add": [{"$divide": [size, _LONG_ONE]} if trimmed else size, _ONE]}


def _float(expression: Expression, level: Level) -> Term:
    """An overflow is carried to the top as infinity or NaN, which keeps the nesting shallow."""
    match expression:
        case Value(field):
            value = _value(expression, level)
            return _decimal_as_float(value) if field.type == "decimal" else {"$toDouble": value}
        case Constant(type="integer" | "decimal") | Arithmetic(type="integer" | "decimal"):
            exact = _exact(expression, level, _far_from(0, _SAFE_AS_FLOAT))
            return let(_decimal_as_float("$$exact"), exact=exact)
        case Constant(slot):
            return literal(level.values[slot])
        case Arithmetic("divide", left, right):
            usable = {"$not": {"$in": ["$$this", [0, math.inf, -math.inf]]}}
            divisor = {"$first": {"$filter": {"input": [_float(right, level)], "cond": usable}}}
            return {"$divide": [_float(left, level), divisor]}
        case Arithmetic(operator, left, right):
            return {f"${operator}": [_float(left, level), _float(right, level)]}
        case _:
            assert_never(expression)


def _decimal_as_float(value: Term) -> Term:
    """The server takes a result below the normal floats for an error, as it does one above them."""
    raised = {"$convert": {"input": {"$multiply": [value, _ROOM]}, "to": "double", "onError": 0.0}}
    beyond = when({"$lt": [{"$abs": value}, 1]}, {"$divide": [raised, 1e300]})
    return {"$convert": {"input": value, "to": "double", "onError": beyond}}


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
