"""The plan of an aggregate query, which `wowquery.gateway.aggregation` runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct

from wowquery.errors import WowError
from wowquery.ir.statements import Grouping, Period
from wowquery.language.aggregation import DerivedMetric
from wowquery.language.nodes import Sort
from wowquery.model.schema.shapes import Scalar
from wowquery.planning.aggregation.periods import Periods, Span

GroupRow: TypeAlias = dict[str, Any]
"""One group's keys and metrics, by alias. Until the presenters have run it holds keys, and the numbers of
periods and intervals."""
MetricShapes: TypeAlias = dict[str, Scalar]
"""The type of each metric, by alias."""

INTEGER = Scalar("integer")
FLOAT = Scalar("float")
NUMBERS = ("integer", "float", "decimal")


class MetricColumn(Struct, frozen=True):
    """Says how to read one metric from the store's row for a group."""

    alias: str
    column: int
    divisor: int | None = None
    """For an average, the column of the count that the sum is divided by."""
    square_root: bool = False
    """For a standard deviation, which the store gives as a variance."""


class DateGroup(Struct, frozen=True):
    """A `date-histogram` or `date-part` group. The store groups by the number of each period, using `key`."""

    alias: str
    at: str
    """The group's path in the query, for messages."""
    key: Period
    periods: Periods
    dense: bool
    span: Span | None = None
    """A span of time that holds all its values, if one is known without asking the store."""


class GroupLimit(NamedTuple):
    """The most groups that there may be, and the error for more."""

    maximum: int | None
    error: Callable[[], WowError]

    def check(self, groups: int) -> None:
        """Raises the error if this many groups are too many."""
        if self.maximum is not None and groups > self.maximum:
            raise self.error()


class AggregationPlan(Struct, frozen=True, kw_only=True):
    """An aggregate query, checked and split between the store and the gateway.

    The store runs `grouping`. The gateway then computes `derived`, and applies `having`, `sort` and `top`.
    """

    grouping: Grouping
    """The statement. For a date group with no `span`, the calendar in its slot is a stand-in, which the
    gateway replaces."""
    widened: Grouping | None
    """The same statement over a range that starts earlier, if the filter would hide the periods that
    `previous` needs."""
    fetch_limit: GroupLimit
    """How many groups the store may return."""
    groups: Sequence[str]
    """The aliases of the groups."""
    dates: Sequence[DateGroup]
    metric_columns: Sequence[MetricColumn]
    empty: Mapping[str, int | None]
    """The metrics of a group with no rows, as `dense` adds it."""
    derived: Sequence[DerivedMetric]
    having: Callable[[GroupRow], bool] | None
    sort: Sequence[Sort]
    """The sort that the gateway does, ending with the groups' keys. Empty if the store's order is final."""
    top: int | None
    """How many of the sorted groups to keep, if the query has both a sort and a limit."""
    answer_limit: GroupLimit
    """How many groups the answer may have."""
    aliases: Sequence[str]
    """The columns of the answer: the groups, then the metrics."""
    presenters: Mapping[str, Callable[[Any], Any]]
    """For each alias whose value differs from its key, the function from one to the other."""
