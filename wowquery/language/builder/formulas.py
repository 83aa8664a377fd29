"""Computed numbers, and the groups and metrics that any field or formula gives."""

from typing import TYPE_CHECKING, Any, NoReturn

from wowquery.language.aggregation import (
    DistinctCountMetric,
    Group,
    GroupScope,
    HistogramGroup,
    Metric,
    NumericFunction,
    NumericMetric,
    PercentileMetric,
    TermsGroup,
)
from wowquery.language.builder.naming import builder
from wowquery.language.builder.operators import Arithmetic, Comparable
from wowquery.language.expressions import ArithmeticOperator, Binary, ConstantValue, Expression
from wowquery.language.filters import MATCH_ALL, ExpressionTest, Filter
from wowquery.language.nodes import Comparator, Misuse, Number, Operand
from wowquery.language.parsing import build


class Formula(Arithmetic["Formula"], Comparable[Filter]):
    """Its own names start with an underscore, which leaves all others to a field's members."""

    __slots__ = ("_node",)

    def __init__(self, node: Expression) -> None:
        self._node = node

    def _expression(self) -> Expression:
        return self._node

    def _source(self) -> dict[str, object]:
        return {"expression": self._node}

    def _alias(self, given: str | None, prefix: str = "") -> str:
        if given is None:
            raise Misuse("a group or metric of a formula needs an alias")
        return given

    def _member(self, name: str, method: Any) -> Any:
        return method

    def _binary(self, operator: ArithmeticOperator, left: object, right: object) -> "Formula":
        return Formula(Binary(operator, _side(left), _side(right)))

    def _compare(self, comparison: Comparator, value: object) -> Filter:
        if isinstance(value, Formula):
            raise Misuse("a field is compared with a value: for two numbers, write (F.a - F.b) > 0")
        return build(ExpressionTest, expression=self._node, comparison=comparison, value=value)

    def __bool__(self) -> NoReturn:
        raise Misuse(
            f"{self!r} is not a filter: compare it, as in F.paid == True, and put each comparison in "
            "parentheses, as in (F.a == 1) & (F.b == 2)"
        )

    # Hidden from type checkers, which should go on refusing these.
    if not TYPE_CHECKING:

        def __invert__(self, other=None):
            bool(self)

        __and__ = __rand__ = __or__ = __ror__ = __invert__

    def __repr__(self) -> str:
        return f"Formula({self._node!r})"

    @builder
    def terms(
        self, alias: str | None = None, *, missing_key: Operand | None = None, scope: GroupScope = "element"
    ) -> Group:
        """A group for each distinct value."""
        alias = self._alias(alias)
        return build(TermsGroup, alias=alias, missing_key=missing_key, scope=scope, **self._source())

    @builder
    def histogram(
        self, interval: Number, alias: str | None = None, *, scope: GroupScope = "element"
    ) -> Group:
        """A group for each interval, keyed by its lower end."""
        alias = self._alias(alias)
        return build(HistogramGroup, alias=alias, interval=interval, scope=scope, **self._source())

    def _numeric(self, function: NumericFunction, alias: str | None, filter: Filter) -> Metric:
        alias = self._alias(alias, f"{function}_")
        return build(
            NumericMetric, alias=alias, function=function, expression=self._expression(), filter=filter
        )

    @builder
    def sum(self, alias: str | None = None, *, filter: Filter = MATCH_ALL) -> Metric:
        return self._numeric("sum", alias, filter)

    @builder
    def avg(self, alias: str | None = None, *, filter: Filter = MATCH_ALL) -> Metric:
        return self._numeric("avg", alias, filter)

    @builder
    def min(self, alias: str | None = None, *, filter: Filter = MATCH_ALL) -> Metric:
        return self._numeric("min", alias, filter)

    @builder
    def max(self, alias: str | None = None, *, filter: Filter = MATCH_ALL) -> Metric:
        return self._numeric("max", alias, filter)

    @builder
    def stddev(self, alias: str | None = None, *, filter: Filter = MATCH_ALL) -> Metric:
        return self._numeric("stddev", alias, filter)

    @builder
    def variance(self, alias: str | None = None, *, filter: Filter = MATCH_ALL) -> Metric:
        return self._numeric("variance", alias, filter)

    @builder
    def distinct_count(self, alias: str | None = None, *, filter: Filter = MATCH_ALL) -> Metric:
        alias = self._alias(alias, "distinct_count_")
        return build(DistinctCountMetric, alias=alias, expression=self._expression(), filter=filter)

    @builder
    def percentile(
        self, percentile: Number, alias: str | None = None, *, filter: Filter = MATCH_ALL
    ) -> Metric:
        """The least value with that share, from 0 to 100, at or below it."""
        alias, value = self._alias(alias, f"p{percentile}_"), self._expression()
        return build(PercentileMetric, alias=alias, expression=value, percentile=percentile, filter=filter)


def _side(value: object) -> Expression:
    return value._expression() if isinstance(value, Formula) else build(ConstantValue, value=value)
