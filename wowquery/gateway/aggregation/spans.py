"""Asks the store at which times a date group has values."""

from typing import Any

from msgspec.structs import replace

from wowquery.errors import InvalidQuery
from wowquery.ir.statements import Bindings, Calendar, Grouping, Measure, Period
from wowquery.planning.aggregation.offsets import DAY
from wowquery.planning.aggregation.periods import LONGEST_SPAN, Span
from wowquery.planning.aggregation.plan import DateGroup
from wowquery.stores.roles import Records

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
