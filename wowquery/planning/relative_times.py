"""Works out the bounds that a relative time filter, such as `today` or `recent-days`, stands for at a given
moment.
"""

from datetime import UTC, date, datetime, time, timedelta
from typing import TypeAlias

from wowquery.ir.conditions import Comparison
from wowquery.language.filters import AroundNow, BeforeToday, DaysBack, InPeriod, PeriodName
from wowquery.language.zones import zone
from wowquery.model.schema.keys import NANOSECONDS_IN, date_key
from wowquery.model.schema.shapes import Scalar
from wowquery.planning.faults import PlanFault
from wowquery.planning.operands import Bracket, bracket

RelativeTime: TypeAlias = InPeriod | DaysBack | BeforeToday | AroundNow
Bound: TypeAlias = tuple[Comparison, datetime]

_SHIFTS = {"this": 0, "last": -1, "next": 1, "today": 0, "yesterday": -1, "tomorrow": 1}


def bounds(node: RelativeTime, now: datetime) -> list[Bound]:
    """Returns the comparisons that a time must meet to match. Each bound is in the filter's zone."""
    try:
        return _bounds(node, now)
    except (OverflowError, ValueError):
        raise PlanFault("value-mismatch", f"{node.op} reaches outside the years 1 to 9999") from None


def next_change(node: RelativeTime, now: datetime) -> datetime | None:
    """Returns when the filter's bounds next change, for a live query to run again.

    `None` if they move all the time.
    """
    if isinstance(node, AroundNow):
        return None
    local = zone(node.time_zone)
    unit = node.op.partition("-")[2] if isinstance(node, InPeriod) else "day"
    return datetime.combine(_period_start(unit, now.astimezone(local).date(), 1), time(), local).astimezone(
        UTC
    )


def nanoseconds_per_key(shape: Scalar) -> int | None:
    """Returns the length of one unit of a time field's keys, or `None` if it is not a point in time."""
    if shape.epoch:
        return NANOSECONDS_IN[shape.epoch]
    return {"instant": 1000, "date": 86_400 * 10**9}.get(shape.type)


def moment_bracket(shape: Scalar, moment: datetime) -> Bracket:
    """Returns a field's keys on either side of a moment.

    A date counts as its first instant in the moment's zone.
    """
    if shape.type != "date":
        return bracket(shape, moment)
    day = date_key(moment.date())
    return day, day + (moment.time() != time())


def _bounds(node: RelativeTime, now: datetime) -> list[Bound]:
    if isinstance(node, AroundNow):
        return [("lt" if node.op == "before-now" else "gt", now.astimezone(UTC) + node.offset)]
    local = zone(node.time_zone)
    today = now.astimezone(local).date()
    if isinstance(node, BeforeToday):
        return [("lt", datetime.combine(today, node.time, local))]
    if isinstance(node, DaysBack):
        first, end = today - timedelta(node.days - 1), today + timedelta(1)
    else:
        first, end = _period(node.op, today)
    start = datetime.combine(first, time(), local)
    if node.op == "earlier-days":
        return [("lt", start)]
    return [("gte", start), ("lt", datetime.combine(end, time(), local))]


def _period(name: PeriodName, today: date) -> tuple[date, date]:
    """Returns a period's first day, and the day after its last."""
    which, _, unit = name.partition("-")
    shift = _SHIFTS[which]
    return _period_start(unit, today, shift), _period_start(unit, today, shift + 1)


def _period_start(unit: str, today: date, shift: int) -> date:
    """Returns the first day of the period `shift` periods after today's. Any other unit means a day."""
    match unit:
        case "year":
            return date(today.year + shift, 1, 1)
        case "month":
            year, month = divmod(today.year * 12 + today.month - 1 + shift, 12)
            return date(year, month + 1, 1)
        case "week":
            return today + timedelta(7 * shift - today.weekday())
        case _:
            return today + timedelta(shift)
