"""Numbers the local periods of a date group, such as the months in one time zone.

A store is given a `Calendar`, with which it finds the number of a value's period by arithmetic alone. So all
stores agree, and none needs to know time zones. Times are whole seconds since the epoch.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, timezone, tzinfo
from fractions import Fraction
from functools import cached_property
from threading import Lock
from typing import TypeAlias

from cachetools import LRUCache, cached

from wowquery.ir.statements import Calendar
from wowquery.language.aggregation import DatePart, DateUnit
from wowquery.language.nodes import Number
from wowquery.model.schema.keys import MAX_INTEGER
from wowquery.planning.aggregation.local_time import (
    DAY,
    ORIGIN,
    YEAR_1,
    YEAR_10000,
    OffsetSpan,
    PeriodRun,
    day_of_month_runs,
    elapsed_runs,
    even_runs,
    first_time_showing,
    merge_runs,
    month_at,
    month_runs,
    month_start,
    offset_at,
    offset_spans,
)

Span: TypeAlias = tuple[int, int]
"""The times from a start up to, but not including, an end."""

ELAPSED = {"second": 1, "minute": 60, "hour": 3600}
"""The seconds in each unit that is numbered as time passes."""
EVEN = {"day": DAY, "week": 7 * DAY, "hour-of-day": 3600, "day-of-week": DAY}
"""The seconds in each unit that has one length on the local clock."""
MONTHS = {"month": 1, "quarter": 3, "year": 12, "month-of-year": 1}
"""The months in each unit that is made of months."""
CYCLES = {"hour-of-day": 24, "day-of-week": 7, "month-of-year": 12}
"""For a date part that repeats evenly, how many values it has."""
PARTS = {
    "hour-of-day": range(24),
    "day-of-week": range(1, 8),
    "day-of-month": range(1, 32),
    "month-of-year": range(1, 13),
}
"""The values that an answer shows for each date part."""
ALL_TIME: Span = (YEAR_1 - 4 * DAY, YEAR_10000 + 4 * DAY)
LONGEST_SPAN = 50 * 365 * DAY
"""The longest span that is numbered whole. Data that ranges wider, as when year 1 or 9999 stands for "never",
has only the years with values numbered."""
DAYS = Fraction(1, DAY)
"""The `scale` of a date field, whose keys are days."""


@dataclass(frozen=True)
class Periods:
    """The way in which one date group divides time: its unit, its zone, and the scale of its field's keys."""

    unit: DateUnit | DatePart
    zone: tzinfo
    scale: Fraction
    """How many units of the field's keys make one second."""

    @property
    def clock(self) -> tzinfo:
        """The zone that decides a value's period. UTC for dates and for seconds, which no zone changes."""
        return UTC if self.scale == DAYS or self.unit == "second" else self.zone

    @cached_property
    def extent(self) -> Span:
        """The times that can be grouped: the years 1 to 9999, as far as their keys fit in 64 bits."""
        limit = MAX_INTEGER // self.scale // DAY * DAY
        return max(ALL_TIME[0], -limit), min(ALL_TIME[1], limit)

    @property
    def regular(self) -> bool:
        """Whether one or two `PeriodRun`s number all of time, so that the data's range does not matter."""
        even = self.unit in ELAPSED or self.unit in EVEN
        return even and isinstance(self.clock, timezone) and self.extent == ALL_TIME

    def time_of(self, key: Number) -> int:
        """Returns the time that one of the field's keys stands for."""
        return Fraction(key) // self.scale

    def key_of(self, time: int) -> int:
        """Returns a time, or a length of time, in the unit of the field's keys."""
        return time * self.scale.numerator // self.scale.denominator

    def padded(self, first: int, last: int) -> Span:
        """Returns a span of whole days that reaches at least a day beyond each of these times."""
        return max((first // DAY - 1) * DAY, self.extent[0]), min((last // DAY + 2) * DAY, self.extent[1])

    def earlier(self, time: int, periods: int) -> int:
        """Returns a time at or before the start of the period that is `periods` before the one that holds
        `time`.
        """
        if self.unit in ELAPSED:
            # A change of offset can make an hour longer than the rest, but not twice as long.
            start = time - 2 * (periods + 1) * ELAPSED[self.unit]
        else:
            period = max(self.number_at(time) - periods, self.number_at(ALL_TIME[0]))
            start = self.start(period if self.exists(period) else period - 1, self.clock)
        return max(start, self.extent[0])

    def exists(self, period: int) -> bool:
        """Returns whether a period ever took place. Zones that crossed the date line have left out a day."""
        return self.unit != "day" or period < 1 or self.number_at(self.start(period, self.clock)) == period

    def before(self, period: int, shift: int) -> int:
        """Returns the number of the period that is `shift` before this one, or the day before that if the
        zone left it out.
        """
        period -= shift
        return period if self.exists(period) else period - 1

    def number_at(self, time: int) -> int:
        """Returns the number of the period that holds a time.

        Only for a day or longer, whose numbers are the same in every `PeriodNumbering`.
        """
        local = time + offset_at(self.clock, time)
        return (
            month_at(local) // MONTHS[self.unit]
            if self.unit in MONTHS
            else (local - ORIGIN) // EVEN[self.unit]
        )

    def start(self, period: int, zone: tzinfo) -> int:
        """Returns the time at which a period starts in a zone. Only for a day or longer."""
        if self.unit in MONTHS:
            return first_time_showing(zone, month_start(period * MONTHS[self.unit]))
        return first_time_showing(zone, ORIGIN + period * EVEN[self.unit])

    def runs(self, pieces: Iterable[OffsetSpan]) -> Iterable[PeriodRun]:
        """Returns the runs that number the periods in these spans."""
        if self.unit in ELAPSED:
            return elapsed_runs(pieces, ELAPSED[self.unit])
        if self.unit in EVEN:
            return (run for piece in pieces for run in even_runs(piece, EVEN[self.unit]))
        if self.unit in MONTHS:
            return (run for piece in pieces for run in month_runs(piece, MONTHS[self.unit]))
        return (run for piece in pieces for run in day_of_month_runs(piece))


class PeriodNumbering:
    """The numbers of the periods within some spans of time, and the `Calendar` that gives them to a store.

    The spans are in order, and so are the numbers. Between the spans the numbers mean nothing.
    """

    def __init__(self, periods: Periods, spans: Sequence[Span]) -> None:
        self.periods, self.spans = periods, spans
        self.runs = merge_runs(
            periods.runs(each for span in spans for each in offset_spans(periods.clock, *span))
        )
        self.calendar = Calendar(
            starts=tuple(periods.key_of(run.start) for run in self.runs),
            widths=tuple(periods.key_of(run.width) for run in self.runs),
            firsts=tuple(run.first for run in self.runs),
            end=periods.key_of(spans[-1][1]),
            cycle=CYCLES.get(periods.unit, 0),
        )

    def covers(self, spans: Iterable[Span]) -> bool:
        """Returns whether each of these spans lies within one that is numbered."""
        return all(any(start <= low and high <= end for start, end in self.spans) for low, high in spans)

    def start(self, period: int) -> int:
        """Returns the time at which a period starts."""
        if self.periods.unit not in ELAPSED:
            return self.periods.start(period, self.periods.zone)
        index = bisect_left(self.calendar.firsts, period)
        if index == 0:
            return self.runs[0].start
        # It starts within the run before, unless that one ends first.
        before = self.runs[index - 1]
        start = before.start + (period - before.first) * before.width
        return min(start, self.runs[index].start) if index < len(self.runs) else start

    def key(self, period: int) -> int:
        """Returns what an answer shows for a period: its start in epoch milliseconds, or its date part."""
        part = PARTS.get(self.periods.unit)
        return self.start(period) * 1000 if part is None else part[period]


@cached(LRUCache(50_000, getsizeof=lambda kept: len(kept.runs) + 100), lock=Lock())
def numbering(periods: Periods, spans: tuple[Span, ...]) -> PeriodNumbering:
    """Returns the numbering of these spans. It is cached, because finding changes of offset is slow."""
    return PeriodNumbering(periods, spans)
