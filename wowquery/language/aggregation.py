"""The parts of an `aggregate` query: elements, groups, metrics, windows and `having`."""

from collections.abc import Sequence
from typing import Annotated, Literal, NoReturn, TypeAlias

from msgspec import Meta

from wowquery.language.chains import joined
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
DateUnit: TypeAlias = Literal["year", "quarter", "month", "week", "day", "hour", "minute", "second"]
DatePart: TypeAlias = Literal["day-of-week", "day-of-month", "hour-of-day", "month-of-year"]
NumericFunction: TypeAlias = Literal["sum", "avg", "min", "max", "stddev", "variance"]


class Elements(QueryNode, frozen=True):
    """A list to unnest. Its path is relative to the list before it, and its filter to its own elements."""

    path: Name
    filter: Filter = MATCH_ALL


class TermsGroup(QueryNode, frozen=True):
    """Has a field or an expression."""

    alias: Name
    field: Name | None = None
    expression: Expression | None = None
    missing_key: Operand | None = None
    scope: GroupScope = "element"
    type: Literal["terms"] = "terms"


class HistogramGroup(QueryNode, frozen=True):
    """Has a field or an expression."""

    alias: Name
    interval: Annotated[Number, Meta(gt=0)]
    field: Name | None = None
    expression: Expression | None = None
    scope: GroupScope = "element"
    type: Literal["histogram"] = "histogram"


class DateHistogramGroup(QueryNode, frozen=True):
    alias: Name
    field: Name
    unit: DateUnit
    time_zone: ZoneName = UTC_NAME
    dense: bool = False
    scope: GroupScope = "element"
    type: Literal["date-histogram"] = "date-histogram"


class DatePartGroup(QueryNode, frozen=True):
    alias: Name
    field: Name
    part: DatePart
    time_zone: ZoneName = UTC_NAME
    dense: bool = False
    scope: GroupScope = "element"
    type: Literal["date-part"] = "date-part"


Group: TypeAlias = TermsGroup | HistogramGroup | DateHistogramGroup | DatePartGroup


class MetricRef(QueryNode, frozen=True):
    metric: Name
    type: Literal["metric-ref"] = "metric-ref"


class DerivedBinary(QueryNode, frozen=True):
    operator: ArithmeticOperator
    left: "Derivation"
    right: "Derivation"
    type: Literal["binary"] = "binary"


class TotalWindow(QueryNode, frozen=True):
    metric: Name
    within: tuple[Name, ...] = ()
    type: Literal["total"] = "total"


class RankWindow(QueryNode, frozen=True):
    metric: Name
    within: tuple[Name, ...] = ()
    direction: Direction = "desc"
    type: Literal["rank"] = "rank"


class RunningWindow(QueryNode, frozen=True):
    metric: Name
    order: Sort
    within: tuple[Name, ...] = ()
    function: Literal["sum", "avg"] = "sum"
    frame: Positive | None = None
    type: Literal["running"] = "running"


class PreviousWindow(QueryNode, frozen=True):
    metric: Name
    along: Name
    within: tuple[Name, ...] = ()
    shift: Positive = 1
    type: Literal["previous"] = "previous"


Window: TypeAlias = TotalWindow | RankWindow | RunningWindow | PreviousWindow
Derivation: TypeAlias = MetricRef | ConstantValue | DerivedBinary | Window


class CountMetric(QueryNode, frozen=True):
    alias: Name
    filter: Filter = MATCH_ALL
    type: Literal["count"] = "count"


class NumericMetric(QueryNode, frozen=True):
    alias: Name
    function: NumericFunction
    expression: Expression
    filter: Filter = MATCH_ALL
    type: Literal["numeric"] = "numeric"


class DistinctCountMetric(QueryNode, frozen=True):
    alias: Name
    expression: Expression
    filter: Filter = MATCH_ALL
    type: Literal["distinct-count"] = "distinct-count"


class PercentileMetric(QueryNode, frozen=True):
    alias: Name
    expression: Expression
    percentile: Annotated[Number, Meta(ge=0, le=100)]
    filter: Filter = MATCH_ALL
    type: Literal["percentile"] = "percentile"


class AnyMetric(QueryNode, frozen=True):
    alias: Name
    field: Name
    filter: Filter = MATCH_ALL
    type: Literal["any"] = "any"


class EdgeMetric(QueryNode, frozen=True):
    """With no `order_by` it goes by the record's time."""

    type: Literal["first", "last"]
    alias: Name
    field: Name
    order_by: Name | None = None
    filter: Filter = MATCH_ALL


class DerivedMetric(QueryNode, frozen=True):
    alias: Name
    expression: Derivation
    type: Literal["derived"] = "derived"


StoredMetric: TypeAlias = (
    CountMetric | NumericMetric | DistinctCountMetric | PercentileMetric | AnyMetric | EdgeMetric
)
Metric: TypeAlias = StoredMetric | DerivedMetric


class HavingNode(QueryNode, frozen=True):
    """Gives every condition on metrics `&` and `|`."""

    def __and__(self, other: "Having") -> "Having":
        return HavingLogical("and", joined(_operands("and", self), _operands("and", other)))

    def __or__(self, other: "Having") -> "Having":
        return HavingLogical("or", joined(_operands("or", self), _operands("or", other)))

    def __bool__(self) -> NoReturn:
        raise Misuse("a condition is neither true nor false: write & and | for and and or")


class HavingCondition(HavingNode, frozen=True):
    metric: Name
    operator: Comparator
    value: Operand
    type: Literal["condition"] = "condition"


class HavingBetween(HavingNode, frozen=True):
    metric: Name
    lower: Operand
    upper: Operand
    type: Literal["between"] = "between"


class HavingIn(HavingNode, frozen=True):
    metric: Name
    values: NonEmpty[Operand]
    type: Literal["in"] = "in"


class HavingNull(HavingNode, frozen=True):
    metric: Name
    negated: bool = False
    type: Literal["is-null"] = "is-null"


class HavingLogical(HavingNode, frozen=True):
    type: Literal["and", "or"]
    operands: Annotated[Sequence["Having"], Meta(min_length=1)]


Having: TypeAlias = HavingCondition | HavingBetween | HavingIn | HavingNull | HavingLogical


def _operands(kind: Literal["and", "or"], node: object) -> Sequence[Having]:
    if isinstance(node, HavingLogical) and node.type == kind:
        return node.operands
    if not isinstance(node, Having):
        raise Misuse(f"only conditions on F.metric_ref(...) can be combined here, not {type(node).__name__}")
    return (node,)
