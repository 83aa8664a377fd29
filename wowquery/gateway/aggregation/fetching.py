"""Gets the groups from the store, with calendars that cover the data."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import sqrt
from typing import Any, NamedTuple

from msgspec.structs import replace

from wowquery.errors import Busy
from wowquery.gateway.aggregation.numbers import as_float
from wowquery.gateway.aggregation.spans import joined, occupied, out_of_range
from wowquery.ir.statements import Bindings, Grouping
from wowquery.planning.aggregation.periods import Numbering, Span, numbering
from wowquery.planning.aggregation.plan import AggregationPlan, Figure, Row
from wowquery.stores.roles import Records

ATTEMPTS = 5


class Fetched(NamedTuple):
    rows: list[Row]
    widened: list[Row] | None
    numberings: Mapping[str, Numbering]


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
    cut_short = bool(plan.grouping.order) and len(fetched.rows) == plan.cut
    return any(
        not date.span and (cut_short or len(fetched.numberings[date.alias].spans) > 1) for date in plan.dates
    )


async def _rows(plan: AggregationPlan, grouping: Grouping, records: Records, call: Bindings) -> list[Row]:
    found = await records.group(grouping, call)
    plan.fetched.check(len(found))
    return [
        dict(zip(plan.groups, columns, strict=False))
        | {each.alias: _figure(each, columns) for each in plan.figures}
        for columns in found
    ]


def _figure(figure: Figure, columns: Sequence[Any]) -> Any:
    value = columns[figure.column]
    if value is None:
        return None
    if figure.divisor is not None:
        return as_float(Fraction(value) / columns[figure.divisor])
    # Rounding in a store can take the variance of equal values just below zero.
    return sqrt(max(value, 0.0)) if figure.square_root else value
