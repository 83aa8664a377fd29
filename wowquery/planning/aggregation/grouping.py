"""The record or the elements that an aggregate query's paths start from.

Lowers the groups of an aggregate query.

Lowers metrics to the measures that a store takes.
"""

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
    StoredMetric,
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
from wowquery.planning.expressions import Expressions
from wowquery.planning.faults import PlanFault
from wowquery.planning.fields import ResolvedField
from wowquery.planning.filters import lower_filter
from wowquery.planning.operands import exact_key, quote_operand, wanted
from wowquery.planning.operators import require_list, unsuited
from wowquery.planning.relative_times import nanoseconds_per_key


class Level:
    def __init__(self, lowering: PlanContext, place: ResolvedField, *, root: bool = False) -> None:
        """With `root` it is the record, as seen from one of its elements."""
        self.lowering, self.place, self._root = lowering, place, root

    @property
    def record(self) -> "Level":
        root = self.lowering.rules.root
        return self if self.place is root else Level(self.lowering, root, root=True)

    def field(
        self, path: str, use: str, member: str = "field", *, lists: bool = False
    ) -> tuple[Value, Scalar]:
        """A field that holds one kind of scalar, or with `lists` a list of them."""
        place = self.lowering.place(self.place, path, "aggregate", member)
        if place.field.type is None or (place.field.many and not lists):
            refusal = unsuited(place, use, "a single value of one type")
            raise PlanFault(refusal.code, refusal.message, member)
        return Value(place.field, self._root), place.scalars[0].shape

    def value(self, node: tree.Expression, use: str, at: str) -> tuple[Expression, Scalar]:
        if isinstance(node, tree.FieldValue):
            return self.field(node.field, use, "expression.field")
        self.lowering.nodes = 0
        expressions = Expressions(self.lowering, self.place, "aggregate", root=self._root)
        value = expressions.lower(node, f"{at}.expression")
        return value, Scalar(value.type or "float")


def unnested(elements: Sequence[Elements], lowering: PlanContext) -> tuple[tuple[Unnest, ...], Level]:
    """The lists to unnest, and the innermost level."""
    place, lists = lowering.rules.root, []
    for index, node in enumerate(elements):
        try:
            held = require_list(lowering.place(place, node.path, "aggregate"), "elements")
        except PlanFault as refusal:
            lowering.refuse(f"elements[{index}].path", refusal.code, refusal.message)
            # Every other path starts here, so none of them can be judged.
            lowering.raise_violations()
        place = held.element
        lists.append(
            Unnest(held.field, lower_filter(node.filter, place, lowering, f"elements[{index}].filter"))
        )
    return tuple(lists), Level(lowering, place)


LEAST_INTERVAL, GREATEST_INTERVAL = Decimal("1E-30"), Decimal("1E+30")


class Groups:
    """Gathers what the groups come to."""

    def __init__(self, level: Level) -> None:
        self._level, self._lowering = level, level.lowering
        self.keys: list[GroupKey] = []
        self.dates: list[DateGroup] = []
        self.presenters: dict[str, Presenter] = {}

    def add(self, node: Group, at: str) -> None:
        level = self._level.record if node.scope == "root" else self._level
        match node:
            case TermsGroup():
                self.keys.append(self._terms(node, *_source(node, level, at)))
            case HistogramGroup():
                self.keys.append(self._histogram(node, *_source(node, level, at)))
            case DateHistogramGroup() | DatePartGroup():
                self.keys.append(self._date(node, level, at))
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
        return Terms(value, self._lowering.slot(missing))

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
        return Floor(value, self._lowering.slot(float(interval) if shape.type == "float" else interval))

    def _date(self, node: DateHistogramGroup | DatePartGroup, level: Level, at: str) -> Period:
        value, shape = level.field(node.field, node.type)
        unit = node.unit if isinstance(node, DateHistogramGroup) else node.part
        if (nanoseconds := nanoseconds_per_key(shape)) is None:
            message = (
                f"{node.type} needs a datetime, a date or a number marked Epoch, which {node.field} is not"
            )
            raise PlanFault("value-mismatch", message, "field")
        if shape.type == "date" and (unit in ELAPSED or unit == "hour-of-day"):
            raise PlanFault("value-mismatch", f"{node.field} is a date, so it has no {unit}", "field")
        key = Period(value, self._lowering.slot(None))
        periods = Periods(unit, zone(node.time_zone), Fraction(10**9, nanoseconds))
        self.dates.append(DateGroup(node.alias, at, key, periods, node.dense))
        return key


def _source(node: TermsGroup | HistogramGroup, level: Level, at: str) -> tuple[Expression, Scalar]:
    if node.expression is not None:
        return level.value(node.expression, node.type, at)
    return level.field(node.field or "", node.type, lists=isinstance(node, TermsGroup))


ORDERED = (*NUMBERS, "instant", "date", "time", "duration")
RECORD_TIMES = {"snapshot": "lastEventTime", "events": "commitTime"}
MAX_PLACES = 20


class Metrics:
    """Gathers measures, each once, and how the metrics are read off them."""

    def __init__(self, level: Level, first_column: int) -> None:
        self._level, self._lowering, self._first_column = level, level.lowering, first_column
        self.measures: dict[Measure, int] = {}
        self.figures: list[MetricColumn] = []
        self.empty: dict[str, int | None] = {}

    def add(self, node: StoredMetric, at: str) -> Scalar:
        """Returns what the metric holds."""
        where = lower_filter(node.filter, self._level.place, self._lowering, f"{at}.filter")
        self.empty[node.alias] = 0 if isinstance(node, CountMetric | DistinctCountMetric) else None
        if isinstance(node, NumericMetric):
            return self._numeric(node, where, at)
        measure, shape = self._measure(node, where, at)
        self.figures.append(MetricColumn(node.alias, self._column(measure)))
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
                    "distinct", self._level.value(node.expression, node.type, at)[0], where
                ), INTEGER
            case PercentileMetric():
                value, shape = self._value(node, node.type, ORDERED, at)
                return Measure("percentile", value, where, self._lowering.slot(_share(node))), shape
            case AnyMetric():
                # The least value is one that every store agrees on.
                value, shape = self._level.field(node.field, node.type)
                return Measure("min", value, where), shape
            case EdgeMetric():
                value, shape = self._level.field(node.field, node.type)
                return Measure(node.type, value, where, order=self._order(node)), shape
            case _:
                assert_never(node)

    def _numeric(self, node: NumericMetric, where: Condition, at: str) -> Scalar:
        function = node.function
        value, shape = self._value(node, function, ORDERED if function in ("min", "max") else NUMBERS, at)
        if function == "avg":
            total = self._column(Measure("sum", value, where))
            self.figures.append(MetricColumn(node.alias, total, self._column(Measure("count", value, where))))
            return FLOAT
        column = self._column(Measure("variance" if function == "stddev" else function, value, where))
        self.figures.append(MetricColumn(node.alias, column, square_root=function == "stddev"))
        return FLOAT if function in ("stddev", "variance") else shape

    def _value(
        self, node: NumericMetric | PercentileMetric, use: str, types: tuple[str, ...], at: str
    ) -> tuple[Expression, Scalar]:
        value, shape = self._level.value(node.expression, use, at)
        if shape.type not in types and isinstance(node.expression, FieldValue):
            needed = "a number" if types == NUMBERS else "a number or a time"
            message = f"{use} needs {needed}, which {node.expression.field} is not"
            raise PlanFault("value-mismatch", message, "expression.field")
        return value, shape

    def _order(self, node: EdgeMetric) -> Value:
        if node.order_by is not None:
            return self._level.field(node.order_by, "orderBy", "orderBy")[0]
        if (time := RECORD_TIMES.get(self._lowering.rules.schema.kind)) is None:
            raise PlanFault(
                "value-mismatch", f"a dataset's rows have no time, so {node.type} needs orderBy", "orderBy"
            )
        return self._level.record.field(time, "orderBy", "orderBy")[0]

    def _column(self, measure: Measure) -> int:
        return self.measures.setdefault(measure, self._first_column + len(self.measures))


def _share(node: PercentileMetric) -> Decimal:
    share = Decimal(str(node.percentile))
    if int(share.as_tuple().exponent) < -MAX_PLACES:
        raise PlanFault(
            "size-out-of-range", f"a percentile has at most {MAX_PLACES} decimal places", "percentile"
        )
    return share
