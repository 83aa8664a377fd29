"""The periods of a date group, and their `Calendar` for the times at which there is data."""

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
    first_showing,
    merged,
    month_at,
    month_runs,
    month_start,
    offset_at,
    offset_spans,
)

Span: TypeAlias = tuple[int, int]
"""Seconds since the epoch, from the first up to the second."""

ELAPSED = {"second": 1, "minute": 60, "hour": 3600}
EVEN = {"day": DAY, "week": 7 * DAY, "hour-of-day": 3600, "day-of-week": DAY}
MONTHS = {"month": 1, "quarter": 3, "year": 12, "month-of-year": 1}
CYCLES = {"hour-of-day": 24, "day-of-week": 7, "month-of-year": 12}
PARTS = {
    "hour-of-day": range(24),
    "day-of-week": range(1, 8),
    "day-of-month": range(1, 32),
    "month-of-year": range(1, 13),
}
ALL_TIME: Span = (YEAR_1 - 4 * DAY, YEAR_10000 + 4 * DAY)
LONGEST_SPAN = 50 * 365 * DAY
"""Data that ranges wider has only its own years numbered, as it may hold a year 1 or 9999 for "never"."""
DAYS = Fraction(1, DAY)


@dataclass(frozen=True)
class Periods:
    unit: DateUnit | DatePart
    zone: tzinfo
    scale: Fraction
    """The field's keys in one second."""

    @property
    def clock(self) -> tzinfo:
        """The zone that decides a value's period. A date is the same day in all, and so is a second."""
        return UTC if self.scale == DAYS or self.unit == "second" else self.zone

    @cached_property
    def extent(self) -> Span:
        """The times that can be grouped: the years 1 to 9999, as far as their keys fit in 64 bits."""
        reach = MAX_INTEGER // self.scale // DAY * DAY
        return max(ALL_TIME[0], -reach), min(ALL_TIME[1], reach)

    @property
    def regular(self) -> bool:
        """Whether a run or two number all time, so that the range of the data does not matter."""
        even = self.unit in ELAPSED or self.unit in EVEN
        return even and isinstance(self.clock, timezone) and self.extent == ALL_TIME

    def time_of(self, key: Number) -> int:
        return Fraction(key) // self.scale

    def key_of(self, time: int) -> int:
        return time * self.scale.numerator // self.scale.denominator

    def padded(self, first: int, last: int) -> Span:
        """Whole days around these times, so that the hour of each starts within the span."""
        return max((first // DAY - 1) * DAY, self.extent[0]), min((last // DAY + 2) * DAY, self.extent[1])

    def earlier(self, time: int, periods: int) -> int:
        """A time at or before the start of the period that many before this time's."""
        if self.unit in ELAPSED:
            # A change of offset can make an hour longer than the rest, but not twice as long.
            start = time - 2 * (periods + 1) * ELAPSED[self.unit]
        else:
            period = max(self.number_at(time) - periods, self.number_at(ALL_TIME[0]))
            start = self.start(period if self.exists(period) else period - 1, self.clock)
        return max(start, self.extent[0])

    def exists(self, period: int) -> bool:
        """Zones that crossed the date line have left out a day."""
        return self.unit != "day" or period < 1 or self.number_at(self.start(period, self.clock)) == period

    def before(self, period: int, shift: int) -> int:
        period -= shift
        return period if self.exists(period) else period - 1

    def number_at(self, time: int) -> int:
        """For a day or longer, whose number does not depend on the spans."""
        local = time + offset_at(self.clock, time)
        return (
            month_at(local) // MONTHS[self.unit]
            if self.unit in MONTHS
            else (local - ORIGIN) // EVEN[self.unit]
        )

    def start(self, period: int, zone: tzinfo) -> int:
        """For a day or longer."""
        if self.unit in MONTHS:
            return first_showing(zone, month_start(period * MONTHS[self.unit]))
        return first_showing(zone, ORIGIN + period * EVEN[self.unit])

    def runs(self, pieces: Iterable[OffsetSpan]) -> Iterable[PeriodRun]:
        if self.unit in ELAPSED:
            return elapsed_runs(pieces, ELAPSED[self.unit])
        if self.unit in EVEN:
            return (run for piece in pieces for run in even_runs(piece, EVEN[self.unit]))
        if self.unit in MONTHS:
            return (run for piece in pieces for run in month_runs(piece, MONTHS[self.unit]))
        return (run for piece in pieces for run in day_of_month_runs(piece))


class PeriodNumbering:
    """Periods numbered in order of time. Between its spans, which are in order too, numbers mean nothing."""

    def __init__(self, periods: Periods, spans: Sequence[Span]) -> None:
        self.periods, self.spans = periods, spans
        self.runs = merged(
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
        return all(any(start <= low and high <= end for start, end in self.spans) for low, high in spans)

    def start(self, period: int) -> int:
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
        """What an answer shows for a period: its start in epoch milliseconds, or its part of a date."""
        part = PARTS.get(self.periods.unit)
        return self.start(period) * 1000 if part is None else part[period]


@cached(LRUCache(50_000, getsizeof=lambda kept: len(kept.runs) + 100), lock=Lock())
def numbering(periods: Periods, spans: tuple[Span, ...]) -> PeriodNumbering:
    return PeriodNumbering(periods, spans)
