"""`SqliteDialect`: SQLite's SQL for queries, with exact decimal arithmetic, which SQLite lacks.

The `wow_` functions are Python's, from `numbers` and `connection`. A call back into Python needs the GIL,
which a busy loop can withhold for milliseconds, so none is made for each row of ordinary data.
"""

from collections.abc import Callable, Iterator
from decimal import Decimal
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import sqlite
from sqlalchemy.sql.operators import custom_op

from wowquery.model.codec.exact import EXACT
from wowquery.model.schema.text import case_variants
from wowquery.spi.plan import Arithmetic, Constant, Expression, TextMatch, Value
from wowquery_sql.dialect import Dialect, ResolveValue, binary_op, degree
from wowquery_sql.errors import Overflow
from wowquery_sql.fields import SelectSql, Sql, SqlCodec, TypedSql
from wowquery_sql.fixed_point import ScaledSql, field_places, fixed_point, places_of, scaled_arithmetic
from wowquery_sql.sqlite.numbers import PLACES, decimal_from, decimal_key, float_from, float_key
from wowquery_sql.statements import inline, operand

_INFINITY = sa.literal_column("9e999", sa.Double)
_LONGEST_PATTERN = 2000
_CONFUSED_BY_GLOB = frozenset("\ufffd\ufffe\uffff")
_INTEGERS = range(-(2**63), 2**63)
_MAX_FACTORS = 8
"""The limit on factors in integer arithmetic. More could overflow a float as well, and end as null."""
_MAX_WORDS = 31
"""The limit on its operands and operators. More could nest too deeply for the parser."""


class _Units(sa.Integer):
    """The SQL type of a decimal that is held as a whole count of its last place."""

    def __init__(self, places: int) -> None:
        self.places = places


def _let(body: Callable[[Sql], Sql], value: Sql) -> Sql:
    """`body(value)`, with the value evaluated only once.

    SQLite never copies a subquery with no FROM into the places that use it.
    """
    if isinstance(value, sa.ColumnClause):
        return body(value)
    row = sa.select(value.label("a")).correlate_except(None).subquery()
    return sa.select(body(row.c.a)).select_from(row).scalar_subquery()


def _millionths(key: Sql) -> Sql:
    """The count of millionths at the end of a decimal's key, or 0 if it has none."""
    return sa.cast(sa.func.substr(key, sa.func.instr(key, inline("=")) + inline(1)), sa.Integer)


def _lacks_millionths(key: Sql) -> Sql:
    """The test that a decimal's key ends with no count of millionths."""
    return sa.func.substr(key, inline(-1)) == inline("=")


def _decimal_as_float(key: Sql) -> Sql:
    units = _millionths(key)
    small = key.between(inline(decimal_key(-9 * 10**9)), inline(decimal_key(9 * 10**9)))
    return sa.case(
        (_lacks_millionths(key), sa.func.wow_decimal_as_float(key)),
        (small, binary_op(units, "/", inline(10.0**PLACES))),
        else_=_units_as_float(units, PLACES),
    )


def _units_as_float(units: Sql, places: int) -> Sql:
    """The nearest float, which a division gives only if both of its sides are exact as floats."""
    exact: list[tuple[Sql, Sql]] = [
        (units.between(inline(-(2**53)), inline(2**53)), binary_op(units, "/", inline(10.0**places)))
    ]
    if places >= 4:
        fewer = binary_op(binary_op(units, "/", inline(10**4)), "/", inline(10.0 ** (places - 4)))
        exact.append((binary_op(units, "%", inline(10**4)) == inline(0), fewer))
    return sa.case(*exact, (units.is_not(None), sa.func.wow_units_as_float(units, inline(places))))


def _float_from(key: Sql) -> Sql:
    """Read a `float_key`. SQLite can be one bit off, and more at the range's ends, where Python reads it."""
    extreme = key.bool_op("GLOB")(inline("*e[-+][0-9][0-9][0-9]"))
    return sa.case(
        (extreme, sa.func.wow_float_from(key)), else_=sa.cast(sa.func.substr(key, inline(17)), sa.Double)
    )


DOCUMENT_FLOAT = SqlCodec(sa.Text(), float_key, float_from, partial(_let, _float_from))
DECIMAL = SqlCodec(sa.Text(), decimal_key, decimal_from, partial(_let, _decimal_as_float))


class SqliteDialect(Dialect):
    """The `Dialect` of SQLite. Exact numbers are 64-bit integers if they fit, and else go to Python."""

    sql = sqlite.dialect()
    has_statistics = False
    shares_aggregates = False
    result_places = (12, 8)

    def order_term(self, value: Sql, *, descending: bool, nullable: bool = True) -> Sql:
        return value.desc() if descending else value.asc()

    def in_list(self, value: Sql, codec: SqlCodec, slot: int | tuple[int, ...]) -> Sql:
        floats = isinstance(codec.type, sa.Float)
        encode: Callable[[Any], Any] = repr if floats else codec.encode
        keys = operand(slot, sa.Text(), lambda keys: msgspec.json.encode(list(map(encode, keys))).decode())
        each = sa.func.json_each(keys).table_valued("value").c.value
        return value.in_(sa.select(sa.func.wow_float(each) if floats else each))

    def position(self, text: Sql, part: Sql) -> Sql:
        return sa.func.instr(text, part)

    def match_ignoring_case(self, typed: TypedSql, match: TextMatch, test: Callable[[Sql], Sql]) -> Sql:
        encode = typed.codec.encode
        pattern = operand(match.slot, sa.Text(), lambda part: _pattern(encode(part), match.where))
        settled = operand(match.slot, sa.Integer(), lambda part: _settled_by_pattern(encode(part)))
        recheck = sa.or_(settled == inline(1), test(sa.func.wow_fold(typed.sql)))
        return sa.and_(typed.sql.bool_op("GLOB")(pattern), recheck)

    def as_float(self, typed: TypedSql, *, quick: bool) -> Sql:
        if not quick and typed.codec is DOCUMENT_FLOAT:
            return sa.func.wow_float_from(typed.sql)
        number = typed.codec.as_float(typed.sql)
        return self.finite(number) if typed.codec is DECIMAL else number

    def overflow(self, other_tables: Sql) -> Sql:
        return sa.func.wow_overflow()

    def exact_arithmetic(
        self, expression: Arithmetic | Constant, resolve: ResolveValue, places: int, *, quick: bool
    ) -> TypedSql:
        places_for = field_places(expression, lambda value: PLACES * (value.type == "decimal"), places)
        words = list(_postfix(expression, resolve))
        small = len(words) <= _MAX_WORDS and degree(expression, lambda each: 1) <= _MAX_FACTORS
        if quick and small and places_of(expression, places_for) <= places:
            return self._in_integers(expression, resolve, places_for)
        spaced = reduce(lambda text, word: text.concat(inline(" ")).concat(word), words, inline(""))
        return TypedSql(sa.func.wow_exact(spaced), DECIMAL)

    def _in_integers(
        self, expression: Expression, resolve: ResolveValue, places_for: Callable[[Value], int]
    ) -> TypedSql:
        """Exact arithmetic in 64-bit integers. A step that overflows gives a float, as do all later ones."""

        def leaf(node: Value | Constant) -> ScaledSql:
            if isinstance(node, Constant):
                return ScaledSql(operand(node.slot, sa.Integer(), partial(_whole, node.places)), node.places)
            value, places = resolve(node).sql, places_for(node)
            return ScaledSql(
                value if node.type == "integer" else _let(partial(_units, places), value), places
            )

        def checked(units: Sql) -> Sql:
            return sa.case((sa.func.typeof(units) == inline("real"), self.overflow(units)), else_=units)

        units, places = scaled_arithmetic(expression, leaf, lambda places: inline(10**places))
        codec = SqlCodec(
            _Units(places),
            decode=lambda units: EXACT.scaleb(units, -places),
            as_float=partial(_let, lambda units: _units_as_float(units, places)),
        )
        return fixed_point(ScaledSql(_let(checked, units), places), codec, _INTEGERS)

    def finite(self, value: Sql) -> Sql:
        return sa.func.nullif(sa.func.nullif(value, _INFINITY), -_INFINITY)

    def floor(self, value: Sql) -> Sql:
        # SQLite's own floor() is a build option.
        cut = sa.cast(value, sa.Integer)
        return sa.case(
            (sa.func.abs(value) < inline(2**53), cut - sa.cast(value < cut, sa.Integer)), else_=value
        )

    def quotient(self, typed: TypedSql, slot: int, *, quick: bool) -> TypedSql:
        interval, places = operand(slot, sa.Text(), str), _places(typed.codec)
        keyed = typed.codec is DECIMAL
        divisor = operand(slot, sa.Integer(), lambda interval: _scaled(interval, places))

        def exactly(value: Sql) -> Sql:
            return sa.case((value.is_not(None), sa.func.wow_quotient(value, inline(places), interval)))

        def in_integers(value: Sql) -> Sql:
            whole = sa.case((sa.not_(_lacks_millionths(value)), _millionths(value))) if keyed else value
            below = sa.cast(whole.op("%", precedence=8)(divisor) < inline(0), sa.Integer)
            divided = whole.op("/", precedence=8)(divisor) - below
            either = sa.func.coalesce(divided, sa.func.wow_small_quotient(value, inline(places), interval))
            return sa.case((value.is_not(None), either))

        if quick:
            return TypedSql(_let(in_integers, typed.sql), SqlCodec(sa.Integer()))
        return TypedSql(_let(exactly, typed.sql), DECIMAL)

    def exact_sum(self, typed: TypedSql, *, quick: bool) -> TypedSql:
        value, places = typed.sql, _places(typed.codec)
        others: Sql = sa.null()
        if typed.codec is DECIMAL:
            others = sa.func.group_concat(value).filter(_lacks_millionths(value))
            value = _millionths(value)
        whole = quick and not isinstance(typed.codec.type, _Units)
        high = sa.null() if whole else sa.func.sum(value.op(">>")(inline(32)))
        low = sa.func.sum(value if whole else value.op("&")(inline(2**32 - 1)))
        return TypedSql(sa.func.wow_total(high, low, inline(places), others), DECIMAL)

    def variance(self, value: Sql, mean: Callable[[], Sql]) -> Sql:
        deviation = value - mean()
        # The second term takes out the rounding of the mean.
        spread = sa.func.avg(deviation * deviation) - sa.func.avg(deviation) * sa.func.avg(deviation)
        return sa.func.max(spread, inline(0.0))

    def in_subquery(self, value: Sql, found: SelectSql) -> Sql:
        return value.in_(found)

    def for_each(self, outer: sa.FromClause, row_ids: SelectSql) -> SelectSql:
        # There is no LATERAL.
        [row_id] = row_ids.selected_columns
        return sa.select(row_id).select_from(outer).where(row_id.in_(row_ids))

    def unindexed(self, value: Sql) -> Sql:
        return sa.UnaryExpression(sa.Grouping(value), operator=custom_op("+"))


def _places(codec: SqlCodec) -> int:
    if isinstance(codec.type, _Units):
        return codec.type.places
    return PLACES if codec is DECIMAL else 0


def _units(places: int, key: Sql) -> Sql:
    """A decimal's key as a count of units with so many places, or a float if it is no whole count."""
    units, inexact = _millionths(key), _lacks_millionths(key)
    if places < PLACES:
        dropped = inline(10 ** (PLACES - places))
        inexact = sa.or_(inexact, binary_op(units, "%", dropped) != inline(0))
        units = binary_op(units, "/", dropped)
    return sa.case((inexact, inline(0.5)), else_=units)


def _whole(places: int, number: Decimal) -> int:
    if (units := int(number.scaleb(places, EXACT))) not in _INTEGERS:
        raise Overflow
    return units


def _postfix(expression: Expression, resolve: ResolveValue) -> Iterator[Sql]:
    """An expression's words in postfix order, for `wow_exact`."""
    if isinstance(expression, Arithmetic):
        yield from (*_postfix(expression.left, resolve), *_postfix(expression.right, resolve))
        yield inline(expression.operator)
    elif isinstance(expression, Value):
        yield resolve(expression).sql
    else:
        yield operand(expression.slot, sa.Text(), str)


def _scaled(interval: Decimal, places: int) -> int | None:
    scaled = Fraction(interval) * 10**places
    return int(scaled) if scaled.denominator == 1 and scaled < 2**63 else None


def _pattern(part: str, where: str) -> str:
    """A GLOB with a class for each character's cases. Of a long part it holds only one end."""
    kept = part[-_LONGEST_PATTERN:] if where == "ends-with" else part[:_LONGEST_PATTERN]
    classes = "".join(
        f"[{each}]" if len(each) > 1 or each in "*?[" else each for each in map(case_variants, kept)
    )
    return f"{'' if where == 'starts-with' else '*'}{classes}{'' if where == 'ends-with' else '*'}"


def _settled_by_pattern(part: str) -> bool:
    """Whether the GLOB alone decides the match, so that Python need not check it again."""
    return len(part) <= _LONGEST_PATTERN and _CONFUSED_BY_GLOB.isdisjoint(part)
