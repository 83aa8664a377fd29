"""SQLite's SQL.

A call back into Python needs the GIL, which a busy loop can withhold for milliseconds, so none is made for
each row of ordinary data.
"""

from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import sqlite
from sqlalchemy.sql.operators import custom_op

from wowquery.spi import TextMatch, variants
from wowquery_sql.bindings import Binding, Codec, Query, Sql
from wowquery_sql.dialect import Dialect
from wowquery_sql.sqlite.numbers import PLACES, decimal_from, decimal_key
from wowquery_sql.statements import inline, operand

_INFINITY = sa.literal_column("9e999", sa.Double)
_LONGEST_PATTERN = 2000
_CONFUSED_BY_GLOB = frozenset("\ufffd\ufffe\uffff")


def _millionths(key: Sql) -> Sql:
    """0 for a decimal that has none."""
    return sa.cast(sa.func.substr(key, sa.func.instr(key, inline("=")) + inline(1)), sa.Integer)


def _unscaled(key: Sql) -> Sql:
    return sa.func.substr(key, inline(-1)) == inline("=")


def _decimal_as_float(key: Sql) -> Sql:
    scaled = _millionths(key).op("/")(inline(10.0**PLACES))
    return sa.case((_unscaled(key), sa.func.wow_decimal_as_float(key)), else_=scaled)


DECIMAL = Codec(sa.Text(), decimal_key, decimal_from, _decimal_as_float)


class SqliteDialect(Dialect):
    sql = sqlite.dialect()
    has_statistics = False

    def ordered(self, value: Sql, *, descending: bool, nullable: bool = True) -> Sql:
        return value.desc() if descending else value.asc()

    def among(self, value: Sql, codec: Codec, slot: int | tuple[int, ...]) -> Sql:
        floats = isinstance(codec.type, sa.Float)
        encode: Callable[[Any], Any] = repr if floats else codec.encode
        keys = operand(slot, sa.Text(), lambda keys: msgspec.json.encode(list(map(encode, keys))).decode())
        each = sa.func.json_each(keys).table_valued("value").c.value
        return value.in_(sa.select(sa.func.wow_float(each) if floats else each))

    def position(self, text: Sql, part: Sql) -> Sql:
        return sa.func.instr(text, part)

    def folded(self, binding: Binding, match: TextMatch, test: Callable[[Sql], Sql]) -> Sql:
        encode = binding.codec.encode
        pattern = operand(match.slot, sa.Text(), lambda part: _pattern(encode(part), match.where))
        settled = operand(match.slot, sa.Integer(), lambda part: _settled_by_pattern(encode(part)))
        recheck = sa.or_(settled == inline(1), test(sa.func.wow_fold(binding.sql)))
        return sa.and_(binding.sql.bool_op("GLOB")(pattern), recheck)

    def as_float(self, binding: Binding, *, quick: bool) -> Sql:
        number = binding.codec.as_float(binding.sql)
        return self.finite(number) if binding.codec is DECIMAL else number

    def finite(self, value: Sql) -> Sql:
        return sa.func.nullif(sa.func.nullif(value, _INFINITY), -_INFINITY)

    def floor(self, value: Sql) -> Sql:
        # SQLite's own floor() is a build option.
        cut = sa.cast(value, sa.Integer)
        return sa.case(
            (sa.func.abs(value) < inline(2**53), cut - sa.cast(value < cut, sa.Integer)), else_=value
        )

    def quotient(self, binding: Binding, slot: int, *, quick: bool) -> Binding:
        value, interval = binding.sql, operand(slot, sa.Text(), str)
        if not quick:
            return Binding(sa.case((value.is_not(None), sa.func.wow_quotient(value, interval))), DECIMAL)
        places = PLACES if binding.codec is DECIMAL else 0
        whole = sa.case((sa.not_(_unscaled(value)), _millionths(value))) if places else value
        divisor = operand(slot, sa.Integer(), lambda interval: _scaled(interval, places))
        below = sa.cast(whole.op("%", precedence=8)(divisor) < inline(0), sa.Integer)
        divided = whole.op("/", precedence=8)(divisor) - below
        either = sa.func.coalesce(divided, sa.func.wow_small_quotient(value, interval))
        return Binding(sa.case((value.is_not(None), either)), Codec(sa.Integer()))

    def exact_sum(self, binding: Binding, *, quick: bool) -> Binding:
        value, places = binding.sql, 0
        others: Sql = sa.null()
        if binding.codec is DECIMAL:
            others = sa.func.group_concat(value).filter(_unscaled(value))
            value, places = _millionths(value), PLACES
        high = sa.null() if quick else sa.func.sum(value.op(">>")(inline(32)))
        low = sa.func.sum(value if quick else value.op("&")(inline(2**32 - 1)))
        return Binding(sa.func.wow_total(high, low, inline(places), others), DECIMAL)

    def float_sum(self, value: Sql, *, quick: bool) -> Sql:
        return self.finite(sa.func.sum(value))

    def variance(self, value: Sql, mean: Callable[[], Sql], *, quick: bool) -> Sql:
        deviation = value - mean()
        # The second term takes out the rounding of the mean.
        spread = sa.func.avg(deviation * deviation) - sa.func.avg(deviation) * sa.func.avg(deviation)
        return self.finite(sa.func.max(spread, inline(0.0)))

    def one_of(self, value: Sql, found: Query) -> Sql:
        return value.in_(found)

    def for_each(self, outer: sa.FromClause, row_ids: Query) -> Query:
        # There is no LATERAL.
        [row_id] = row_ids.selected_columns
        return sa.select(row_id).select_from(outer).where(row_id.in_(row_ids))

    def unindexed(self, value: Sql) -> Sql:
        return sa.UnaryExpression(sa.Grouping(value), operator=custom_op("+"))


def _scaled(interval: Decimal, places: int) -> int | None:
    scaled = Fraction(interval) * 10**places
    return int(scaled) if scaled.denominator == 1 and scaled < 2**63 else None


def _pattern(part: str, where: str) -> str:
    """A GLOB with a class for each character's cases. Of a long part it holds only one end."""
    kept = part[-_LONGEST_PATTERN:] if where == "ends-with" else part[:_LONGEST_PATTERN]
    classes = "".join(f"[{each}]" if len(each) > 1 or each in "*?[" else each for each in map(variants, kept))
    return f"{'' if where == 'starts-with' else '*'}{classes}{'' if where == 'ends-with' else '*'}"


def _settled_by_pattern(part: str) -> bool:
    return len(part) <= _LONGEST_PATTERN and _CONFUSED_BY_GLOB.isdisjoint(part)
