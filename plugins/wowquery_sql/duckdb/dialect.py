"""The SQL that DuckDB needs for a query. It is PostgreSQL's, but for numbers and lists of operands."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.base import PGDialect

from wowquery.spi.plan import Arithmetic, Constant, Value, too_many_digits
from wowquery.spi.store import ValueType
from wowquery_sql.dialect import ResolveValue, binary_op
from wowquery_sql.errors import Overflow
from wowquery_sql.fields import Sql, SqlCodec, TypedSql
from wowquery_sql.fixed_point import ScaledSql, field_places, fixed_point, places_of, scaled_arithmetic
from wowquery_sql.postgresql.dialect import PostgresDialect
from wowquery_sql.statements import NamedType, TextCast, inline, operand

MAX_DIGITS = 38
"""The most that a DuckDB decimal has."""
NARROW_DIGITS = 18
"""A decimal of up to so many digits is a 64-bit integer in DuckDB, and several times as fast."""
SQL_TYPES: Mapping[ValueType, str] = {
    "text": "VARCHAR",
    "uuid": "UUID",
    "boolean": "BOOLEAN",
    "integer": "BIGINT",
    "float": "DOUBLE",
    "decimal": f"DECIMAL({MAX_DIGITS},0)",
    "instant": "TIMESTAMP WITH TIME ZONE",
    "date": "DATE",
    "time": "TIME",
    "duration": "INTERVAL",
}
"""The DuckDB type that holds each declared type."""

_BIGINT, _HUGEINT = TextCast("BIGINT"), TextCast("HUGEINT")
_FEW_PLACES = 8
"""A narrow decimal with no more places than this can be scaled to a whole number without widening."""
_SHARE_PLACES = 8
"""The most places of a share from 0 to 1 that is given to DuckDB's own percentile."""


class _FixedDecimal(TextCast):
    """A decimal type with a fixed number of places, by default DuckDB's widest."""

    def __init__(self, places: int, digits: int = MAX_DIGITS) -> None:
        super().__init__(f"DECIMAL({digits}, {places})")
        self.places = places
        self.digits = digits


def double_via_text(number: Sql) -> Sql:
    """Convert a number to a double by way of its text.

    A direct cast makes 0.10000000149 of a FLOAT's 0.1, and rounds a long decimal twice.
    """
    return sa.cast(sa.cast(number, sa.Text), sa.Double)


def decimal_key_sql(number: Sql, places: int, digits: int = MAX_DIGITS) -> TypedSql:
    """A number as an exact decimal key with a fixed number of places."""
    return _decimal_key(ScaledSql(sa.cast(number, _FixedDecimal(places, digits)), places), digits)


def _decimal_key(decimal: ScaledSql, digits: int = MAX_DIGITS) -> TypedSql:
    """The key of a decimal that has its places already, and at most so many digits."""
    codec = SqlCodec(
        _FixedDecimal(decimal.places, digits),
        lambda units: f"{Decimal(f'{units}E-{decimal.places}'):f}",
        as_float=double_via_text,
    )
    return fixed_point(decimal, codec, range(1 - 10**digits, 10**digits))


def key_list(codec: SqlCodec, slot: int | tuple[int, ...], encode: Callable[[Any], list[Any]]) -> Sql:
    """A parameter that is a list of a codec's type, which `encode` makes of a slot's keys."""
    name = codec.type.name if isinstance(codec.type, NamedType) else codec.type.compile(DuckdbDialect.sql)
    keys = operand(slot, NamedType(f"{name}[]"), encode)
    return sa.cast(keys, keys.type)


class DuckdbDialect(PostgresDialect):
    """PostgreSQL's dialect, with exact arithmetic done in fixed-point decimals of at most 38 digits."""

    sql = PGDialect(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]
    compares_rows = False
    integer_division = "//"
    exact_digits = MAX_DIGITS
    # A column such as DECIMAL(38, 18) mostly has zeros in its last places, which leave a product no room.
    result_places = (MAX_DIGITS, 24)

    def in_list(self, value: Sql, codec: SqlCodec, slot: int | tuple[int, ...]) -> Sql:
        keys = key_list(codec, slot, lambda keys: list(map(codec.encode, keys)))
        return value.in_(sa.select(sa.func.unnest(keys)))

    def as_float(self, typed: TypedSql, *, quick: bool) -> Sql:
        return typed.codec.as_float(typed.sql)

    def overflow(self, beside: Sql) -> Sql:
        return sa.literal_column("(CAST(127 AS TINYINT) + CAST(127 AS TINYINT))")

    def exact_arithmetic(
        self, expression: Arithmetic | Constant, bind: ResolveValue, places: int, *, quick: bool
    ) -> TypedSql:
        def column_places(value: Value) -> int:
            type_ = bind(value).codec.type
            return type_.places if isinstance(type_, _FixedDecimal) else 0

        places_taken = field_places(expression, column_places, places)
        if places_of(expression, places_taken) > MAX_DIGITS:
            raise too_many_digits(MAX_DIGITS)

        def leaf(node: Value | Constant) -> ScaledSql:
            if isinstance(node, Constant):
                return ScaledSql(_constant(node), node.places)
            typed, kept = bind(node), places_taken(node)
            value, type_ = typed.sql, typed.codec.type
            # DuckDB computes with narrow decimals in 64 bits, and fails where a result needs more.
            if quick and node.type == "integer":
                return ScaledSql(self._as_narrow_decimal(value), 0)
            if quick and isinstance(type_, _FixedDecimal) and kept == type_.places:
                return ScaledSql(value, kept)
            if kept < column_places(node):
                cut = sa.func.trunc(value, inline(kept))
                value = sa.case((cut != value, self.overflow(value)), else_=cut)
            return ScaledSql(sa.cast(value, _FixedDecimal(kept)), kept)

        return _decimal_key(scaled_arithmetic(expression, leaf, _one))

    def _as_narrow_decimal(self, integer: Sql) -> Sql:
        most = 10**NARROW_DIGITS - 1
        too_long = sa.or_(integer > inline(most), integer < inline(-most))
        return sa.cast(
            sa.case((too_long, self.overflow(integer)), else_=integer), _FixedDecimal(0, NARROW_DIGITS)
        )

    def float_arithmetic(self, left: Sql, operator: str, right: Sql, *, quick: bool) -> Sql:
        return super().float_arithmetic(left, operator, right, quick=True)

    def finite(self, value: Sql) -> Sql:
        return sa.case((sa.func.isfinite(value), value))

    def quotient(self, typed: TypedSql, slot: int, *, quick: bool) -> TypedSql:
        type_, value, places = typed.codec.type, typed.sql, 0
        is_wide = isinstance(type_, _FixedDecimal) and (
            type_.digits > NARROW_DIGITS or type_.places > _FEW_PLACES
        )
        whole = _BIGINT if quick and not is_wide else _HUGEINT
        if isinstance(type_, _FixedDecimal):
            places = type_.places
            as_text = sa.func.replace(sa.cast(value, sa.Text), inline("."), inline(""))
            value = as_text if whole is _HUGEINT else binary_op(value, "*", inline(10**places))

        def part(index: int) -> Sql:
            most = NARROW_DIGITS if whole is _BIGINT else MAX_DIGITS
            return operand(slot, whole, lambda interval: _ratio(interval, places, most)[index])

        scaled = sa.Grouping(sa.cast(value, whole).op("*")(part(1)))
        # DuckDB's division rounds towards zero.
        lowered = binary_op(scaled, "-", binary_op(part(0), "-", inline(1)))
        dividend = sa.case((typed.sql < inline(0), lowered), else_=scaled)
        return TypedSql(binary_op(dividend, "//", part(0)), SqlCodec(whole))

    def exact_sum(self, typed: TypedSql, *, quick: bool) -> TypedSql:
        return TypedSql(sa.func.sum(typed.sql), typed.codec)

    def first_or_last(self, value: Sql, order: Sequence[Sql], kept: Sql, *, last: bool) -> Sql:
        return sa.Function("arg_max" if last else "arg_min", value, sa.func.row(*order)).filter(kept)

    def percentile(self, value: Sql, slot: int) -> Sql:
        # Given a decimal, and not a float, DuckDB works the rank out exactly.
        return sa.func.quantile_disc(
            value, operand(slot, _FixedDecimal(_SHARE_PLACES, NARROW_DIGITS), _share)
        )


def _share(percent: Decimal) -> str:
    units = Fraction(percent) * 10 ** (_SHARE_PLACES - 2)
    if units.denominator != 1:
        raise Overflow
    return f"{Decimal(f'{units}E-{_SHARE_PLACES}'):f}"


def _constant(node: Constant) -> Sql:
    def as_text(number: Decimal) -> str:
        if number.adjusted() + node.places >= MAX_DIGITS:
            raise Overflow
        return f"{number:f}"

    return operand(node.slot, _FixedDecimal(node.places), as_text)


def _one(places: int) -> Sql:
    """The number 1 with so many places, by which a decimal is multiplied to give it more.

    A product that overflows fails with `Overflow`, which a cast to more places would not.
    """
    if places == MAX_DIGITS:
        raise too_many_digits(MAX_DIGITS)
    return sa.cast(inline(1), _FixedDecimal(places))


def _ratio(interval: Decimal, places: int, digits: int) -> list[str]:
    """A histogram's interval, in units of a decimal's last place, as a numerator and a denominator."""
    ratio = (Fraction(interval) * 10**places).as_integer_ratio()
    if max(ratio) >= 10**digits:
        raise Overflow
    return list(map(str, ratio))
