"""A grouped answer, with a bar for each group."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import zip_longest

from rich.bar import Bar
from rich.console import RenderableType
from rich.text import Text

from wowquery.cli.columns import Row, group_columns
from wowquery.cli.display.console import cell, cells, is_number
from wowquery.cli.display.records import FittedTable
from wowquery.language.aggregation import DateHistogramGroup, Group
from wowquery.language.queries import AggregateQuery

_BAR_WIDTH = 30
# How much of an ISO time names a period. Hours and less keep it all: their offset tells two of them apart.
_PERIOD_LENGTHS = {"year": 4, "quarter": 7, "month": 7, "week": 10, "day": 10}


def groups(query: AggregateQuery, rows: Sequence[Row]) -> Iterator[RenderableType]:
    made, numeric = FittedTable(), []
    for column, group in zip_longest(group_columns(query), query.group_by):
        values = [column.of(row) for row in rows]
        if right := any(map(is_number, values)):
            numeric.append(column.name)
        made.add(column.name, cells(values) if group is None else _keys(group, values), right=right)
    if alias := _barred(query, numeric):
        made.add_bars(alias, list(bars([row[alias] for row in rows])))
    return made.parts()


def _barred(query: AggregateQuery, numeric: Sequence[str]) -> str | None:
    """The metric that the groups are sorted by, or else the first."""
    metrics = [metric.alias for metric in query.metrics if query.group_by and metric.alias in numeric]
    return next((it for it in (*(sort.field for sort in query.sort), *metrics) if it in metrics), None)


def bars(values: Sequence[int | Decimal | None]) -> Iterator[Bar]:
    """They grow from zero, to the left for a negative value."""
    numbers = [Decimal(value or 0) for value in values]
    low, high = min(*numbers, Decimal(0)), max(*numbers, Decimal(0))
    for number in numbers:
        begin, end = (float((edge - low) / (high - low or 1)) for edge in sorted((Decimal(0), number)))
        yield Bar(1, begin, end, width=_BAR_WIDTH, color="red" if number < 0 else "cyan")


def _keys(group: Group, keys: Sequence[object]) -> list[Text]:
    if isinstance(group, DateHistogramGroup) and (length := _PERIOD_LENGTHS.get(group.unit)):
        keys = [key.isoformat()[:length] if isinstance(key, datetime) else key for key in keys]
    return [cell(key) for key in keys]
