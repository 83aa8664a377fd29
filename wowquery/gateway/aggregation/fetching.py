"""Gets the groups of an `aggregate` query from the store.

Stores know no time zones. To group by date they are given a *calendar*: a table that numbers the periods
within some *spans* of time. So the store is first asked which spans hold data, and is asked again if a write
lands outside them.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import sqrt
from typing import Any, NamedTuple

from msgspec.structs import replace

from wowquery.errors import Busy, InvalidQuery
from wowquery.gateway.aggregation.derived import as_float
from wowquery.ir.statements import Bindings, Calendar, Grouping, Measure, Period
from wowquery.planning.aggregation.local_time import DAY
from wowquery.planning.aggregation.periods import LONGEST_SPAN, PeriodNumbering, Span, numbering
from wowquery.planning.aggregation.plan import AggregationPlan, DateGroup, GroupRow, MetricColumn
from wowquery.stores.roles import Records

ATTEMPTS = 5


BLOCK = 365 * DAY
MAX_BLOCKS = 1000


class FetchedGroups(NamedTuple):
    """The store's groups, with each date group's value still a period's number."""

    rows: list[GroupRow]
    widened: list[GroupRow] | None
    """The groups over the wider range that a `previous` window looks into, if the plan has one."""
    numberings: Mapping[str, PeriodNumbering]
    """For each date group's alias, how its periods were numbered."""


async def fetch_groups(plan: AggregationPlan, records: Records, bindings: Bindings) -> FetchedGroups:
    """Fetch the groups, with calendars that cover the data. Raises `Busy` if writes keep outrunning those."""
    spans = await _find_spans(plan, records, bindings)
    for _ in range(ATTEMPTS):
        numberings = {
            date.alias: numbering(date.periods, tuple(spans[date.alias] or [date.periods.padded(0, 0)]))
            for date in plan.dates
        }
        values = list(bindings.values)
        for date in plan.dates:
            values[date.key.slot] = numberings[date.alias].calendar
        with_calendars = replace(bindings, values=values)
        rows = await _query_groups(plan, plan.grouping, records, with_calendars)
        widened = (
            None if plan.widened is None else await _query_groups(plan, plan.widened, records, with_calendars)
        )
        fetched = FetchedGroups(rows, widened, numberings)
        missed = _has_value_outside_calendar(plan, fetched)
        if not missed and not _may_hide_a_miss(plan, fetched):
            return fetched
        current = await _find_spans(plan, records, bindings)
        if not missed and all(numberings[alias].covers(found) for alias, found in current.items()):
            return fetched
        spans = {alias: _merge_spans(spans[alias] + found) for alias, found in current.items()}
    raise Busy("writes kept moving the range of a date group: bound its field in the filter, or try again")


async def _query_groups(
    plan: AggregationPlan, grouping: Grouping, records: Records, bindings: Bindings
) -> list[GroupRow]:
    found = await records.group(grouping, bindings)
    plan.fetch_limit.check(len(found))
    return [
        dict(zip(plan.groups, columns, strict=False))
        | {each.alias: _metric_value(each, columns) for each in plan.metric_columns}
        for columns in found
    ]


def _metric_value(figure: MetricColumn, columns: Sequence[Any]) -> Any:
    value = columns[figure.column]
    if value is None:
        return None
    if figure.divisor is not None:
        return as_float(Fraction(value) / columns[figure.divisor])
    # Rounding in a store can take the variance of equal values just below zero.
    return sqrt(max(value, 0.0)) if figure.square_root else value


def _has_value_outside_calendar(plan: AggregationPlan, fetched: FetchedGroups) -> bool:
    """Say whether a write has put a value outside a calendar, where the store numbers it -1."""
    rows = fetched.rows + (fetched.widened or [])
    missed = [date for date in plan.dates if any(row[date.alias] == -1 for row in rows)]
    for date in missed:
        if date.span:
            raise _out_of_range(date)
    return bool(missed)


def _may_hide_a_miss(plan: AggregationPlan, fetched: FetchedGroups) -> bool:
    """Say whether a value could be outside a calendar with no -1 to show for it.

    One between two spans has a number, though a wrong one, and the limit may have cut off a -1.
    """
    cut_short = bool(plan.grouping.order) and len(fetched.rows) == plan.top
    return any(
        not date.span and (cut_short or len(fetched.numberings[date.alias].spans) > 1) for date in plan.dates
    )


async def _find_spans(plan: AggregationPlan, records: Records, bindings: Bindings) -> dict[str, list[Span]]:
    widest = plan.widened or plan.grouping
    return {
        date.alias: [date.span] if date.span else await _occupied_spans(date, widest, records, bindings)
        for date in plan.dates
    }


async def _occupied_spans(
    date: DateGroup, grouping: Grouping, records: Records, bindings: Bindings
) -> list[Span]:
    """Ask the store for spans of time, in order, that hold every value of a date group."""
    periods, value = date.periods, date.key.value
    measures = Measure("min", value), Measure("max", value)
    extremes = Grouping(grouping.where, grouping.unnest, (), measures, joined=grouping.joined)
    ((least, greatest),) = await records.group(extremes, bindings)
    if least is None:
        return []
    first, last = periods.time_of(least), periods.time_of(greatest)
    if first < periods.extent[0] or last >= periods.extent[1]:
        raise _out_of_range(date)
    if last - first <= LONGEST_SPAN:
        return [periods.padded(first, last)]
    return await _occupied_blocks(date, grouping, records, bindings, periods.padded(first, last))


async def _occupied_blocks(
    date: DateGroup, grouping: Grouping, records: Records, bindings: Bindings, whole: Span
) -> list[Span]:
    """Ask which years of a range hold values, when the range is too long for one calendar."""
    periods = date.periods
    # Two runs, so that no store subtracts keys that are further apart than 64 bits can say.
    half = (whole[1] - whole[0]) // BLOCK // 2
    starts = (periods.key_of(whole[0]), periods.key_of(whole[0] + half * BLOCK))
    calendar = Calendar(starts, (periods.key_of(BLOCK),) * 2, (0, half), periods.key_of(whole[1]))
    values: list[Any] = [*bindings.values, calendar]
    key = Period(date.key.value, len(bindings.values))
    rows = await records.group(
        Grouping(grouping.where, grouping.unnest, (key,), (Measure("count"),), joined=grouping.joined),
        replace(bindings, values=values),
    )
    blocks = sorted(row[0] for row in rows if row[0] is not None and row[0] >= 0)
    if len(blocks) > MAX_BLOCKS:
        message = f"its values lie in more than {MAX_BLOCKS} different years: narrow the filter"
        raise InvalidQuery.at(date.at, "residual-groups-exceeded", message)
    starts_at = (whole[0] + block * BLOCK for block in blocks)
    return _merge_spans([periods.padded(start, start + BLOCK) for start in starts_at])


def _merge_spans(spans: list[Span]) -> list[Span]:
    """Sort spans, and make one of those that touch."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _out_of_range(date: DateGroup) -> InvalidQuery:
    message = (
        "the field holds a time outside the years 1 to 9999 (1678 to 2261 in nanoseconds): "
        "leave those records out with a filter, or mend the unit of its Epoch"
    )
    return InvalidQuery.at(f"{date.at}.field", "value-mismatch", message)
