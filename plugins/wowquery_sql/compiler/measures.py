"""Compiles a grouping's measures, such as sums, variances and percentiles, to SQL aggregates."""

import sys
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

import sqlalchemy as sa

from wowquery.spi.plan import ALWAYS, Measure
from wowquery_sql.compiler.compilation import Compilation
from wowquery_sql.compiler.conditions import ConditionCompiler
from wowquery_sql.compiler.expressions import FLOAT, ExpressionCompiler
from wowquery_sql.fields import SelectSql, Sql, SqlCodec, SqlFields, TypedSql
from wowquery_sql.statements import inline, operand

INTEGER = SqlCodec(sa.BigInteger(), decode=int)

_MAX_FLOAT = sys.float_info.max
_DEVIATIONS_FROM_ZERO = 10_000
_HUGE = 1e200
"""No sum of floats below it overflows."""
_WIDE, _TOO_WIDE = 1e140, 1e170
"""Spreads of values: past the first a sum of squares may overflow, and past the second the variance does."""


class SubqueryColumns:
    """Collects the columns that one subquery of a grouping selects for the query around it."""

    def __init__(self, letter: str) -> None:
        self._letter = letter
        self._columns: list[Sql] = []

    def __bool__(self) -> bool:
        return bool(self._columns)

    def add(self, value: Sql) -> Sql:
        """Select the value, and return the column by which outer queries refer to it."""
        name = f"{self._letter}{len(self._columns)}"
        self._columns.append(value.label(name))
        return sa.column(name, value.type)

    def carry(self, typed: TypedSql) -> TypedSql:
        """As `add`, keeping the value's codec."""
        return TypedSql(self.add(typed.sql), typed.codec)

    def over(self, source: sa.FromClause) -> SelectSql:
        """The query that selects these columns from the source."""
        return sa.select(*self._columns or [inline(1).label("one")]).select_from(source)


class MeasureCompiler:
    """Compiles measures to aggregates.

    What a measure needs of each row is added to `values`. What it needs of the row's whole group is added to
    `windows`, which are two subqueries, since a window function cannot take another's result.
    """

    def __init__(
        self,
        compilation: Compilation,
        fields: SqlFields,
        values: SubqueryColumns,
        windows: tuple[SubqueryColumns, SubqueryColumns],
        keys: Sequence[Sql],
    ) -> None:
        self._compilation = compilation
        self._dialect = compilation.dialect
        self._conditions = ConditionCompiler(compilation, fields)
        self._expressions = ExpressionCompiler(compilation, fields)
        self._values = values
        self._windows, self._later_windows = windows
        self._keys = keys

    def translate(self, measure: Measure) -> TypedSql:
        """The aggregate for a measure."""
        if measure.value is None:
            counted = [] if measure.where == ALWAYS else [self._measured(measure, inline(1))]
            return TypedSql(sa.func.count(*counted), INTEGER)
        if measure.function == "variance" or (measure.function == "sum" and measure.value.type == "float"):
            typed = TypedSql(self._expressions.number(measure.value), FLOAT)
        else:
            typed = self._expressions.resolve(measure.value)
        if measure.function in ("first", "last"):
            return TypedSql(self._first_or_last(measure, typed.sql), typed.codec)
        return self._aggregate(measure, TypedSql(self._measured(measure, typed.sql), typed.codec))

    def _measured(self, measure: Measure, value: Sql) -> Sql:
        """The value, or null in a row that the measure leaves out."""
        if measure.where != ALWAYS:
            value = sa.case((self._conditions.translate(measure.where), value))
        return self._values.add(value)

    def _aggregate(self, measure: Measure, typed: TypedSql) -> TypedSql:
        value, function = typed.sql, measure.function
        match function:
            case "count":
                return TypedSql(sa.func.count(value), INTEGER)
            case "distinct":
                return TypedSql(sa.func.count(value.distinct()), INTEGER)
            case "min" | "max":
                return TypedSql(sa.Function(function, value), typed.codec)
            case "sum":
                return self._sum(typed)
            case "variance":
                return TypedSql(self._variance(value), FLOAT)
            case _:
                assert measure.slot is not None
                return TypedSql(self._percentile(value, measure.slot), typed.codec)

    def _sum(self, typed: TypedSql) -> TypedSql:
        if typed.codec is FLOAT:
            return TypedSql(self._float_sum(typed.sql), FLOAT)
        return self._dialect.exact_sum(typed, quick=self._compilation.quick)

    def _float_sum(self, value: Sql) -> Sql:
        """A sum of floats. The thorough form adds huge values apart, scaled down, lest a step overflow."""
        if self._compilation.quick:
            total = sa.func.sum(value)
            return sa.case(
                (sa.func.abs(total) > _float(_MAX_FLOAT), self._dialect.overflow(total)), else_=total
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
            variance = self._raw_variance(self._above_least(value))
            return sa.case((most <= least + _float(_WIDE), variance), else_=_times(variance, 2**400))
        variance = self._raw_variance(value)
        # Values that are close together and far from 0 lose digits until they are moved.
        reach = least * _float(1 / _DEVIATIONS_FROM_ZERO)
        return sa.case(
            (least == most, _float(0)),
            (sa.and_(variance <= _float(_MAX_FLOAT), reach * reach <= variance), variance),
            (least < most, self._dialect.overflow(least)),
        )

    def _above_least(self, value: Sql) -> Sql:
        """How far the value is above its group's least, scaled down if the group's range is wide."""
        least, most = (
            self._windows.add(extreme(value).over(partition_by=self._keys))
            for extreme in (sa.func.min, sa.func.max)
        )
        # Adding 1 keeps PostgreSQL from failing on a product that underflows.
        scaled = (value - least + _float(1)) * _float(2**-200)
        return sa.case(
            (most <= least + _float(_WIDE), value - least), (most <= least + _float(_TOO_WIDE), scaled)
        )

    def _raw_variance(self, value: Sql) -> Sql:
        return self._dialect.variance(
            value,
            lambda: self._later_windows.add(sa.func.avg(value).over(partition_by=self._keys)),
        )

    def _percentile(self, value: Sql, slot: int) -> Sql:
        if self._compilation.quick and (own := self._dialect.percentile(value, slot)) is not None:
            return own
        rank = self._rank(value.asc().nulls_last())
        count = self._windows.add(sa.func.count(value).over(partition_by=self._keys))
        numerator = operand(slot, INTEGER.type, lambda percent: _share(percent).numerator)
        denominator = operand(slot, INTEGER.type, lambda percent: _share(percent).denominator)
        short = operand(slot, INTEGER.type, lambda percent: int(_share(percent) * 100 < Fraction(percent)))
        return sa.func.min(sa.case((rank * denominator >= count * numerator + short, value)))

    def _first_or_last(self, measure: Measure, source: Sql) -> Sql:
        """The aggregate for a `first` or `last` measure."""
        assert measure.order is not None
        relation = self._compilation.relation
        order = self._values.add(self._expressions.resolve(measure.order).sql)
        value = self._measured(measure, source)
        terms = [order, *(self._values.add(relation.resolve(field).sql) for field in relation.key), value]
        skipped = sa.or_(value.is_(None), order.is_(None))
        if (
            own := self._dialect.first_or_last(value, terms, ~skipped, last=measure.function == "last")
        ) is not None:
            return own
        rank = self._rank(skipped, *(term.desc() if measure.function == "last" else term for term in terms))
        return sa.func.min(sa.case((sa.and_(rank == inline(1), order.is_not(None)), value)))

    def _rank(self, *order: Sql) -> Sql:
        return self._windows.add(sa.func.row_number().over(partition_by=self._keys, order_by=order))


def _float(number: float) -> Sql:
    """A float constant as a parameter, since SQLite can read a literal one bit off."""
    return sa.literal(float(number), sa.Double)


def _times(value: Sql, factor: int) -> Sql:
    """The product, or null if that overflows."""
    return sa.case((sa.func.abs(value) <= _float(_MAX_FLOAT / factor), value * _float(factor)))


def _share(percent: Decimal) -> Fraction:
    """A percentage as a fraction whose terms are small enough to multiply by a count.

    No rank's share lies between it and the true one.
    """
    return (Fraction(percent) / 100).limit_denominator(2**31)
