"""Exact decimal arithmetic for servers that hold a number as a whole count of units, such as cents.

The SQLite and DuckDB dialects use it.
"""

import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

from wowquery.spi.plan import Arithmetic, Constant, Expression, Value
from wowquery_sql.dialect import OPERATORS, binary_op, degree
from wowquery_sql.fields import ComparisonOrIn, Sql, SqlCodec, TypedSql
from wowquery_sql.statements import operand


class ScaledSql(NamedTuple):
    """The SQL of a number, and how many decimal places the number has."""

    sql: Sql
    places: int


def places_of(expression: Expression, of_field: Callable[[Value], int]) -> int:
    """How many decimal places an expression's result has, given those of each field."""
    return degree(expression, lambda each: of_field(each) if isinstance(each, Value) else each.places)


def field_places(expression: Expression, held: Callable[[Value], int], most: int) -> Callable[[Value], int]:
    """Choose the decimal places to read each field with.

    That is fewer than it is stored with (`held`) if the result would otherwise have more than `most`.
    """

    def at_most(places: int) -> Callable[[Value], int]:
        return lambda value: min(held(value), places)

    choices = map(at_most, range(most, 0, -1))
    return next((each for each in choices if places_of(expression, each) <= most), at_most(0))


def scaled_arithmetic(
    expression: Expression, leaf: Callable[[Value | Constant], ScaledSql], one: Callable[[int], Sql]
) -> ScaledSql:
    """Compile an expression, bringing both sides of each sum to the same number of places.

    `leaf` compiles an operand, and `one` gives the number 1 with so many places. What an overflow does is up
    to the server.
    """
    if not isinstance(expression, Arithmetic):
        return leaf(expression)
    sides = scaled_arithmetic(expression.left, leaf, one), scaled_arithmetic(expression.right, leaf, one)
    if expression.operator == "multiply":
        return ScaledSql(binary_op(sides[0].sql, "*", sides[1].sql), sides[0].places + sides[1].places)
    most = max(side.places for side in sides)
    left, right = (
        sql if places == most else binary_op(sql, "*", one(most - places)) for sql, places in sides
    )
    return ScaledSql(binary_op(left, OPERATORS[expression.operator], right), most)


def fixed_point(value: ScaledSql, codec: SqlCodec, held: range) -> TypedSql:
    """Wrap a fixed-point number so that it compares exactly with any decimal operand.

    Its count of units lies in `held`, and `codec` encodes such a count. The server would round an operand, so
    each is first moved to a value that the number can have.
    """

    def in_units(key: Decimal) -> Fraction:
        return Fraction(key) * Fraction(10) ** value.places

    def encoded(units: Fraction | int) -> Any:
        return codec.encode(int(units)) if units.denominator == 1 and int(units) in held else None

    def test(test: ComparisonOrIn, slot: int) -> Sql | None:
        def least(key: Decimal) -> Any:
            units = in_units(key)
            return encoded(max(math.floor(units) + 1 if test == "gt" else math.ceil(units), held[0]))

        def greatest(key: Decimal) -> Any:
            units = in_units(key)
            return encoded(min(math.ceil(units) - 1 if test == "lt" else math.floor(units), held[-1]))

        if test in ("gt", "gte"):
            return value.sql >= operand(slot, codec.type, least)
        return value.sql <= operand(slot, codec.type, greatest) if test in ("lt", "lte") else None

    keyed = SqlCodec(codec.type, lambda key: encoded(in_units(key)), codec.decode, codec.as_float)
    return TypedSql(value.sql, keyed, custom_test=test)
