"""Compiles the keys of a grouping: plain values, a histogram's buckets and calendar periods."""

import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple, assert_never

from bson import Decimal128

from wowquery import QueryFailed
from wowquery.model.codec.exact import EXACT
from wowquery.model.schema.keys import decimal_fits
from wowquery.spi.plan import Calendar, Floor, GroupKey, Period, Terms, Value
from wowquery_mongo.compiler.arithmetic import float_term, key_term
from wowquery_mongo.compiler.terms import (
    Term,
    TermContext,
    bson_key,
    finite_or_null,
    is_present,
    let,
    literal,
    when,
)

_WHOLE_UP_TO = Decimal128("1E+34")


class CompiledKey(NamedTuple):
    """The term that the server groups by, and how to decode its values."""

    term: Term
    decode: Callable[[Any], Any]
    """Turns the server's value into the group's key. It is never given a null."""
    many: bool = False
    """Whether the term is a list, so that a row counts under each of its elements."""


def decode_key(value: Any) -> Any:
    """Turn a BSON value into a key: `Decimal128` into `Decimal`, and the driver's `Int64` into `int`."""
    if isinstance(value, Decimal128):
        return value.to_decimal()
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else value


def compile_key(key: GroupKey, context: TermContext) -> CompiledKey:
    """Compile one key of a grouping."""
    value = key_term(key.value, context)
    match key:
        case Terms(Value(field), missing) if field.many:
            null = None if missing is None else literal(context.values[missing])
            each = {"$map": {"input": {"$ifNull": [value, []]}, "in": {"$ifNull": ["$$this", null]}}}
            distinct = let(when({"$eq": ["$$all", []]}, [null], "$$all"), all={"$setUnion": [each]})
            return CompiledKey(distinct, decode_key, many=True)
        case Terms(_, missing):
            return CompiledKey(
                value if missing is None else {"$ifNull": [value, literal(context.values[missing])]},
                decode_key,
            )
        case Floor(_, slot) if isinstance(interval := context.values[slot], float):
            return CompiledKey(
                {"$floor": finite_or_null({"$divide": [float_term(key.value, context), interval]})}, int
            )
        case Floor(_, slot):
            return _exact_floor(value, context.values[slot])
        case Period(_, slot):
            return CompiledKey(
                let(when(is_present("$$v"), _period_number(context.values[slot])), v=value), int
            )
        case _:
            assert_never(key)


def _exact_floor(value: Term, interval: Decimal) -> CompiledKey:
    """The number of a value's histogram bucket, `floor(value / interval)`, exactly.

    Division rounds to 34 digits, which can make the floor one too high. But remainders are exact, and tell
    whether the true floor is odd. Past 34 digits no two values share a bucket, so the value itself is
    returned and divided here.
    """
    twice = EXACT.multiply(interval, 2).normalize(EXACT)
    if not decimal_fits(twice):
        raise QueryFailed("MongoDB cannot divide exactly by an interval of 34 digits: give it 33 at most")
    step, back = bson_key(interval), bson_key(interval.copy_negate())
    odd = when({"$lt": ["$$rest", 0]}, {"$gte": ["$$rest", back]}, {"$gte": ["$$rest", step]})
    agrees = {"$eq": [let(odd, rest={"$mod": ["$$v", bson_key(twice)]}), {"$ne": [{"$mod": ["$$q", 2]}, 0]}]}
    floor = when(
        {"$lt": [{"$abs": "$$ratio"}, _WHOLE_UP_TO]},
        {"floor": let(when(agrees, "$$q", {"$subtract": ["$$q", 1]}), q={"$floor": "$$ratio"})},
        {"floor": "$$ratio", "of": "$$v"},
    )

    def decode(key: dict[str, Any]) -> int:
        if "of" in key:
            return math.floor(Fraction(decode_key(key["of"])) / Fraction(interval))
        return int(decode_key(key["floor"]))

    return CompiledKey(
        let(when(is_present("$$v"), let(floor, ratio={"$divide": ["$$v", step]})), v=value), decode
    )


def _period_number(calendar: Calendar) -> Term:
    """The number of the period that `$$v` is in. It divides as a decimal, since a float has only 53 bits."""

    def of_run(numbers: tuple[int, ...]) -> Term:
        return {"$arrayElemAt": [literal(list(map(bson_key, numbers))), "$$run"]}

    since = {"$subtract": [{"$toDecimal": {"$toLong": {"$floor": "$$v"}}}, of_run(calendar.starts)]}
    period = {"$add": [of_run(calendar.firsts), {"$toLong": {"$divide": [since, of_run(calendar.widths)]}}]}
    number = let(
        {"$mod": [period, calendar.cycle]} if calendar.cycle else period, run=_calendar_run(calendar)
    )
    inside = [{"$gte": ["$$v", bson_key(calendar.starts[0])]}, {"$lt": ["$$v", bson_key(calendar.end)]}]
    return when({"$and": inside}, number, -1)


def _calendar_run(calendar: Calendar) -> Term:
    """The index of the calendar's last run of periods that starts at or before `$$v`, by binary search."""
    last = len(calendar.starts) - 1
    strides = [1 << bit for bit in reversed(range(last.bit_length()))]
    start = {"$arrayElemAt": [literal(list(map(bson_key, calendar.starts))), "$$next"]}
    stride = let(
        when({"$lte": [start, "$$v"]}, "$$next", "$$value"),
        next={"$min": [{"$add": ["$$value", "$$this"]}, last]},
    )
    return {"$reduce": {"input": strides, "initialValue": 0, "in": stride}}
