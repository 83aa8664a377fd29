"""Builds derived metrics, windows and `having` conditions over the metrics of an aggregate query.

All start from `F.metric_ref`.
"""

from collections.abc import Iterable
from typing import Literal, NoReturn

from wowquery.language.aggregation import (
    Derivation,
    DerivedBinary,
    DerivedMetric,
    Having,
    HavingBetween,
    HavingCondition,
    HavingIn,
    HavingNull,
    Metric,
    MetricRef,
    PreviousWindow,
    RankWindow,
    RunningWindow,
    TotalWindow,
)
from wowquery.language.builder.operators import (
    ArithmeticOperators,
    ComparisonOperators,
    checked_operand,
    checked_tuple,
)
from wowquery.language.expressions import ArithmeticOperator, ConstantValue
from wowquery.language.nodes import Comparator, Direction, Misuse, Operand, Sort
from wowquery.language.parsing import build


class MetricFormula(ArithmeticOperators["MetricFormula"]):
    """A number computed from earlier metrics.

    It takes `+`, `-`, `*` and `/`, and `derived` makes it a metric.
    """

    def __init__(self, node: Derivation) -> None:
        self._node = node

    def _binary(self, operator: ArithmeticOperator, left: object, right: object) -> "MetricFormula":
        return MetricFormula(DerivedBinary(operator, _as_node(left), _as_node(right)))

    def __bool__(self) -> NoReturn:
        raise Misuse("a metric is neither true nor false: compare it, as in F.metric_ref('n') > 0")

    def derived(self, alias: str) -> Metric:
        """Makes this formula a metric of its own, under `alias`."""
        return build(DerivedMetric, alias=alias, expression=self._node)


class MetricAlias(MetricFormula, ComparisonOperators[Having]):
    """A reference to an earlier metric.

    Comparing it, as in `F.metric_ref("n") > 1`, gives a condition for `having`.
    """

    def __init__(self, alias: str) -> None:
        super().__init__(build(MetricRef, metric=alias))
        self._alias = alias

    def total(self, *, within: Iterable[str] = ()) -> MetricFormula:
        """Gives the metric's sum over all the rows that share the groups named in `within`, or by default
        over all rows.
        """
        return MetricFormula(build(TotalWindow, metric=self._alias, within=checked_tuple(within)))

    def rank(self, *, within: Iterable[str] = (), direction: Direction = "desc") -> MetricFormula:
        """Gives each row's dense rank by the metric, from 1, among the rows that share the groups in
        `within`. A null has no rank.
        """
        return MetricFormula(
            build(RankWindow, metric=self._alias, within=checked_tuple(within), direction=direction)
        )

    def running(
        self,
        order: Sort | str,
        *,
        within: Iterable[str] = (),
        function: Literal["sum", "avg"] = "sum",
        frame: int | None = None,
    ) -> MetricFormula:
        """Gives the metric's sum or average over the rows so far in `order`, or over the last `frame` of
        them.

        It starts afresh for each combination of the groups named in `within`.
        """
        options = {"within": checked_tuple(within), "function": function, "frame": frame}
        along = {"field": order} if isinstance(order, str) else order
        return MetricFormula(build(RunningWindow, metric=self._alias, order=along, **options))

    def previous(self, along: str, *, within: Iterable[str] = (), shift: int = 1) -> MetricFormula:
        """Gives the metric's value `shift` periods earlier on the date histogram whose alias is `along`.

        It compares rows that share all other groups, and is null if the earlier period has no row.
        """
        return MetricFormula(
            build(PreviousWindow, metric=self._alias, along=along, within=checked_tuple(within), shift=shift)
        )

    def asc(self) -> Sort:
        """Sorts the groups by this metric, least first. Nulls come first."""
        return Sort(self._alias, "asc")

    def desc(self) -> Sort:
        """Sorts the groups by this metric, greatest first. Nulls come last."""
        return Sort(self._alias, "desc")

    def _compare(self, comparison: Comparator, value: object) -> Having:
        return HavingCondition(self._alias, comparison, checked_operand(value, self._alias))

    def between(self, lower: Operand, upper: Operand) -> Having:
        """Keeps the groups whose metric is in this range. Both ends are included."""
        return build(HavingBetween, metric=self._alias, lower=lower, upper=upper)

    def in_(self, values: Iterable[Operand]) -> Having:
        """Keeps the groups whose metric equals one of the values."""
        return build(HavingIn, metric=self._alias, values=checked_tuple(values))

    def is_null(self) -> Having:
        """Keeps the groups whose metric is null."""
        return HavingNull(self._alias)

    def is_not_null(self) -> Having:
        """Keeps the groups whose metric is not null."""
        return HavingNull(self._alias, negated=True)


def _as_node(value: object) -> Derivation:
    return value._node if isinstance(value, MetricFormula) else build(ConstantValue, value=value)
