"""Compiles expressions, and keeps arithmetic and sums of decimals exact.

The server silently rounds decimals to 34 digits. So beside an exact expression the pipeline works out a
*bound*, which has at least the size and the decimal places of every step. If the bound has a digit to spare,
nothing was rounded. If not, the pipeline fails on purpose.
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
    Term,
    TermContext,
    field_term,
    finite_or_null,
    is_present,
    let,
    literal,
    or_null,
    when,
)
from wowquery_mongo.documents import Document

DIGITS = 33
"""The most digits that a result can have and be known not to be rounded."""
TOO_MANY_DIGITS = "too many digits in "
"""Appears in the server's error message when a pipeline fails on purpose, rather than round."""

_HALF_THE_DIGITS = 17
_LEAST_EXPONENT = -6176


_SCALE_UP = Decimal128("1E+300")
_ONE = Decimal128("1")
_LONG_ONE = Decimal128(f"1.{'0' * DIGITS}")
"""Dividing by it drops a number's trailing zeros."""
_SAFE_TO_COMPARE, _SAFE_AS_FLOAT = Decimal128("1E-25"), Decimal128("1E-12")
"""Shares of the bound. A rounded result that is further than the first from an operand still compares with it
rightly. One that is further than the second from zero is still right as a float."""

# Shortens an operand to 34 digits so that it compares with every number of 33 digits as it did before.
_SHORTENING = create_decimal128_context()
_SHORTENING.rounding = ROUND_05UP


def key_term(expression: Expression, context: TermContext) -> Term:
    """An expression's value, in the form of a key of its type. It may be null, but is never missing."""
    if isinstance(expression, Value):
        return or_null(_value(expression, context))
    return (
        float_term(expression, context)
        if expression.type == "float"
        else _checked_decimal(expression, context)
    )


def float_term(expression: Expression, context: TermContext) -> Term:
    """An expression's value as a float, or null if that is not finite."""
    return finite_or_null(_unchecked_float(expression, context))


def comparands(expression: Expression, slot: Slot, context: TermContext) -> tuple[Term, object]:
    """A term and a key that compare with each other as the expression and the operand in `slot` do."""
    if expression.type == "float":
        return float_term(expression, context), context.values[slot]
    key = _SHORTENING.create_decimal(context.values[slot])
    return _checked_decimal(expression, context, _far_from(literal(key), _SAFE_TO_COMPARE)), key


def _value(value: Value, context: TermContext) -> Term:
    return field_term(value.field.steps, ROOT if value.root else context.base)


def _checked_decimal(expression: Expression, context: TermContext, may_round: Term = False) -> Term:
    """An expression as a decimal or null. The query fails if it may be rounded, unless `may_round`."""
    # Text that is no number makes `$toInt` fail. With a field in it, that cannot happen during planning.
    refusal = {"$toInt": {"$concat": [TOO_MANY_DIGITS, {"$type": "$_id"}]}}
    trimmed = when(may_have_rounded(_bound(expression, context, trimmed=True)), refusal, "$$result")
    checked = when(may_have_rounded("$$bound"), when(is_present("$$bound"), trimmed), "$$result")
    return let(
        when(may_round, "$$result", checked),
        result=_unchecked_decimal(expression, context),
        bound=_bound(expression, context, trimmed=False),
    )


def _far_from(number: Term, share: Decimal128) -> Term:
    """True if `$$result` differs from a number by more than this share of `$$bound`."""
    return {"$gt": [{"$abs": {"$subtract": ["$$result", number]}}, {"$multiply": ["$$bound", share]}]}


def _unchecked_decimal(expression: Expression, context: TermContext) -> Term:
    match expression:
        case Value():
            value = _value(expression, context)
            return value if expression.type == "decimal" else {"$toDecimal": value}
        case Constant(slot):
            return literal(_SHORTENING.create_decimal(context.values[slot]))
        case Arithmetic(operator, left, right):
            return {f"${operator}": [_unchecked_decimal(left, context), _unchecked_decimal(right, context)]}
        case _:
            assert_never(expression)


def _bound(expression: Expression, context: TermContext, *, trimmed: bool) -> Term:
    """An expression's bound, from its operands' magnitudes. `trimmed` drops their trailing zeros first.

    Each has 1 added, so that no step underflows and no product hides the digits of one side.
    """
    if isinstance(expression, Arithmetic):
        sides = [_bound(each, context, trimmed=trimmed) for each in (expression.left, expression.right)]
        return {"$multiply" if expression.operator == "multiply" else "$add": sides}
    size = {"$abs": _unchecked_decimal(expression, context)}
    return {"$add": [{"$divide": [size, _LONG_ONE]} if trimmed else size, _ONE]}


def _unchecked_float(expression: Expression, context: TermContext) -> Term:
    """An expression as a float. An overflow is carried up as infinity or NaN, to keep the nesting shallow."""
    match expression:
        case Value(field):
            value = _value(expression, context)
            return _decimal_as_float(value) if field.type == "decimal" else {"$toDouble": value}
        case Constant(type="integer" | "decimal") | Arithmetic(type="integer" | "decimal"):
            exact = _checked_decimal(expression, context, _far_from(0, _SAFE_AS_FLOAT))
            return let(_decimal_as_float("$$exact"), exact=exact)
        case Constant(slot):
            return literal(context.values[slot])
        case Arithmetic("divide", left, right):
            usable = {"$not": {"$in": ["$$this", [0, math.inf, -math.inf]]}}
            divisor = {"$first": {"$filter": {"input": [_unchecked_float(right, context)], "cond": usable}}}
            return {"$divide": [_unchecked_float(left, context), divisor]}
        case Arithmetic(operator, left, right):
            return {f"${operator}": [_unchecked_float(left, context), _unchecked_float(right, context)]}
        case _:
            assert_never(expression)


def _decimal_as_float(value: Term) -> Term:
    """Convert a decimal to a float, or to null if it is too large.

    The server also fails on one below the normal floats, so that is scaled up, converted and scaled back.
    """
    raised = {"$convert": {"input": {"$multiply": [value, _SCALE_UP]}, "to": "double", "onError": 0.0}}
    beyond = when({"$lt": [{"$abs": value}, 1]}, {"$divide": [raised, 1e300]})
    return {"$convert": {"input": value, "to": "double", "onError": beyond}}


def may_have_rounded(sum_of_magnitudes: Term) -> Term:
    """True unless this sum has a digit to spare, in which case no sum of the same values was rounded.

    That holds in any order of adding. Multiplying by 1.0 appends a zero only to a number with room for it.
    """
    longer = {"$multiply": [sum_of_magnitudes, Decimal128("1.0")]}
    return {"$eq": [{"$toString": sum_of_magnitudes}, {"$toString": longer}]}


def split_decimal(value: Term) -> Term:
    """Split a value that is not null into (`whole` + `fraction`) * 10 ** `exponent`.

    Each part has some 17 digits, so the server adds up those of one exponent exactly.
    """
    magnitude = {"$toInt": {"$floor": {"$log10": {"$abs": value}}}}
    exponent = when(
        {"$eq": [value, 0]}, 0, {"$max": [{"$subtract": [magnitude, _HALF_THE_DIGITS]}, _LEAST_EXPONENT]}
    )
    scaled = {"$divide": [value, {"$toDecimal": {"$concat": ["1E", {"$toString": "$$exponent"}]}}]}
    fraction = {"$mod": ["$$scaled", 1]}
    parts = {"exponent": "$$exponent", "whole": {"$subtract": ["$$scaled", fraction]}, "fraction": fraction}

    return let(let(parts, scaled=scaled), exponent=exponent)


def add_split_sums(sums_of_halves: Sequence[Document]) -> Decimal:
    """The exact total, in Python, of the server's sums of `split_decimal` parts for each exponent."""
    with decimal.localcontext(EXACT):
        parts = [
            (part["whole"].to_decimal() + part["fraction"].to_decimal()).scaleb(part["exponent"]).normalize()
            for part in sums_of_halves
        ]
        return sum(parts, Decimal(0))
