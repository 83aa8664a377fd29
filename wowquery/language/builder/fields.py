"""Lets one name be both a builder and a field: `F.total.desc()` sorts, and `F.state.desc == "x"` filters.

Computed numbers, and the groups and metrics that any field or formula gives.

A field, and every filter, sort, group and metric that takes one.
"""

from collections.abc import Callable, Iterable
from datetime import time as Time
from datetime import timedelta, timezone
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NoReturn, ParamSpec, TypeAlias, TypeVar, cast
from zoneinfo import ZoneInfo

from wowquery.language.aggregation import (
    AnyMetric,
    DateHistogramGroup,
    DatePart,
    DatePartGroup,
    DateUnit,
    DistinctCountMetric,
    EdgeMetric,
    Elements,
    Group,
    GroupScope,
    HistogramGroup,
    Metric,
    NumericFunction,
    NumericMetric,
    PercentileMetric,
    TermsGroup,
)
from wowquery.language.builder.operators import Arithmetic, Comparable, listed, operand
from wowquery.language.expressions import ArithmeticOperator, Binary, ConstantValue, Expression, FieldValue
from wowquery.language.filters import (
    MATCH_ALL,
    MATCH_NONE,
    AroundNow,
    BeforeToday,
    Between,
    Comparison,
    DaysBack,
    ElementMatch,
    ExpressionTest,
    FieldTest,
    Filter,
    InPeriod,
    Membership,
    TextTest,
)
from wowquery.language.nodes import Comparator, Misuse, Number, Operand, Sort
from wowquery.language.parsing import build
from wowquery.language.parsing.faults import unknown

P = ParamSpec("P")
R = TypeVar("R")


class builder(Generic[P, R]):
    """A method that, until it is called, is the member of the same name."""

    def __init__(self, method: Callable[Concatenate[Any, P], R]) -> None:
        self.method = method
        self.__doc__ = method.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type) -> "BuilderField[P, R]":
        found: Any = self if instance is None else instance._member(self.name, self.method.__get__(instance))
        return cast("BuilderField[P, R]", found)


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


Zone: TypeAlias = str | ZoneInfo | timezone


class FieldPath(Formula):
    __slots__ = ("_path",)

    def __init__(self, path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> "FieldPath":
        name = attribute(name)
        return FieldPath(f"{self._path}.{name}")

    def __getitem__(self, segment: str | int) -> "FieldPath":
        """A member, a map's key or a position in a list."""
        return FieldPath(f"{self._path}.{segment if type(segment) is int else path_of(segment)}")

    def __iter__(self) -> NoReturn:
        raise Misuse(f"{self!r} is one field, not a list of them: put it in brackets")

    def __contains__(self, value: object) -> NoReturn:
        raise Misuse(f"`in` gives no filter: write {self!r}.contains(text), or == for a list's element")

    if not TYPE_CHECKING:

        def __call__(self, *arguments, **keywords):
            known = [name for name in dir(FieldPath) if not name.startswith("_")]
            raise Misuse(unknown("builder", self._path.rpartition(".")[2], known))

    def __repr__(self) -> str:
        return f"F[{self._path!r}]"

    def _expression(self) -> Expression:
        return FieldValue(self._path)

    def _source(self) -> dict[str, object]:
        return {"field": self._path}

    def _alias(self, given: str | None, prefix: str = "") -> str:
        return prefix + self._path.rpartition(".")[2] if given is None else given

    def _member(self, name: str, method: Any) -> Any:
        return BuilderField(f"{self._path}.{name}", method)

    def _compare(self, comparison: Comparator, value: object) -> Filter:
        if isinstance(value, Formula):
            return super()._compare(comparison, value)
        return Comparison(comparison, self._path, operand(value, self._path))

    @builder
    def asc(self) -> Sort:
        return Sort(self._path, "asc")

    @builder
    def desc(self) -> Sort:
        return Sort(self._path, "desc")

    @builder
    def between(self, lower: Operand, upper: Operand) -> Filter:
        """Both ends are included."""
        return Between(self._path, operand(lower, self._path), operand(upper, self._path))

    def _membership(self, op: str, values: Iterable[Operand], if_none: Filter) -> Filter:
        values = listed(values)
        return build(Membership, op=op, field=self._path, values=values) if values else if_none

    @builder
    def in_(self, values: Iterable[Operand]) -> Filter:
        return self._membership("in", values, MATCH_NONE)

    @builder
    def not_in(self, values: Iterable[Operand]) -> Filter:
        return self._membership("not-in", values, MATCH_ALL)

    @builder
    def contains_all(self, values: Iterable[Operand]) -> Filter:
        return self._membership("contains-all", values, MATCH_ALL)

    def _text(self, op: str, value: str, ignore_case: bool) -> Filter:
        comparison = "case-insensitive" if ignore_case else "case-sensitive"
        return build(TextTest, op=op, field=self._path, value=value, string_comparison=comparison)

    @builder
    def contains(self, value: str, *, ignore_case: bool = False) -> Filter:
        return self._text("contains", value, ignore_case)

    @builder
    def starts_with(self, value: str, *, ignore_case: bool = False) -> Filter:
        return self._text("starts-with", value, ignore_case)

    @builder
    def ends_with(self, value: str, *, ignore_case: bool = False) -> Filter:
        return self._text("ends-with", value, ignore_case)

    @builder
    def is_null(self) -> Filter:
        return FieldTest("is-null", self._path)

    @builder
    def is_not_null(self) -> Filter:
        return FieldTest("is-not-null", self._path)

    @builder
    def exists(self) -> Filter:
        return FieldTest("exists", self._path)

    @builder
    def not_exists(self) -> Filter:
        return FieldTest("not-exists", self._path)

    @builder
    def is_empty(self) -> Filter:
        return FieldTest("is-empty", self._path)

    @builder
    def is_empty_string(self) -> Filter:
        return FieldTest("is-empty-string", self._path)

    @builder
    def is_not_empty_string(self) -> Filter:
        return FieldTest("is-not-empty-string", self._path)

    @builder
    def element_match(self, predicate: Filter) -> Filter:
        """One element meets the whole predicate, whose fields are relative to it: `F.sku == "x"`."""
        return build(ElementMatch, field=self._path, predicate=predicate)

    @builder
    def today(self, time_zone: Zone = "UTC") -> Filter:
        return build(InPeriod, op="today", field=self._path, time_zone=time_zone)

    @builder
    def yesterday(self, time_zone: Zone = "UTC") -> Filter:
        return build(InPeriod, op="yesterday", field=self._path, time_zone=time_zone)

    @builder
    def tomorrow(self, time_zone: Zone = "UTC") -> Filter:
        return build(InPeriod, op="tomorrow", field=self._path, time_zone=time_zone)

    @builder
    def this_week(self, time_zone: Zone = "UTC") -> Filter:
        return build(InPeriod, op="this-week", field=self._path, time_zone=time_zone)

    @builder
    def last_week(self, time_zone: Zone = "UTC") -> Filter:
        return build(InPeriod, op="last-week", field=self._path, time_zone=time_zone)

    @builder
    def next_week(self, time_zone: Zone = "UTC") -> Filter:
        return build(InPeriod, op="next-week", field=self._path, time_zone=time_zone)

    @builder
    def this_month(self, time_zone: Zone = "UTC") -> Filter:
        return build(InPeriod, op="this-month", field=self._path, time_zone=time_zone)

    @builder
    def last_month(self, time_zone: Zone = "UTC") -> Filter:
        return build(InPeriod, op="last-month", field=self._path, time_zone=time_zone)

    @builder
    def next_month(self, time_zone: Zone = "UTC") -> Filter:
        return build(InPeriod, op="next-month", field=self._path, time_zone=time_zone)

    @builder
    def this_year(self, time_zone: Zone = "UTC") -> Filter:
        return build(InPeriod, op="this-year", field=self._path, time_zone=time_zone)

    @builder
    def last_year(self, time_zone: Zone = "UTC") -> Filter:
        return build(InPeriod, op="last-year", field=self._path, time_zone=time_zone)

    @builder
    def next_year(self, time_zone: Zone = "UTC") -> Filter:
        return build(InPeriod, op="next-year", field=self._path, time_zone=time_zone)

    @builder
    def recent_days(self, days: int, time_zone: Zone = "UTC") -> Filter:
        return build(DaysBack, op="recent-days", field=self._path, days=days, time_zone=time_zone)

    @builder
    def earlier_days(self, days: int, time_zone: Zone = "UTC") -> Filter:
        return build(DaysBack, op="earlier-days", field=self._path, days=days, time_zone=time_zone)

    @builder
    def before_today(self, time: Time | str, time_zone: Zone = "UTC") -> Filter:
        return build(BeforeToday, field=self._path, time=time, time_zone=time_zone)

    @builder
    def before_now(self, offset: timedelta | str = timedelta(0)) -> Filter:
        return build(AroundNow, op="before-now", field=self._path, offset=offset)

    @builder
    def after_now(self, offset: timedelta | str = timedelta(0)) -> Filter:
        return build(AroundNow, op="after-now", field=self._path, offset=offset)

    @builder
    def elements(self, filter: Filter = MATCH_ALL) -> Elements:
        """Aggregate over this list's elements in place of the records."""
        return build(Elements, path=self._path, filter=filter)

    @builder
    def date_histogram(
        self,
        unit: DateUnit,
        alias: str | None = None,
        *,
        time_zone: Zone = "UTC",
        dense: bool = False,
        scope: GroupScope = "element",
    ) -> Group:
        """A group for each local period, keyed by its start in epoch milliseconds."""
        options = {"time_zone": time_zone, "dense": dense, "scope": scope}
        return build(DateHistogramGroup, alias=alias or unit, field=self._path, unit=unit, **options)

    @builder
    def date_part(
        self,
        part: DatePart,
        alias: str | None = None,
        *,
        time_zone: Zone = "UTC",
        dense: bool = False,
        scope: GroupScope = "element",
    ) -> Group:
        options = {"time_zone": time_zone, "dense": dense, "scope": scope}
        alias = alias or str(part).replace("-", "_")
        return build(DatePartGroup, alias=alias, field=self._path, part=part, **options)

    @builder
    def any(self, alias: str | None = None, *, filter: Filter = MATCH_ALL) -> Metric:
        return build(AnyMetric, alias=self._alias(alias, "any_"), field=self._path, filter=filter)

    def _edge(
        self, edge: str, alias: str | None, order_by: "FieldPath | str | None", filter: Filter
    ) -> Metric:
        alias, order = self._alias(alias, f"{edge}_"), None if order_by is None else path_of(order_by)
        return build(EdgeMetric, type=edge, alias=alias, field=self._path, order_by=order, filter=filter)

    @builder
    def first(
        self,
        alias: str | None = None,
        *,
        order_by: "FieldPath | str | None" = None,
        filter: Filter = MATCH_ALL,
    ) -> Metric:
        return self._edge("first", alias, order_by, filter)

    @builder
    def last(
        self,
        alias: str | None = None,
        *,
        order_by: "FieldPath | str | None" = None,
        filter: Filter = MATCH_ALL,
    ) -> Metric:
        return self._edge("last", alias, order_by, filter)


class BuilderField(FieldPath, Generic[P, R]):
    """A field that is named like a builder. Calling it calls the builder."""

    __slots__ = ("_method",)

    def __init__(self, path: str, method: Callable[P, R]) -> None:
        self._path, self._method = path, method

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        return self._method(*arguments, **keywords)


def attribute(name: str) -> str:
    # Copying, pickling and notebooks probe for such names, and must not be given a field.
    if name[0] == "_":
        raise AttributeError(f"{name} starts with an underscore, so write it as F[...][{name!r}]")
    return name


def path_of(field: object) -> str:
    return field._path if isinstance(field, FieldPath) else build(FieldValue, field=field).field
