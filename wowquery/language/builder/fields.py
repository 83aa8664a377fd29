"""Fields and formulas, and every filter, sort, group and metric that is built on one.

`F.state.total` is a `FieldPath`, and arithmetic on fields gives a `Formula`. Their methods are marked
`@builder`, which lets one name be both a method and a field: `F.total.desc()` sorts, and `F.state.desc ==
"x"` filters.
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
from wowquery.language.builder.operators import (
    ArithmeticOperators,
    ComparisonOperators,
    checked_operand,
    checked_tuple,
)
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


Zone: TypeAlias = str | ZoneInfo | timezone


class builder(Generic[P, R]):
    """Marks a method whose name may also be a field's.

    On `F` or a field, looking it up gives a `CallableField`.
    """

    def __init__(self, method: Callable[Concatenate[Any, P], R]) -> None:
        self.method = method
        self.__doc__ = method.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type) -> "CallableField[P, R]":
        if instance is None:
            return cast("CallableField[P, R]", self)
        found: CallableField[P, R] = instance._bind_builder(self.name, self.method.__get__(instance))
        return found


class Formula(ArithmeticOperators["Formula"], ComparisonOperators[Filter]):
    """A number computed from fields, such as `F.price * F.quantity`. Comparing it with a number gives a
    filter.

    A metric skips nulls, and measures only the rows that match its `filter`. A formula's group or metric
    needs an `alias`, while a field's gets one such as `total` or `sum_total`. In a query with `elements`, a
    group with `scope="root"` reads the record instead of the element.

    Every attribute that is not a builder starts with an underscore, which leaves all other names to fields.
    """

    __slots__ = ("_node",)

    def __init__(self, node: Expression) -> None:
        self._node = node

    def _expression(self) -> Expression:
        return self._node

    def _group_source(self) -> dict[str, object]:
        """Returns the member that tells a group what to group by: `field` or `expression`."""
        return {"expression": self._node}

    def _alias(self, given: str | None, prefix: str = "") -> str:
        if given is None:
            raise Misuse("a group or metric of a formula needs an alias")
        return given

    def _bind_builder(self, name: str, method: Any) -> Any:
        """Returns what looking up a `@builder` method gives.

        A formula has no members, so that is just the method.
        """
        return method

    def _binary(self, operator: ArithmeticOperator, left: object, right: object) -> "Formula":
        return Formula(Binary(operator, _as_node(left), _as_node(right)))

    def _compare(self, comparison: Comparator, value: object) -> Filter:
        if isinstance(value, Formula):
            raise Misuse("a field is compared with a value: for two numbers, write (F.a - F.b) > 0")
        return build(ExpressionTest, expression=self._node, comparison=comparison, value=value)

    def __bool__(self) -> NoReturn:
        raise Misuse(
            f"{self!r} is not a filter: compare it, as in F.paid == True, and put each comparison in "
            "parentheses, as in (F.a == 1) & (F.b == 2)"
        )

    # `~`, `&` and `|` raise the error above. They are hidden from type checkers, which should refuse them.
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
        """Groups by each distinct value.

        `missing_key` stands for null. A list counts once under each distinct element.
        """
        alias = self._alias(alias)
        return build(TermsGroup, alias=alias, missing_key=missing_key, scope=scope, **self._group_source())

    @builder
    def histogram(
        self, interval: Number, alias: str | None = None, *, scope: GroupScope = "element"
    ) -> Group:
        """Groups numbers into intervals of this width, each keyed by its lower end."""
        alias = self._alias(alias)
        return build(HistogramGroup, alias=alias, interval=interval, scope=scope, **self._group_source())

    def _numeric(self, function: NumericFunction, alias: str | None, filter: Filter) -> Metric:
        alias = self._alias(alias, f"{function}_")
        return build(
            NumericMetric, alias=alias, function=function, expression=self._expression(), filter=filter
        )

    @builder
    def sum(self, alias: str | None = None, *, filter: Filter = MATCH_ALL) -> Metric:
        """Measures the sum of the values in each group. It is exact for integers and decimals."""
        return self._numeric("sum", alias, filter)

    @builder
    def avg(self, alias: str | None = None, *, filter: Filter = MATCH_ALL) -> Metric:
        """Measures the mean of the values in each group, as a float."""
        return self._numeric("avg", alias, filter)

    @builder
    def min(self, alias: str | None = None, *, filter: Filter = MATCH_ALL) -> Metric:
        """Measures the least number or time in each group."""
        return self._numeric("min", alias, filter)

    @builder
    def max(self, alias: str | None = None, *, filter: Filter = MATCH_ALL) -> Metric:
        """Measures the greatest number or time in each group."""
        return self._numeric("max", alias, filter)

    @builder
    def stddev(self, alias: str | None = None, *, filter: Filter = MATCH_ALL) -> Metric:
        """Measures the population standard deviation in each group, as a float."""
        return self._numeric("stddev", alias, filter)

    @builder
    def variance(self, alias: str | None = None, *, filter: Filter = MATCH_ALL) -> Metric:
        """Measures the population variance in each group, as a float."""
        return self._numeric("variance", alias, filter)

    @builder
    def distinct_count(self, alias: str | None = None, *, filter: Filter = MATCH_ALL) -> Metric:
        """Counts the distinct values in each group, exactly."""
        alias = self._alias(alias, "distinct_count_")
        return build(DistinctCountMetric, alias=alias, expression=self._expression(), filter=filter)

    @builder
    def percentile(
        self, percentile: Number, alias: str | None = None, *, filter: Filter = MATCH_ALL
    ) -> Metric:
        """Measures the least value in each group that has this share of the values, from 0 to 100, at or
        below it.
        """
        alias, value = self._alias(alias, f"p{percentile}_"), self._expression()
        return build(PercentileMetric, alias=alias, expression=value, percentile=percentile, filter=filter)


class FieldPath(Formula):
    """The path of a field, such as `F.state.total`. Comparing it with a value gives a filter.

    Comparisons, ranges and text tests never match a null, but `!=` and `not_in` do. On a list of scalars they
    match if any element does, and `!=` if none is equal.

    Filters on relative times take a `time_zone`: an IANA name, an offset such as `+05:30`, a `ZoneInfo` or a
    `timezone`. It is UTC unless given, never the server's.
    """

    __slots__ = ("_path",)

    def __init__(self, path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> "FieldPath":
        """Returns the member of this name."""
        name = checked_attribute(name)
        return FieldPath(f"{self._path}.{name}")

    def __getitem__(self, segment: str | int) -> "FieldPath":
        """Returns a member, a map's entry or the element at an index of a list."""
        return FieldPath(f"{self._path}.{segment if type(segment) is int else path_of(segment)}")

    def __iter__(self) -> NoReturn:
        raise Misuse(f"{self!r} is one field, not a list of them: put it in brackets")

    def __contains__(self, value: object) -> NoReturn:
        raise Misuse(f"`in` gives no filter: write {self!r}.contains(text), or == for a list's element")

    # A misspelt method is taken for a field, so calling one suggests the nearest method.
    if not TYPE_CHECKING:

        def __call__(self, *arguments, **keywords):
            known = [name for name in dir(FieldPath) if not name.startswith("_")]
            raise Misuse(unknown("builder", self._path.rpartition(".")[2], known))

    def __repr__(self) -> str:
        return f"F[{self._path!r}]"

    def _expression(self) -> Expression:
        return FieldValue(self._path)

    def _group_source(self) -> dict[str, object]:
        return {"field": self._path}

    def _alias(self, given: str | None, prefix: str = "") -> str:
        return prefix + self._path.rpartition(".")[2] if given is None else given

    def _bind_builder(self, name: str, method: Any) -> Any:
        return CallableField(f"{self._path}.{name}", method)

    def _compare(self, comparison: Comparator, value: object) -> Filter:
        if isinstance(value, Formula):
            return super()._compare(comparison, value)
        return Comparison(comparison, self._path, checked_operand(value, self._path))

    @builder
    def asc(self) -> Sort:
        """Sorts by this field, least first. Nulls come first, and a list goes by its least element."""
        return Sort(self._path, "asc")

    @builder
    def desc(self) -> Sort:
        """Sorts by this field, greatest first. Nulls come last, and a list goes by its greatest element."""
        return Sort(self._path, "desc")

    @builder
    def between(self, lower: Operand, upper: Operand) -> Filter:
        """Matches a value in this range. Both ends are included."""
        return Between(self._path, checked_operand(lower, self._path), checked_operand(upper, self._path))

    def _membership(self, op: str, values: Iterable[Operand], if_none: Filter) -> Filter:
        values = checked_tuple(values)
        return build(Membership, op=op, field=self._path, values=values) if values else if_none

    @builder
    def in_(self, values: Iterable[Operand]) -> Filter:
        """Matches a value that equals one of these. With no values it matches nothing."""
        return self._membership("in", values, MATCH_NONE)

    @builder
    def not_in(self, values: Iterable[Operand]) -> Filter:
        """Matches a value that equals none of these, or a null. With no values it matches everything."""
        return self._membership("not-in", values, MATCH_ALL)

    @builder
    def contains_all(self, values: Iterable[Operand]) -> Filter:
        """Matches a list that has each of these values. With no values it matches everything."""
        return self._membership("contains-all", values, MATCH_ALL)

    def _text(self, op: str, value: str, ignore_case: bool) -> Filter:
        comparison = "case-insensitive" if ignore_case else "case-sensitive"
        return build(TextTest, op=op, field=self._path, value=value, string_comparison=comparison)

    @builder
    def contains(self, value: str, *, ignore_case: bool = False) -> Filter:
        """Matches text that contains `value`. No character is a wildcard. For a list's element, use `==`."""
        return self._text("contains", value, ignore_case)

    @builder
    def starts_with(self, value: str, *, ignore_case: bool = False) -> Filter:
        """Matches text that starts with this text. No character is a wildcard."""
        return self._text("starts-with", value, ignore_case)

    @builder
    def ends_with(self, value: str, *, ignore_case: bool = False) -> Filter:
        """Matches text that ends with this text. No character is a wildcard."""
        return self._text("ends-with", value, ignore_case)

    @builder
    def is_null(self) -> Filter:
        """Matches if the field is null or missing."""
        return FieldTest("is-null", self._path)

    @builder
    def is_not_null(self) -> Filter:
        """Matches if the field is present and not null."""
        return FieldTest("is-not-null", self._path)

    @builder
    def exists(self) -> Filter:
        """Matches if the field is present, even as a stored null."""
        return FieldTest("exists", self._path)

    @builder
    def not_exists(self) -> Filter:
        """Matches if the field is missing. A stored null is not missing."""
        return FieldTest("not-exists", self._path)

    @builder
    def is_empty(self) -> Filter:
        """Matches a list with no elements. A null does not match."""
        return FieldTest("is-empty", self._path)

    @builder
    def is_empty_string(self) -> Filter:
        """Matches the text `""`."""
        return FieldTest("is-empty-string", self._path)

    @builder
    def is_not_empty_string(self) -> Filter:
        """Matches any text but `""`. A null does not match."""
        return FieldTest("is-not-empty-string", self._path)

    @builder
    def element_match(self, predicate: Filter) -> Filter:
        """Matches a list in which one element meets the whole predicate.

        The predicate's paths are relative to the element: `F.state.lines.element_match(F.sku == "x")`.
        """
        return build(ElementMatch, field=self._path, predicate=predicate)

    @builder
    def today(self, time_zone: Zone = "UTC") -> Filter:
        """Matches a time that falls today in `time_zone`."""
        return build(InPeriod, op="today", field=self._path, time_zone=time_zone)

    @builder
    def yesterday(self, time_zone: Zone = "UTC") -> Filter:
        """Matches a time that falls yesterday in `time_zone`."""
        return build(InPeriod, op="yesterday", field=self._path, time_zone=time_zone)

    @builder
    def tomorrow(self, time_zone: Zone = "UTC") -> Filter:
        """Matches a time that falls tomorrow in `time_zone`."""
        return build(InPeriod, op="tomorrow", field=self._path, time_zone=time_zone)

    @builder
    def this_week(self, time_zone: Zone = "UTC") -> Filter:
        """Matches a time in the current calendar week, which starts on Monday."""
        return build(InPeriod, op="this-week", field=self._path, time_zone=time_zone)

    @builder
    def last_week(self, time_zone: Zone = "UTC") -> Filter:
        """Matches a time in the previous calendar week, which starts on Monday."""
        return build(InPeriod, op="last-week", field=self._path, time_zone=time_zone)

    @builder
    def next_week(self, time_zone: Zone = "UTC") -> Filter:
        """Matches a time in the next calendar week, which starts on Monday."""
        return build(InPeriod, op="next-week", field=self._path, time_zone=time_zone)

    @builder
    def this_month(self, time_zone: Zone = "UTC") -> Filter:
        """Matches a time in the current calendar month."""
        return build(InPeriod, op="this-month", field=self._path, time_zone=time_zone)

    @builder
    def last_month(self, time_zone: Zone = "UTC") -> Filter:
        """Matches a time in the previous calendar month."""
        return build(InPeriod, op="last-month", field=self._path, time_zone=time_zone)

    @builder
    def next_month(self, time_zone: Zone = "UTC") -> Filter:
        """Matches a time in the next calendar month."""
        return build(InPeriod, op="next-month", field=self._path, time_zone=time_zone)

    @builder
    def this_year(self, time_zone: Zone = "UTC") -> Filter:
        """Matches a time in the current calendar year."""
        return build(InPeriod, op="this-year", field=self._path, time_zone=time_zone)

    @builder
    def last_year(self, time_zone: Zone = "UTC") -> Filter:
        """Matches a time in the previous calendar year."""
        return build(InPeriod, op="last-year", field=self._path, time_zone=time_zone)

    @builder
    def next_year(self, time_zone: Zone = "UTC") -> Filter:
        """Matches a time in the next calendar year."""
        return build(InPeriod, op="next-year", field=self._path, time_zone=time_zone)

    @builder
    def recent_days(self, days: int, time_zone: Zone = "UTC") -> Filter:
        """Matches a time in the last `days` calendar days, today included."""
        return build(DaysBack, op="recent-days", field=self._path, days=days, time_zone=time_zone)

    @builder
    def earlier_days(self, days: int, time_zone: Zone = "UTC") -> Filter:
        """Matches a time before the last `days` calendar days, which include today."""
        return build(DaysBack, op="earlier-days", field=self._path, days=days, time_zone=time_zone)

    @builder
    def before_today(self, time: Time | str, time_zone: Zone = "UTC") -> Filter:
        """Matches a time before this time of day today, such as `"17:30"`. All earlier days match too."""
        return build(BeforeToday, field=self._path, time=time, time_zone=time_zone)

    @builder
    def before_now(self, offset: timedelta | str = timedelta(0)) -> Filter:
        """Matches a time before now plus `offset`, a `timedelta` or an ISO duration such as `"-PT1H"`."""
        return build(AroundNow, op="before-now", field=self._path, offset=offset)

    @builder
    def after_now(self, offset: timedelta | str = timedelta(0)) -> Filter:
        """Matches a time after now plus `offset`, a `timedelta` or an ISO duration such as `"-PT1H"`."""
        return build(AroundNow, op="after-now", field=self._path, offset=offset)

    @builder
    def elements(self, filter: Filter = MATCH_ALL) -> Elements:
        """Aggregates the elements of this list that match `filter`, in place of the records.

        The paths in `filter`, and in the query's groups and metrics, are then relative to an element.
        """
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
        """Groups by local period, such as a month, keyed by the period's start in epoch milliseconds.

        `dense` adds a row for each empty period between the first and the last. The alias defaults to the
        unit.
        """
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
        """Groups by a part of the local time, such as `hour-of-day` or `day-of-week`, in which Monday is 1.

        `dense` adds a row for each value that has no records. The alias defaults to the part, as
        `hour_of_day`.
        """
        options = {"time_zone": time_zone, "dense": dense, "scope": scope}
        alias = alias or str(part).replace("-", "_")
        return build(DatePartGroup, alias=alias, field=self._path, part=part, **options)

    @builder
    def any(self, alias: str | None = None, *, filter: Filter = MATCH_ALL) -> Metric:
        """Gives one value of this field in each group. It is the least, so that all stores agree."""
        return build(AnyMetric, alias=self._alias(alias, "any_"), field=self._path, filter=filter)

    def _first_or_last(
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
        """Gives this field's value in each group's first row by `order_by`.

        That defaults to the record's time, `lastEventTime` or `commitTime`. A dataset must give it.
        """
        return self._first_or_last("first", alias, order_by, filter)

    @builder
    def last(
        self,
        alias: str | None = None,
        *,
        order_by: "FieldPath | str | None" = None,
        filter: Filter = MATCH_ALL,
    ) -> Metric:
        """Gives this field's value in each group's last row by `order_by`.

        That defaults to the record's time, `lastEventTime` or `commitTime`. A dataset must give it.
        """
        return self._first_or_last("last", alias, order_by, filter)


class CallableField(FieldPath, Generic[P, R]):
    """A field that has the name of a builder method. Calling it calls the method."""

    __slots__ = ("_method",)

    def __init__(self, path: str, method: Callable[P, R]) -> None:
        self._path, self._method = path, method

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        return self._method(*arguments, **keywords)


def _as_node(value: object) -> Expression:
    return value._expression() if isinstance(value, Formula) else build(ConstantValue, value=value)


def checked_attribute(name: str) -> str:
    """Returns an attribute's name as a field's name. Raises `AttributeError` if it starts with `_`."""
    # Copying, pickling and notebooks probe for such names, and must not be given a field.
    if name[0] == "_":
        raise AttributeError(f"{name} starts with an underscore, so write it as F[...][{name!r}]")
    return name


def path_of(field: object) -> str:
    """Returns the path of a field that is given as a `FieldPath` or as text."""
    if type(field) is str and field and field.isascii():
        return field
    return field._path if isinstance(field, FieldPath) else build(FieldValue, field=field).field
