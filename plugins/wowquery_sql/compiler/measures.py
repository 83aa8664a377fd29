"""Measures as SQL aggregates.

The columns that one level of a query hands to the next.
"""

import sys
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

import sqlalchemy as sa

from wowquery.spi.plan import ALWAYS, Measure
from wowquery_sql.compiler.compilation import Compilation
from wowquery_sql.compiler.conditions import Conditions
from wowquery_sql.compiler.expressions import FLOAT, Expressions
from wowquery_sql.fields import SelectSql, Sql, SqlCodec, SqlFields, TypedSql
from wowquery_sql.statements import inline, operand

INTEGER = SqlCodec(sa.BigInteger(), decode=int)

_GREATEST = sys.float_info.max
_DEVIATIONS_FROM_ZERO = 10_000
_HUGE = 1e200
"""No sum of floats below it overflows."""
_WIDE, _TOO_WIDE = 1e140, 1e170
"""Spreads of values: past the first a sum of squares may overflow, and past the second the variance does."""


class Stage:
    def __init__(self, letter: str) -> None:
        self._letter = letter
        self._columns: list[Sql] = []

    def __bool__(self) -> bool:
        return bool(self._columns)

    def add(self, value: Sql) -> Sql:
        """The value, as later levels name it."""
        name = f"{self._letter}{len(self._columns)}"
        self._columns.append(value.label(name))
        return sa.column(name, value.type)

    def carry(self, binding: TypedSql) -> TypedSql:
        return TypedSql(self.add(binding.sql), binding.codec)

    def over(self, source: sa.FromClause) -> SelectSql:
        return sa.select(*self._columns or [inline(1).label("one")]).select_from(source)


class Measures:
    """Adds what each measure needs of a row to `values`, and of its group to `windows`, in two passes."""

    def __init__(
        self,
        compilation: Compilation,
        fields: SqlFields,
        values: Stage,
        windows: tuple[Stage, Stage],
        keys: Sequence[Sql],
    ) -> None:
        self._compilation = compilation
        self._dialect = compilation.dialect
        self._conditions = Conditions(compilation, fields)
        self._expressions = Expressions(compilation, fields)
        self._values = values
        self._windows, self._later_windows = windows
        self._keys = keys

    def translate(self, measure: Measure) -> TypedSql:
        if measure.value is None:
            counted = [] if measure.where == ALWAYS else [self._measured(measure, inline(1))]
            return TypedSql(sa.func.count(*counted), INTEGER)
        if measure.function == "variance" or (measure.function == "sum" and measure.value.type == "float"):
            binding = TypedSql(self._expressions.number(measure.value), FLOAT)
        else:
            binding = self._expressions.resolve(measure.value)
        if measure.function in ("first", "last"):
            return TypedSql(self._end(measure, binding.sql), binding.codec)
        return self._aggregate(measure, TypedSql(self._measured(measure, binding.sql), binding.codec))

    def _measured(self, measure: Measure, value: Sql) -> Sql:
        """The value, or null in a row that the measure leaves out."""
        if measure.where != ALWAYS:
            value = sa.case((self._conditions.translate(measure.where), value))
        return self._values.add(value)

    def _aggregate(self, measure: Measure, binding: TypedSql) -> TypedSql:
        value, function = binding.sql, measure.function
        match function:
            case "count":
                return TypedSql(sa.func.count(value), INTEGER)
            case "distinct":
                return TypedSql(sa.func.count(value.distinct()), INTEGER)
            case "min" | "max":
                return TypedSql(sa.Function(function, value), binding.codec)
            case "sum":
                return self._sum(binding)
            case "variance":
                return TypedSql(self._variance(value), FLOAT)
            case _:
                assert measure.slot is not None
                return TypedSql(self._percentile(value, measure.slot), binding.codec)

    def _sum(self, binding: TypedSql) -> TypedSql:
        if binding.codec is FLOAT:
            return TypedSql(self._float_sum(binding.sql), FLOAT)
        return self._dialect.exact_sum(binding, quick=self._compilation.quick)

    def _float_sum(self, value: Sql) -> Sql:
        if self._compilation.quick:
            total = sa.func.sum(value)
            return sa.case(
                (sa.func.abs(total) > _float(_GREATEST), self._dialect.overflow(total)), else_=total
            )
        huge = sa.func.abs(value) > _float(_HUGE)
        scaled = sa.func.sum(sa.case((huge, value * _float(2**-64))))
        rest = sa.func.sum(sa.case((~huge, value)))
        return sa.case(
            (scaled.is_(None), rest), else_=_times(scaled, 2**64) + sa.func.coalesce(rest, _float(0))
        )

    def _variance(self, value: Sql) -> Sql:
        least, most = sa.func.min(value), sa.func.max(value)
        if not self._compilation.quick:
            spread = self._spread(self._above_least(value))
            return sa.case((most <= least + _float(_WIDE), spread), else_=_times(spread, 2**400))
        spread = self._spread(value)
        # Values that are close together and far from 0 lose digits until they are moved.
        reach = least * _float(1 / _DEVIATIONS_FROM_ZERO)
        return sa.case(
            (least == most, _float(0)),
            (sa.and_(spread <= _float(_GREATEST), reach * reach <= spread), spread),
            (least < most, self._dialect.overflow(least)),
        )

    def _above_least(self, value: Sql) -> Sql:
        """How far it is above its group's least, scaled down if the group is wide."""
        least, most = (
            self._windows.add(extreme(value).over(partition_by=self._keys))
            for extreme in (sa.func.min, sa.func.max)
        )
        # Adding 1 keeps PostgreSQL from failing on a product that underflows.
        scaled = (value - least + _float(1)) * _float(2**-200)
        return sa.case(
            (most <= least + _float(_WIDE), value - least), (most <= least + _float(_TOO_WIDE), scaled)
        )

    def _spread(self, value: Sql) -> Sql:
        return self._dialect.variance(
            value,
            lambda: self._later_windows.add(sa.func.avg(value).over(partition_by=self._keys)),
        )

    def _percentile(self, value: Sql, slot: int) -> Sql:
        rank = self._rank(value.asc().nulls_last())
        count = self._windows.add(sa.func.count(value).over(partition_by=self._keys))
        numerator = operand(slot, INTEGER.type, lambda percent: _share(percent).numerator)
        denominator = operand(slot, INTEGER.type, lambda percent: _share(percent).denominator)
        short = operand(slot, INTEGER.type, lambda percent: int(_share(percent) * 100 < Fraction(percent)))
        return sa.func.min(sa.case((rank * denominator >= count * numerator + short, value)))

    def _end(self, measure: Measure, source: Sql) -> Sql:
        assert measure.order is not None
        relation = self._compilation.relation
        order = self._values.add(self._expressions.resolve(measure.order).sql)
        value = self._measured(measure, source)
        terms = [order, *(self._values.add(relation.resolve(field).sql) for field in relation.key), value]
        skipped = sa.or_(value.is_(None), order.is_(None))
        rank = self._rank(skipped, *(term.desc() if measure.function == "last" else term for term in terms))
        return sa.func.min(sa.case((sa.and_(rank == inline(1), order.is_not(None)), value)))

    def _rank(self, *order: Sql) -> Sql:
        return self._windows.add(sa.func.row_number().over(partition_by=self._keys, order_by=order))


def _float(number: float) -> Sql:
    """Bound, as SQLite can read a literal one bit off."""
    return sa.literal(float(number), sa.Double)


def _times(value: Sql, factor: int) -> Sql:
    """Null if that overflows."""
    return sa.case((sa.func.abs(value) <= _float(_GREATEST / factor), value * _float(factor)))


def _share(percent: Decimal) -> Fraction:
    """Small enough to multiply by a count, and no rank's share lies between it and the true one."""
    return (Fraction(percent) / 100).limit_denominator(2**31)
