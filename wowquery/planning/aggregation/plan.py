"""An aggregate query, checked and split between the store and the core."""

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
"""A group by alias. Until it is presented it holds keys, and the numbers of periods and intervals."""
MetricShapes: TypeAlias = dict[str, Scalar]
"""What each alias holds."""

INTEGER = Scalar("integer")
FLOAT = Scalar("float")
NUMBERS = ("integer", "float", "decimal")


class MetricColumn(Struct, frozen=True):
    """A metric that is read off the store's row."""

    alias: str
    column: int
    divisor: int | None = None
    """For an average, the column of its count."""
    square_root: bool = False


class DateGroup(Struct, frozen=True):
    alias: str
    at: str
    """Its place in the query."""
    key: Period
    periods: Periods
    dense: bool
    span: Span | None = None
    """Holds all its values, if that is known without asking the store."""


class GroupLimit(NamedTuple):
    """The most groups that there may be, and the error for more."""

    most: int | None
    error: Callable[[], WowError]

    def check(self, groups: int) -> None:
        if self.most is not None and groups > self.most:
            raise self.error()


class AggregationPlan(Struct, frozen=True, kw_only=True):
    grouping: Grouping
    """The slots of its periods hold stand-in calendars, except where the `DateGroup` has a span."""
    widened: Grouping | None
    """The same over the earlier range that `previous` looks into, if the filter would hide that."""
    fetch_limit: GroupLimit
    groups: Sequence[str]
    dates: Sequence[DateGroup]
    metric_columns: Sequence[MetricColumn]
    empty: Mapping[str, int | None]
    """The figures of a group with no rows."""
    derived: Sequence[DerivedMetric]
    having: Callable[[GroupRow], bool] | None
    sort: Sequence[Sort]
    """Ends with the groups' keys. Empty if the store's order is final."""
    top: int | None
    answer_limit: GroupLimit
    aliases: Sequence[str]
    presenters: Mapping[str, Callable[[Any], Any]]
    """For the aliases whose value is not its key."""
