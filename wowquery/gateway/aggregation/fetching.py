"""Gets the groups from the store, with calendars that cover the data.

Asks the store at which times a date group has values.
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


class Fetched(NamedTuple):
    rows: list[GroupRow]
    widened: list[GroupRow] | None
    numberings: Mapping[str, PeriodNumbering]


async def fetch(plan: AggregationPlan, records: Records, call: Bindings) -> Fetched:
    spans = await _spans(plan, records, call)
    for _ in range(ATTEMPTS):
        numberings = {
            date.alias: numbering(date.periods, tuple(spans[date.alias] or [date.periods.padded(0, 0)]))
            for date in plan.dates
        }
        values = list(call.values)
        for date in plan.dates:
            values[date.key.slot] = numberings[date.alias].calendar
        dated = replace(call, values=values)
        rows = await _rows(plan, plan.grouping, records, dated)
        widened = None if plan.widened is None else await _rows(plan, plan.widened, records, dated)
        fetched = Fetched(rows, widened, numberings)
        missed = _missed(plan, fetched)
        if not missed and not _may_hide_a_miss(plan, fetched):
            return fetched
        now = await _spans(plan, records, call)
        if not missed and all(numberings[alias].covers(found) for alias, found in now.items()):
            return fetched
        spans = {alias: joined(spans[alias] + found) for alias, found in now.items()}
    raise Busy("writes kept moving the range of a date group: bound its field in the filter, or try again")


async def _spans(plan: AggregationPlan, records: Records, call: Bindings) -> dict[str, list[Span]]:
    widest = plan.widened or plan.grouping
    return {
        date.alias: [date.span] if date.span else await occupied(date, widest, records, call)
        for date in plan.dates
    }


def _missed(plan: AggregationPlan, fetched: Fetched) -> bool:
    """Whether a write has put a value outside a calendar since its spans were found."""
    rows = fetched.rows + (fetched.widened or [])
    missed = [date for date in plan.dates if any(row[date.alias] == -1 for row in rows)]
    for date in missed:
        if date.span:
            raise out_of_range(date)
    return bool(missed)


def _may_hide_a_miss(plan: AggregationPlan, fetched: Fetched) -> bool:
    """A value between two spans has a number, though a wrong one, and the limit may have cut off a -1."""
    cut_short = bool(plan.grouping.order) and len(fetched.rows) == plan.top
    return any(
        not date.span and (cut_short or len(fetched.numberings[date.alias].spans) > 1) for date in plan.dates
    )


async def _rows(
    plan: AggregationPlan, grouping: Grouping, records: Records, call: Bindings
) -> list[GroupRow]:
    found = await records.group(grouping, call)
    plan.fetch_limit.check(len(found))
    return [
        dict(zip(plan.groups, columns, strict=False))
        | {each.alias: _figure(each, columns) for each in plan.metric_columns}
        for columns in found
    ]


def _figure(figure: MetricColumn, columns: Sequence[Any]) -> Any:
    value = columns[figure.column]
    if value is None:
        return None
    if figure.divisor is not None:
        return as_float(Fraction(value) / columns[figure.divisor])
    # Rounding in a store can take the variance of equal values just below zero.
    return sqrt(max(value, 0.0)) if figure.square_root else value


BLOCK = 365 * DAY
MOST_BLOCKS = 1000


async def occupied(date: DateGroup, grouping: Grouping, records: Records, call: Bindings) -> list[Span]:
    """Spans that hold every value, in order."""
    periods, value = date.periods, date.key.value
    extremes = Grouping(grouping.where, grouping.unnest, (), (Measure("min", value), Measure("max", value)))
    ((least, greatest),) = await records.group(extremes, call)
    if least is None:
        return []
    first, last = periods.time_of(least), periods.time_of(greatest)
    if first < periods.extent[0] or last >= periods.extent[1]:
        raise out_of_range(date)
    if last - first <= LONGEST_SPAN:
        return [periods.padded(first, last)]
    return await _blocks(date, grouping, records, call, periods.padded(first, last))


async def _blocks(
    date: DateGroup, grouping: Grouping, records: Records, call: Bindings, whole: Span
) -> list[Span]:
    periods = date.periods
    # Two runs, so that no store subtracts keys that are further apart than 64 bits can say.
    half = (whole[1] - whole[0]) // BLOCK // 2
    starts = (periods.key_of(whole[0]), periods.key_of(whole[0] + half * BLOCK))
    calendar = Calendar(starts, (periods.key_of(BLOCK),) * 2, (0, half), periods.key_of(whole[1]))
    values: list[Any] = [*call.values, calendar]
    key = Period(date.key.value, len(call.values))
    rows = await records.group(
        Grouping(grouping.where, grouping.unnest, (key,), (Measure("count"),)), replace(call, values=values)
    )
    blocks = sorted(row[0] for row in rows if row[0] is not None and row[0] >= 0)
    if len(blocks) > MOST_BLOCKS:
        message = f"its values lie in more than {MOST_BLOCKS} different years: narrow the filter"
        raise InvalidQuery.at(date.at, "residual-groups-exceeded", message)
    starts_at = (whole[0] + block * BLOCK for block in blocks)
    return joined([periods.padded(start, start + BLOCK) for start in starts_at])


def joined(spans: list[Span]) -> list[Span]:
    """In order, and those that touch as one."""
    kept: list[Span] = []
    for start, end in sorted(spans):
        if kept and start <= kept[-1][1]:
            kept[-1] = (kept[-1][0], max(end, kept[-1][1]))
        else:
            kept.append((start, end))
    return kept


def out_of_range(date: DateGroup) -> InvalidQuery:
    message = (
        "the field holds a time outside the years 1 to 9999 (1678 to 2261 in nanoseconds): "
        "leave those records out with a filter, or mend the unit of its Epoch"
    )
    return InvalidQuery.at(f"{date.at}.field", "value-mismatch", message)
