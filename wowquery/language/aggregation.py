"""The nodes within an `aggregate` query: elements, groups, metrics, windows and `having`."""

from collections.abc import Sequence
from typing import Annotated, Literal, NoReturn, TypeAlias

from msgspec import Meta

from wowquery.language.chains import concatenate
from wowquery.language.expressions import ArithmeticOperator, ConstantValue, Expression
from wowquery.language.filters import MATCH_ALL, Filter
from wowquery.language.nodes import (
    UTC_NAME,
    Comparator,
    Direction,
    Misuse,
    Name,
    NonEmpty,
    Number,
    Operand,
    Positive,
    QueryNode,
    Sort,
    ZoneName,
)

GroupScope: TypeAlias = Literal["element", "root"]
"""Where a group's path starts in a query with `elements`: at the innermost element, or at the record."""
DateUnit: TypeAlias = Literal["year", "quarter", "month", "week", "day", "hour", "minute", "second"]
DatePart: TypeAlias = Literal["day-of-week", "day-of-month", "hour-of-day", "month-of-year"]
NumericFunction: TypeAlias = Literal["sum", "avg", "min", "max", "stddev", "variance"]


class Elements(QueryNode, frozen=True):
    """A list whose elements are aggregated in place of the records. Build one with
    `F.state.lines.elements()`.

    Its path is relative to the list before it in the query, and its filter to its own elements.
    """

    path: Name
    filter: Filter = MATCH_ALL


class TermsGroup(QueryNode, frozen=True):
    """A group for each distinct value of either a field or an expression. `missing_key` stands for null."""

    alias: Name
    field: Name | None = None
    expression: Expression | None = None
    missing_key: Operand | None = None
    scope: GroupScope = "element"
    type: Literal["terms"] = "terms"


class HistogramGroup(QueryNode, frozen=True):
    """A group for each interval of either a field or an expression, keyed by its lower end."""

    alias: Name
    interval: Annotated[Number, Meta(gt=0)]
    field: Name | None = None
    expression: Expression | None = None
    scope: GroupScope = "element"
    type: Literal["histogram"] = "histogram"


class DateHistogramGroup(QueryNode, frozen=True):
    """A group for each local period, such as a month, keyed by its start. `dense` adds the empty periods."""

    alias: Name
    field: Name
    unit: DateUnit
    time_zone: ZoneName = UTC_NAME
    dense: bool = False
    scope: GroupScope = "element"
    type: Literal["date-histogram"] = "date-histogram"


class DatePartGroup(QueryNode, frozen=True):
    """A group for each value of a part of a time, such as the weekday. `dense` adds the empty ones."""

    alias: Name
    field: Name
    part: DatePart
    time_zone: ZoneName = UTC_NAME
    dense: bool = False
    scope: GroupScope = "element"
    type: Literal["date-part"] = "date-part"


Group: TypeAlias = TermsGroup | HistogramGroup | DateHistogramGroup | DatePartGroup
"""Any way to group rows. Build one with `terms`, `histogram`, `date_histogram` or `date_part` of a field."""


class MetricRef(QueryNode, frozen=True):
    """The value of an earlier metric in the same row."""

    metric: Name
    type: Literal["metric-ref"] = "metric-ref"


class DerivedBinary(QueryNode, frozen=True):
    """One step of arithmetic within a derived metric."""

    operator: ArithmeticOperator
    left: "Derivation"
    right: "Derivation"
    type: Literal["binary"] = "binary"


class TotalWindow(QueryNode, frozen=True):
    """A metric's sum over all the rows that share the groups named in `within`."""

    metric: Name
    within: tuple[Name, ...] = ()
    type: Literal["total"] = "total"


class RankWindow(QueryNode, frozen=True):
    """A row's dense rank by a metric, among the rows that share the groups named in `within`."""

    metric: Name
    within: tuple[Name, ...] = ()
    direction: Direction = "desc"
    type: Literal["rank"] = "rank"


class RunningWindow(QueryNode, frozen=True):
    """A metric's sum or average over the rows so far in `order`, or over the last `frame` of them."""

    metric: Name
    order: Sort
    within: tuple[Name, ...] = ()
    function: Literal["sum", "avg"] = "sum"
    frame: Positive | None = None
    type: Literal["running"] = "running"


class PreviousWindow(QueryNode, frozen=True):
    """A metric's value `shift` periods earlier, on the date histogram whose alias is `along`."""

    metric: Name
    along: Name
    within: tuple[Name, ...] = ()
    shift: Positive = 1
    type: Literal["previous"] = "previous"


Window: TypeAlias = TotalWindow | RankWindow | RunningWindow | PreviousWindow
"""A figure that is computed over many of the answer's rows."""
Derivation: TypeAlias = MetricRef | ConstantValue | DerivedBinary | Window
"""The expression of a derived metric."""


class CountMetric(QueryNode, frozen=True):
    """The number of rows in a group."""

    alias: Name
    filter: Filter = MATCH_ALL
    type: Literal["count"] = "count"


class NumericMetric(QueryNode, frozen=True):
    """The sum, average, minimum, maximum, standard deviation or variance of an expression."""

    alias: Name
    function: NumericFunction
    expression: Expression
    filter: Filter = MATCH_ALL
    type: Literal["numeric"] = "numeric"


class DistinctCountMetric(QueryNode, frozen=True):
    """The exact number of distinct values of an expression."""

    alias: Name
    expression: Expression
    filter: Filter = MATCH_ALL
    type: Literal["distinct-count"] = "distinct-count"


class PercentileMetric(QueryNode, frozen=True):
    """The least value that has `percentile` per cent of the values at or below it."""

    alias: Name
    expression: Expression
    percentile: Annotated[Number, Meta(ge=0, le=100)]
    filter: Filter = MATCH_ALL
    type: Literal["percentile"] = "percentile"


class AnyMetric(QueryNode, frozen=True):
    """One value of a field in the group. It is the least, so that every store gives the same."""

    alias: Name
    field: Name
    filter: Filter = MATCH_ALL
    type: Literal["any"] = "any"


class EdgeMetric(QueryNode, frozen=True):
    """A field's value in the group's first or last row, by `order_by` or else by the record's time."""

    type: Literal["first", "last"]
    alias: Name
    field: Name
    order_by: Name | None = None
    filter: Filter = MATCH_ALL


class DerivedMetric(QueryNode, frozen=True):
    """A metric that is computed from earlier metrics, after the store has answered."""

    alias: Name
    expression: Derivation
    type: Literal["derived"] = "derived"


StoreMetric: TypeAlias = (
    CountMetric | NumericMetric | DistinctCountMetric | PercentileMetric | AnyMetric | EdgeMetric
)
"""A metric that the store measures. Its `filter` picks the rows of the group that count, and nulls are
skipped."""
Metric: TypeAlias = StoreMetric | DerivedMetric
"""Any figure that is computed for each group, such as `F.count()` or `F.state.total.sum()`."""


class HavingNode(QueryNode, frozen=True):
    """The base class of every condition on metrics.

    It provides `&` and `|`, and refuses to be used as a boolean.
    """

    def __and__(self, other: "Having") -> "Having":
        return HavingLogical(
            "and", concatenate(_having_operands("and", self), _having_operands("and", other))
        )

    def __or__(self, other: "Having") -> "Having":
        return HavingLogical("or", concatenate(_having_operands("or", self), _having_operands("or", other)))

    def __bool__(self) -> NoReturn:
        raise Misuse("a condition is neither true nor false: write & and | for and and or")


class HavingCondition(HavingNode, frozen=True):
    """Compares a metric with a value. A null metric never matches, even for `ne`."""

    metric: Name
    operator: Comparator
    value: Operand
    type: Literal["condition"] = "condition"


class HavingBetween(HavingNode, frozen=True):
    """Matches a metric within a range. Both ends are included."""

    metric: Name
    lower: Operand
    upper: Operand
    type: Literal["between"] = "between"


class HavingIn(HavingNode, frozen=True):
    """Matches a metric that equals one of the values."""

    metric: Name
    values: NonEmpty[Operand]
    type: Literal["in"] = "in"


class HavingNull(HavingNode, frozen=True):
    """Matches a metric that is null or, if `negated`, is not."""

    metric: Name
    negated: bool = False
    type: Literal["is-null"] = "is-null"


class HavingLogical(HavingNode, frozen=True):
    """Matches if all (`and`) or any (`or`) of its operands do."""

    type: Literal["and", "or"]
    operands: Annotated[Sequence["Having"], Meta(min_length=1)]


Having: TypeAlias = HavingCondition | HavingBetween | HavingIn | HavingNull | HavingLogical
"""Any condition on the metrics of a group, such as `F.metric_ref("count") > 1`."""


def _having_operands(kind: Literal["and", "or"], node: object) -> Sequence[Having]:
    if isinstance(node, HavingLogical) and node.type == kind:
        return node.operands
    if not isinstance(node, Having):
        raise Misuse(f"only conditions on F.metric_ref(...) can be combined here, not {type(node).__name__}")
    return (node,)
