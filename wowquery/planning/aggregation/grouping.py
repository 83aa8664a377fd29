"""Lowers an aggregate query's elements, groups and metrics to the parts of the `Grouping`."""

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import assert_never

from wowquery.ir.conditions import Condition, Expression, Value
from wowquery.ir.statements import Floor, GroupKey, Measure, Period, Terms, Unnest
from wowquery.language import expressions as tree
from wowquery.language.aggregation import (
    AnyMetric,
    CountMetric,
    DateHistogramGroup,
    DatePartGroup,
    DistinctCountMetric,
    EdgeMetric,
    Elements,
    Group,
    HistogramGroup,
    NumericMetric,
    PercentileMetric,
    StoreMetric,
    TermsGroup,
)
from wowquery.language.expressions import FieldValue
from wowquery.language.zones import zone
from wowquery.model.schema.keys import MAX_DECIMAL_DIGITS, decimal_fits
from wowquery.model.schema.shapes import Scalar
from wowquery.planning.aggregation.periods import ELAPSED, Periods
from wowquery.planning.aggregation.plan import FLOAT, INTEGER, NUMBERS, DateGroup, MetricColumn
from wowquery.planning.aggregation.presenters import Presenter, lower_end, presenter
from wowquery.planning.context import PlanContext
from wowquery.planning.expressions import ExpressionLowerer
from wowquery.planning.faults import PlanFault
from wowquery.planning.fields import ResolvedField
from wowquery.planning.filters import lower_filter
from wowquery.planning.operands import exact_key, quote_operand, wanted
from wowquery.planning.operators import require_list, wrong_field_type
from wowquery.planning.relative_times import nanoseconds_per_key

LEAST_INTERVAL, GREATEST_INTERVAL = Decimal("1E-30"), Decimal("1E+30")


ORDERED = (*NUMBERS, "instant", "date", "time", "duration")
RECORD_TIMES = {"snapshot": "lastEventTime", "events": "commitTime"}
"""The field by which `first` and `last` go by default, for each kind of record."""
MAX_PLACES = 20


class GroupedRows:
    """The rows that are grouped, which are records or the elements of a list. It resolves paths on them."""

    def __init__(self, context: PlanContext, base: ResolvedField, *, root: bool = False) -> None:
        """`root` says that the base is the record, while the rows are the elements of one of its lists."""
        self.context, self.base, self._root = context, base, root

    @property
    def record(self) -> "GroupedRows":
        """Resolves paths that start at the record, even if the rows are elements."""
        root = self.context.rules.root
        return self if self.base is root else GroupedRows(self.context, root, root=True)

    def field(
        self, path: str, operation: str, member: str = "field", *, lists: bool = False
    ) -> tuple[Value, Scalar]:
        """Resolves a field that holds one type of scalar or, with `lists`, a list of them.

        `operation` is named in a fault.
        """
        resolved = self.context.resolve(self.base, path, "aggregate", member)
        if resolved.field.type is None or (resolved.field.many and not lists):
            fault = wrong_field_type(resolved, operation, "a single value of one type")
            raise PlanFault(fault.code, fault.message, member)
        return Value(resolved.field, self._root), resolved.scalars[0].shape

    def value(self, node: tree.Expression, operation: str, at: str) -> tuple[Expression, Scalar]:
        """Lowers a field or a computed expression, and returns it with its type."""
        if isinstance(node, tree.FieldValue):
            return self.field(node.field, operation, "expression.field")
        self.context.node_count = 0
        expressions = ExpressionLowerer(self.context, self.base, "aggregate", root=self._root)
        value = expressions.lower(node, f"{at}.expression")
        return value, Scalar(value.type or "float")


def lower_elements(
    elements: Sequence[Elements], context: PlanContext
) -> tuple[tuple[Unnest, ...], GroupedRows]:
    """Returns the lists to unnest, and the rows that result."""
    base, lists = context.rules.root, []
    for index, node in enumerate(elements):
        try:
            list_field = require_list(context.resolve(base, node.path, "aggregate"), "elements")
        except PlanFault as fault:
            context.add_violation(f"elements[{index}].path", fault.code, fault.message)
            # Every other path starts here, so none of them can be judged.
            context.raise_violations()
        base = list_field.element
        lists.append(
            Unnest(list_field.field, lower_filter(node.filter, base, context, f"elements[{index}].filter"))
        )
    return tuple(lists), GroupedRows(context, base)


class GroupLowerer:
    """Lowers a query's groups one by one, and gathers their keys, date groups and presenters."""

    def __init__(self, rows: GroupedRows) -> None:
        self._rows, self._context = rows, rows.context
        self.keys: list[GroupKey] = []
        self.dates: list[DateGroup] = []
        self.presenters: dict[str, Presenter] = {}

    def add(self, node: Group, at: str) -> None:
        """Lowers one group, or raises `PlanFault`."""
        rows = self._rows.record if node.scope == "root" else self._rows
        match node:
            case TermsGroup():
                self.keys.append(self._terms(node, *_grouped_value(node, rows, at)))
            case HistogramGroup():
                self.keys.append(self._histogram(node, *_grouped_value(node, rows, at)))
            case DateHistogramGroup() | DatePartGroup():
                self.keys.append(self._date(node, rows, at))
            case _:
                assert_never(node)

    def _terms(self, node: TermsGroup, value: Expression, shape: Scalar) -> Terms:
        if present := presenter(shape):
            self.presenters[node.alias] = present
        if node.missing_key is None:
            return Terms(value)
        try:
            missing = exact_key(shape, node.missing_key)
        except ValueError:
            missing = None
        if missing is None:
            message = (
                f"{quote_operand(node.missing_key)} does not suit the group's keys: give {wanted(shape)}"
            )
            raise PlanFault("value-mismatch", message, "missingKey")
        return Terms(value, self._context.slot(missing))

    def _histogram(self, node: HistogramGroup, value: Expression, shape: Scalar) -> Floor:
        if shape.type not in NUMBERS:
            raise PlanFault(
                "value-mismatch", "histogram needs a number: for a time, use date-histogram", "field"
            )
        interval = Decimal(str(node.interval))
        if not (LEAST_INTERVAL <= interval <= GREATEST_INTERVAL and decimal_fits(interval)):
            limits = f"from {LEAST_INTERVAL} to {GREATEST_INTERVAL}, of up to {MAX_DECIMAL_DIGITS} digits"
            raise PlanFault(
                "size-out-of-range", f"{quote_operand(interval)} is not an interval {limits}", "interval"
            )
        self.presenters[node.alias] = lower_end(shape, interval)
        return Floor(value, self._context.slot(float(interval) if shape.type == "float" else interval))

    def _date(self, node: DateHistogramGroup | DatePartGroup, rows: GroupedRows, at: str) -> Period:
        value, shape = rows.field(node.field, node.type)
        unit = node.unit if isinstance(node, DateHistogramGroup) else node.part
        if (nanoseconds := nanoseconds_per_key(shape)) is None:
            message = (
                f"{node.type} needs a datetime, a date or a number marked Epoch, which {node.field} is not"
            )
            raise PlanFault("value-mismatch", message, "field")
        if shape.type == "date" and (unit in ELAPSED or unit == "hour-of-day"):
            raise PlanFault("value-mismatch", f"{node.field} is a date, so it has no {unit}", "field")
        key = Period(value, self._context.slot(None))  # The planner puts the calendar in this slot.
        periods = Periods(unit, zone(node.time_zone), Fraction(10**9, nanoseconds))
        self.dates.append(DateGroup(node.alias, at, key, periods, node.dense))
        return key


def _grouped_value(
    node: TermsGroup | HistogramGroup, rows: GroupedRows, at: str
) -> tuple[Expression, Scalar]:
    if node.expression is not None:
        return rows.value(node.expression, node.type, at)
    return rows.field(node.field or "", node.type, lists=isinstance(node, TermsGroup))


class MetricLowerer:
    """Lowers a query's metrics one by one to the measures that a store takes.

    Metrics share equal measures: an average is a sum and a count, and either may also be a metric. `measures`
    has the column of each in the store's row, where they follow the groups' keys.
    """

    def __init__(self, rows: GroupedRows, first_column: int) -> None:
        self._rows, self._context, self._first_column = rows, rows.context, first_column
        self.measures: dict[Measure, int] = {}
        self.metric_columns: list[MetricColumn] = []
        self.empty: dict[str, int | None] = {}

    def add(self, node: StoreMetric, at: str) -> Scalar:
        """Lowers one metric and returns its type, or raises `PlanFault`."""
        where = lower_filter(node.filter, self._rows.base, self._context, f"{at}.filter")
        self.empty[node.alias] = 0 if isinstance(node, CountMetric | DistinctCountMetric) else None
        if isinstance(node, NumericMetric):
            return self._numeric(node, where, at)
        measure, shape = self._measure(node, where, at)
        self.metric_columns.append(MetricColumn(node.alias, self._column(measure)))
        return shape

    def _measure(
        self,
        node: CountMetric | DistinctCountMetric | PercentileMetric | AnyMetric | EdgeMetric,
        where: Condition,
        at: str,
    ) -> tuple[Measure, Scalar]:
        match node:
            case CountMetric():
                return Measure("count", where=where), INTEGER
            case DistinctCountMetric():
                return Measure(
                    "distinct", self._rows.value(node.expression, node.type, at)[0], where
                ), INTEGER
            case PercentileMetric():
                value, shape = self._value(node, node.type, ORDERED, at)
                return Measure("percentile", value, where, self._context.slot(_percentile_share(node))), shape
            case AnyMetric():
                # The least value is one that every store agrees on.
                value, shape = self._rows.field(node.field, node.type)
                return Measure("min", value, where), shape
            case EdgeMetric():
                value, shape = self._rows.field(node.field, node.type)
                return Measure(node.type, value, where, order=self._edge_order(node)), shape
            case _:
                assert_never(node)

    def _numeric(self, node: NumericMetric, where: Condition, at: str) -> Scalar:
        function = node.function
        value, shape = self._value(node, function, ORDERED if function in ("min", "max") else NUMBERS, at)
        if function == "avg":
            total = self._column(Measure("sum", value, where))
            self.metric_columns.append(
                MetricColumn(node.alias, total, self._column(Measure("count", value, where)))
            )
            return FLOAT
        column = self._column(Measure("variance" if function == "stddev" else function, value, where))
        self.metric_columns.append(MetricColumn(node.alias, column, square_root=function == "stddev"))
        return FLOAT if function in ("stddev", "variance") else shape

    def _value(
        self, node: NumericMetric | PercentileMetric, operation: str, types: tuple[str, ...], at: str
    ) -> tuple[Expression, Scalar]:
        value, shape = self._rows.value(node.expression, operation, at)
        if shape.type not in types and isinstance(node.expression, FieldValue):
            needed = "a number" if types == NUMBERS else "a number or a time"
            message = f"{operation} needs {needed}, which {node.expression.field} is not"
            raise PlanFault("value-mismatch", message, "expression.field")
        return value, shape

    def _edge_order(self, node: EdgeMetric) -> Value:
        if node.order_by is not None:
            return self._rows.field(node.order_by, "orderBy", "orderBy")[0]
        if (time := RECORD_TIMES.get(self._context.rules.schema.kind)) is None:
            raise PlanFault(
                "value-mismatch", f"a dataset's rows have no time, so {node.type} needs orderBy", "orderBy"
            )
        return self._rows.record.field(time, "orderBy", "orderBy")[0]

    def _column(self, measure: Measure) -> int:
        return self.measures.setdefault(measure, self._first_column + len(self.measures))


def _percentile_share(node: PercentileMetric) -> Decimal:
    share = Decimal(str(node.percentile))
    if int(share.as_tuple().exponent) < -MAX_PLACES:
        raise PlanFault(
            "size-out-of-range", f"a percentile has at most {MAX_PLACES} decimal places", "percentile"
        )
    return share
