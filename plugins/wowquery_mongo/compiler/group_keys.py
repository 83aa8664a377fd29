"""The keys of groups."""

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
from wowquery_mongo.compiler.arithmetic import float_of, key_of
from wowquery_mongo.compiler.terms import (
    Level,
    Term,
    finite,
    let,
    literal,
    present,
    stored,
    when,
)

_WHOLE_UP_TO = Decimal128("1E+34")


class Bucket(NamedTuple):
    term: Term
    decode: Callable[[Any], Any]
    """Never given a null."""
    many: bool = False
    """The term is a list, and the row counts under each of its elements."""


def as_key(value: Any) -> Any:
    if isinstance(value, Decimal128):
        return value.to_decimal()
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else value


def bucket(key: GroupKey, level: Level) -> Bucket:
    value = key_of(key.value, level)
    match key:
        case Terms(Value(field), missing) if field.many:
            null = None if missing is None else literal(level.values[missing])
            each = {"$map": {"input": {"$ifNull": [value, []]}, "in": {"$ifNull": ["$$this", null]}}}
            distinct = let(when({"$eq": ["$$all", []]}, [null], "$$all"), all={"$setUnion": [each]})
            return Bucket(distinct, as_key, many=True)
        case Terms(_, missing):
            return Bucket(
                value if missing is None else {"$ifNull": [value, literal(level.values[missing])]}, as_key
            )
        case Floor(_, slot) if isinstance(interval := level.values[slot], float):
            return Bucket({"$floor": finite({"$divide": [float_of(key.value, level), interval]})}, int)
        case Floor(_, slot):
            return _exact_floor(value, level.values[slot])
        case Period(_, slot):
            return Bucket(let(when(present("$$v"), _period(level.values[slot])), v=value), int)
        case _:
            assert_never(key)


def _exact_floor(value: Term, interval: Decimal) -> Bucket:
    """Division rounds to 34 digits, which can make the floor one too high, but remainders are exact.

    They tell whether the true floor is odd. Past 34 digits no two values share a bucket, so the value
    stands for its own.
    """
    twice = EXACT.multiply(interval, 2).normalize(EXACT)
    if not decimal_fits(twice):
        raise QueryFailed("MongoDB cannot divide exactly by an interval of 34 digits: give it 33 at most")
    step, back = stored(interval), stored(interval.copy_negate())
    odd = when({"$lt": ["$$rest", 0]}, {"$gte": ["$$rest", back]}, {"$gte": ["$$rest", step]})
    agrees = {"$eq": [let(odd, rest={"$mod": ["$$v", stored(twice)]}), {"$ne": [{"$mod": ["$$q", 2]}, 0]}]}
    floor = when(
        {"$lt": [{"$abs": "$$ratio"}, _WHOLE_UP_TO]},
        {"floor": let(when(agrees, "$$q", {"$subtract": ["$$q", 1]}), q={"$floor": "$$ratio"})},
        {"floor": "$$ratio", "of": "$$v"},
    )

    def decode(key: dict[str, Any]) -> int:
        if "of" in key:
            return math.floor(Fraction(as_key(key["of"])) / Fraction(interval))
        return int(as_key(key["floor"]))

    return Bucket(let(when(present("$$v"), let(floor, ratio={"$divide": ["$$v", step]})), v=value), decode)


def _period(calendar: Calendar) -> Term:
    """Of `$$v`. It divides as a decimal, because a float holds only 53 bits."""

    def of_run(numbers: tuple[int, ...]) -> Term:
        return {"$arrayElemAt": [literal(list(map(stored, numbers))), "$$run"]}

    since = {"$subtract": [{"$toDecimal": {"$toLong": {"$floor": "$$v"}}}, of_run(calendar.starts)]}
    period = {"$add": [of_run(calendar.firsts), {"$toLong": {"$divide": [since, of_run(calendar.widths)]}}]}
    number = let({"$mod": [period, calendar.cycle]} if calendar.cycle else period, run=_run(calendar))
    inside = [{"$gte": ["$$v", stored(calendar.starts[0])]}, {"$lt": ["$$v", stored(calendar.end)]}]
    return when({"$and": inside}, number, -1)


def _run(calendar: Calendar) -> Term:
    """The last run that starts at or before `$$v`, by binary search."""
    last = len(calendar.starts) - 1
    strides = [1 << bit for bit in reversed(range(last.bit_length()))]
    start = {"$arrayElemAt": [literal(list(map(stored, calendar.starts))), "$$next"]}
    stride = let(
        when({"$lte": [start, "$$v"]}, "$$next", "$$value"),
        next={"$min": [{"$add": ["$$value", "$$this"]}, last]},
    )
    return {"$reduce": {"input": strides, "initialValue": 0, "in": stride}}
