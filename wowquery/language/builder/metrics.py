"""Arithmetic, windows and conditions over the metrics of an aggregate query."""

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
from wowquery.language.builder.operators import Arithmetic, Comparable, listed, operand
from wowquery.language.expressions import ArithmeticOperator, ConstantValue
from wowquery.language.nodes import Comparator, Direction, Misuse, Operand, Sort
from wowquery.language.parsing import build


class Derived(Arithmetic["Derived"]):
    def __init__(self, node: Derivation) -> None:
        self._node = node

    def _binary(self, operator: ArithmeticOperator, left: object, right: object) -> "Derived":
        return Derived(DerivedBinary(operator, _side(left), _side(right)))

    def __bool__(self) -> NoReturn:
        raise Misuse("a metric is neither true nor false: compare it, as in F.metric_ref('n') > 0")

    def derived(self, alias: str) -> Metric:
        """This figure as a metric of its own."""
        return build(DerivedMetric, alias=alias, expression=self._node)


class MetricName(Derived, Comparable[Having]):
    """An earlier metric, by its alias."""

    def __init__(self, alias: str) -> None:
        super().__init__(build(MetricRef, metric=alias))
        self._alias = alias

    def total(self, *, within: Iterable[str] = ()) -> Derived:
        """Its sum over all rows that share the groups named in `within`."""
        return Derived(build(TotalWindow, metric=self._alias, within=listed(within)))

    def rank(self, *, within: Iterable[str] = (), direction: Direction = "desc") -> Derived:
        return Derived(build(RankWindow, metric=self._alias, within=listed(within), direction=direction))

    def running(
        self,
        order: Sort | str,
        *,
        within: Iterable[str] = (),
        function: Literal["sum", "avg"] = "sum",
        frame: int | None = None,
    ) -> Derived:
        """Its sum or average over the rows so far, or over the last `frame` of them."""
        options = {"within": listed(within), "function": function, "frame": frame}
        along = {"field": order} if isinstance(order, str) else order
        return Derived(build(RunningWindow, metric=self._alias, order=along, **options))

    def previous(self, along: str, *, within: Iterable[str] = (), shift: int = 1) -> Derived:
        """Its value `shift` periods earlier on the date histogram named `along`."""
        return Derived(
            build(PreviousWindow, metric=self._alias, along=along, within=listed(within), shift=shift)
        )

    def asc(self) -> Sort:
        return Sort(self._alias, "asc")

    def desc(self) -> Sort:
        return Sort(self._alias, "desc")

    def _compare(self, comparison: Comparator, value: object) -> Having:
        return HavingCondition(self._alias, comparison, operand(value, self._alias))

    def between(self, lower: Operand, upper: Operand) -> Having:
        return build(HavingBetween, metric=self._alias, lower=lower, upper=upper)

    def in_(self, values: Iterable[Operand]) -> Having:
        return build(HavingIn, metric=self._alias, values=listed(values))

    def is_null(self) -> Having:
        return HavingNull(self._alias)

    def is_not_null(self) -> Having:
        return HavingNull(self._alias, negated=True)


def _side(value: object) -> Derivation:
    return value._node if isinstance(value, Derived) else build(ConstantValue, value=value)
