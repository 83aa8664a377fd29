"""Measures as SQL aggregates."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import sqlalchemy as sa

from wowquery.spi import ALWAYS, Expression, Measure, Value
from wowquery_sql.bindings import Binding, Codec, Fields, Sql
from wowquery_sql.compiler.compilation import Compilation
from wowquery_sql.compiler.conditions import Conditions
from wowquery_sql.compiler.expressions import FLOAT, Expressions
from wowquery_sql.compiler.stage import Stage
from wowquery_sql.statements import inline, operand

INTEGER = Codec(sa.BigInteger(), decode=int)


def is_exact(expression: Expression) -> bool:
    return isinstance(expression, Value) and expression.field.type not in ("float", None)


class Measures:
    """Adds what each measure needs of a row to `values`, and of its group to `windows`."""

    def __init__(
        self, compilation: Compilation, fields: Fields, values: Stage, windows: Stage, keys: Sequence[Sql]
    ) -> None:
        self._compilation = compilation
        self._dialect = compilation.dialect
        self._conditions = Conditions(compilation, fields)
        self._expressions = Expressions(compilation, fields)
        self._values = values
        self._windows = windows
        self._keys = keys

    def translate(self, measure: Measure) -> Binding:
        if measure.value is None:
            counted = [] if measure.where == ALWAYS else [self._measured(measure, inline(1))]
            return Binding(sa.func.count(*counted), INTEGER)
        if measure.function == "variance" or (measure.function == "sum" and not is_exact(measure.value)):
            binding = Binding(self._expressions.number(measure.value), FLOAT)
        else:
            binding = self._expressions.bind(measure.value)
        if measure.function in ("first", "last"):
            return Binding(self._end(measure, binding.sql), binding.codec)
        return self._aggregate(measure, Binding(self._measured(measure, binding.sql), binding.codec))

    def _measured(self, measure: Measure, value: Sql) -> Sql:
        """The value, or null in a row that the measure leaves out."""
        if measure.where != ALWAYS:
            value = sa.case((self._conditions.translate(measure.where), value))
        return self._values.add(value)

    def _aggregate(self, measure: Measure, binding: Binding) -> Binding:
        value, function = binding.sql, measure.function
        match function:
            case "count":
                return Binding(sa.func.count(value), INTEGER)
            case "distinct":
                return Binding(sa.func.count(value.distinct()), INTEGER)
            case "min" | "max":
                return Binding(sa.Function(function, value), binding.codec)
            case "sum":
                return self._sum(measure, binding)
            case "variance":
                return Binding(self._variance(value), FLOAT)
            case _:
                assert measure.slot is not None
                return Binding(self._percentile(value, measure.slot), binding.codec)

    def _sum(self, measure: Measure, binding: Binding) -> Binding:
        if binding.codec is FLOAT:
            return Binding(self._dialect.float_sum(binding.sql, quick=self._compilation.quick), FLOAT)
        total = self._dialect.exact_sum(binding, quick=self._compilation.quick)
        if isinstance(measure.value, Value) and measure.value.field.type == "decimal":
            return total
        return Binding(total.sql, replace(total.codec, decode=lambda stored: int(total.codec.decode(stored))))

    def _variance(self, value: Sql) -> Sql:
        return self._dialect.variance(
            value,
            lambda: self._windows.add(sa.func.avg(value).over(partition_by=self._keys)),
            quick=self._compilation.quick,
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
        order = self._values.add(self._expressions.bind(measure.order).sql)
        value = self._measured(measure, source)
        terms = [order, *(self._values.add(relation.bind(field).sql) for field in relation.key), value]
        skipped = sa.or_(value.is_(None), order.is_(None))
        rank = self._rank(skipped, *(term.desc() if measure.function == "last" else term for term in terms))
        return sa.func.min(sa.case((sa.and_(rank == inline(1), order.is_not(None)), value)))

    def _rank(self, *order: Sql) -> Sql:
        return self._windows.add(sa.func.row_number().over(partition_by=self._keys, order_by=order))


def _share(percent: Decimal) -> Fraction:
    """Small enough to multiply by a count, and no rank's share lies between it and the true one."""
    return (Fraction(percent) / 100).limit_denominator(2**31)
