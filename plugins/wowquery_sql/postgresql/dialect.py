"""PostgreSQL's SQL.

Its floats fail where others' overflow or underflow. So a statement's thorough form works each result out
as a numeric first, which is slow, and is run only after the quick form has failed.
"""

from collections.abc import Callable
from typing import ClassVar

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY, asyncpg

from wowquery.spi import TextMatch, variants
from wowquery_sql.bindings import Binding, Codec, Query, Sql
from wowquery_sql.dialect import Dialect
from wowquery_sql.postgresql.tuning import WALK
from wowquery_sql.statements import Spelt, inline, operand

NUMERIC = Codec(sa.Numeric())

_GREATEST = sa.literal_column("1.7976931348623158e308", sa.Numeric)
_LEAST = sa.literal_column("2.5e-324", sa.Numeric)


class PostgresDialect(Dialect):
    sql: ClassVar[sa.Dialect] = asyncpg.dialect()  # type: ignore[no-untyped-call]
    walk = WALK

    def ordered(self, value: Sql, *, descending: bool, nullable: bool = True) -> Sql:
        if descending:
            return value.desc().nulls_last() if nullable else value.desc()
        return value.asc().nulls_first() if nullable else value.asc()

    def among(self, value: Sql, codec: Codec, slot: int | tuple[int, ...]) -> Sql:
        array = codec.type.array if isinstance(codec.type, Spelt) else ARRAY(codec.type)
        return value == sa.any_(operand(slot, array, lambda keys: list(map(codec.encode, keys))))

    def position(self, text: Sql, part: Sql) -> Sql:
        return sa.func.strpos(text, part)

    def folded(self, binding: Binding, match: TextMatch, test: Callable[[Sql], Sql]) -> Sql:
        # Only the characters that fold to one of the operand's need folding.
        cases = operand(match.slot, sa.Text(), lambda part: "".join(case for case, _ in _foldings(part)))
        folds = operand(match.slot, sa.Text(), lambda part: "".join(folded for _, folded in _foldings(part)))
        return test(sa.func.translate(binding.sql, cases, folds))

    def as_float(self, binding: Binding, *, quick: bool) -> Sql:
        number = binding.codec.as_float(binding.sql)
        return _in_range(binding.sql, number) if binding.codec is NUMERIC and not quick else number

    def calculate(self, left: Sql, operator: str, right: Sql, *, quick: bool) -> Sql:
        if operator == "/":
            right = sa.func.nullif(right, inline(0), type_=sa.Double)
        if quick:
            return sa.Grouping(left.op(operator, return_type=sa.Double)(right))
        # OFFSET keeps the planner from copying each side into all the places that use it.
        sides = (
            sa.select(left.label("a"), right.label("b")).correlate_except(None).offset(inline(0)).subquery()
        )
        a, b = sides.c
        result = _in_range(_numeric(a).op(operator)(_numeric(b)), a.op(operator, return_type=sa.Double)(b))
        return sa.select(result).select_from(sides).scalar_subquery()

    def floor(self, value: Sql) -> Sql:
        return sa.func.floor(value)

    def quotient(self, binding: Binding, slot: int, *, quick: bool) -> Binding:
        value, interval = sa.cast(binding.sql, sa.Numeric), operand(slot, NUMERIC.type)
        below = sa.cast(sa.Function("mod", value, interval) < inline(0), sa.Integer)
        return Binding(sa.func.div(value, interval) - below, NUMERIC)

    def exact_sum(self, binding: Binding, *, quick: bool) -> Binding:
        return Binding(sa.func.sum(binding.sql), NUMERIC)

    def float_sum(self, value: Sql, *, quick: bool) -> Sql:
        return _aggregate("sum", value, quick)

    def variance(self, value: Sql, mean: Callable[[], Sql], *, quick: bool) -> Sql:
        return _aggregate("var_pop", value, quick)

    def one_of(self, value: Sql, found: Query) -> Sql:
        return value == sa.any_(sa.func.array(found.scalar_subquery()))

    def for_each(self, outer: sa.FromClause, row_ids: Query) -> Query:
        found = row_ids.lateral()
        return sa.select(found).select_from(outer.join(found, sa.true()))


def _foldings(part: str) -> list[tuple[str, str]]:
    return [(case, folded) for folded in sorted(set(part)) for case in variants(folded) if case != folded]


def _numeric(value: Sql) -> Sql:
    # A direct cast keeps only 15 digits.
    return sa.cast(sa.cast(value, sa.Text), sa.Numeric)


def _in_range(exact: Sql, number: Sql) -> Sql:
    size = sa.func.abs(exact)
    return sa.case((size < _LEAST, inline(0)), (size <= _GREATEST, number))


def _aggregate(function: str, value: Sql, quick: bool) -> Sql:
    if quick:
        return sa.Function(function, value)
    exact: Sql = sa.Function(function, _numeric(value))
    return _in_range(exact, sa.cast(exact, sa.Double))
