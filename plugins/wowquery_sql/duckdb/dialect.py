"""DuckDB's SQL, which is PostgreSQL's but for its numbers and its lists."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.base import PGDialect

from wowquery.spi import ValueType
from wowquery_sql.bindings import Binding, Codec, Sql
from wowquery_sql.dialect import Overflow
from wowquery_sql.postgresql.dialect import PostgresDialect
from wowquery_sql.statements import Named, Spelt, inline, operand

DIGITS = 38
HELD_AS: Mapping[ValueType, str] = {
    "text": "VARCHAR",
    "uuid": "UUID",
    "boolean": "BOOLEAN",
    "integer": "BIGINT",
    "float": "DOUBLE",
    "decimal": f"DECIMAL({DIGITS},0)",
    "instant": "TIMESTAMP WITH TIME ZONE",
    "date": "DATE",
    "time": "TIME",
    "duration": "INTERVAL",
}

_HUGE = Spelt("HUGEINT")


class Fixed(Spelt):
    """A decimal with a fixed number of places."""

    def __init__(self, places: int) -> None:
        super().__init__(f"DECIMAL({DIGITS}, {places})")
        self.places = places


class DuckdbDialect(PostgresDialect):
    sql = PGDialect(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]
    compares_rows = False
    integer_division = "//"

    def among(self, value: Sql, codec: Codec, slot: int | tuple[int, ...]) -> Sql:
        name = codec.type.name if isinstance(codec.type, Named) else codec.type.compile(self.sql)
        keys = operand(slot, Named(f"{name}[]"), lambda keys: list(map(codec.encode, keys)))
        return value.in_(sa.select(sa.func.unnest(sa.cast(keys, keys.type))))

    def as_float(self, binding: Binding, *, quick: bool) -> Sql:
        return binding.codec.as_float(binding.sql)

    def finite(self, value: Sql) -> Sql:
        return sa.case((sa.func.isfinite(value), value))

    def quotient(self, binding: Binding, slot: int, *, quick: bool) -> Binding:
        type_, value, places = binding.codec.type, binding.sql, 0
        if isinstance(type_, Fixed):
            value, places = sa.func.replace(sa.cast(value, sa.Text), inline("."), inline("")), type_.places

        def part(index: int) -> Sql:
            return operand(slot, _HUGE, lambda interval: _ratio(interval, places)[index])

        scaled = sa.Grouping(sa.cast(value, _HUGE).op("*")(part(1)))
        below = sa.cast(sa.Grouping(scaled.op("%")(part(0))) < inline(0), sa.Integer)
        return Binding(sa.Grouping(scaled.op("//")(part(0))) - below, Codec(_HUGE))

    def exact_sum(self, binding: Binding, *, quick: bool) -> Binding:
        return Binding(sa.func.sum(binding.sql), binding.codec)

    def float_sum(self, value: Sql, *, quick: bool) -> Sql:
        return self.finite(sa.func.sum(value))

    def variance(self, value: Sql, mean: Callable[[], Sql], *, quick: bool) -> Sql:
        return self.finite(sa.func.var_pop(value))


def _ratio(interval: Decimal, places: int) -> list[str]:
    ratio = (Fraction(interval) * 10**places).as_integer_ratio()
    if max(ratio) >= 10**DIGITS:
        raise Overflow
    return list(map(str, ratio))
