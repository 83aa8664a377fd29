"""A time zone as stretches of one offset. Times are whole seconds since the epoch.

Numbering the local periods of a stretch of time, as runs of equally long periods.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from typing import NamedTuple

from wowquery.model.schema.keys import EPOCH

DAY = 86_400
SECOND = timedelta(seconds=1)
YEAR_1 = (datetime(1, 1, 1, tzinfo=UTC) - EPOCH) // SECOND
YEAR_10000 = (datetime(9999, 12, 31, tzinfo=UTC) - EPOCH) // SECOND + DAY
# zoneinfo does not list a zone's changes, so they are searched for. No zone has two within this time.
STRIDE = 2 * DAY


class OffsetSpan(NamedTuple):
    start: int
    end: int
    offset: int


def offset_at(zone: tzinfo, time: int) -> int:
    # At the ends of its range a datetime cannot be moved to another zone.
    time = min(max(time, YEAR_1 + 2 * DAY), YEAR_10000 - 2 * DAY)
    return ((EPOCH + SECOND * time).astimezone(zone).utcoffset() or timedelta(0)) // SECOND


def offset_spans(zone: tzinfo, start: int, end: int) -> Iterator[OffsetSpan]:
    """From `start` up to `end`, without holes."""
    offset, known = offset_at(zone, start), start
    while known < end - 1 and not isinstance(zone, timezone):
        ahead = min(known + STRIDE, end - 1)
        if offset_at(zone, ahead) != offset:
            ahead = _first_change(zone, offset, range(known, ahead))
            yield OffsetSpan(start, ahead, offset)
            start, offset = ahead, offset_at(zone, ahead)
        known = ahead
    yield OffsetSpan(start, end, offset)


def _first_change(zone: tzinfo, offset: int, times: range) -> int:
    return times.start + bisect_left(times, True, key=lambda time: offset_at(zone, time) != offset)


def first_showing(zone: tzinfo, local: int) -> int:
    """The first time at which the zone's clock shows `local` or later."""
    around = offset_spans(zone, local - DAY, local + DAY)
    return next(max(start, local - offset) for start, end, offset in around if local - offset < end)


DAYS_IN_400_YEARS = 146_097
MONTHS_IN_400_YEARS = 4_800
# A Monday and a 1 January, and so early that no period has a negative number.
ORIGIN = YEAR_1 - DAYS_IN_400_YEARS * DAY
OVER_A_YEAR = 370 * DAY


class PeriodRun(NamedTuple):
    start: int
    width: int
    first: int

    def number(self, time: int) -> int:
        return self.first + (time - self.start) // self.width


def month_at(local: int) -> int:
    # The calendar repeats every 400 years, which gives the years on either side of those that `date` has.
    cycles, days = divmod((local - ORIGIN) // DAY, DAYS_IN_400_YEARS)
    day = date.fromordinal(days + 1)
    return cycles * MONTHS_IN_400_YEARS + (day.year - 1) * 12 + day.month - 1


def month_start(month: int) -> int:
    cycles, months = divmod(month, MONTHS_IN_400_YEARS)
    days = date(months // 12 + 1, months % 12 + 1, 1).toordinal() - 1
    return ORIGIN + (cycles * DAYS_IN_400_YEARS + days) * DAY


def even_runs(stretch: OffsetSpan, width: int) -> Iterator[PeriodRun]:
    """Periods of one length, numbered by the clock's face: a repeated hour has its number twice."""
    number, past = divmod(stretch.start + stretch.offset - ORIGIN, width)
    yield PeriodRun(stretch.start, width, number)
    if past and (boundary := stretch.start - past + width) < stretch.end:
        yield PeriodRun(boundary, width, number + 1)


def elapsed_runs(offset_spans: Iterable[OffsetSpan], width: int) -> Iterator[PeriodRun]:
    """Hours, minutes or seconds, numbered as they pass: a repeated hour is two periods."""
    bias, before = 0, None
    for stretch in offset_spans:
        number, past = divmod(stretch.start + stretch.offset - ORIGIN, width)
        if before is not None:
            last = (before.end - 1 + before.offset - ORIGIN) // width
            # A clock that is put back by half an hour stays in the same hour, which is then longer.
            goes_on = past and number == last
            bias += last - number + (0 if goes_on else 1) + (stretch.start - before.end) // width
        yield from (run._replace(first=run.first + bias) for run in even_runs(stretch, width))
        before = stretch


def month_runs(stretch: OffsetSpan, months: int) -> Iterator[PeriodRun]:
    return (PeriodRun(piece.start, OVER_A_YEAR, number) for number, piece in _by_month(stretch, months))


def day_of_month_runs(stretch: OffsetSpan) -> Iterator[PeriodRun]:
    for month, piece in _by_month(stretch, 1):
        first_day = (month_start(month) - ORIGIN) // DAY
        yield from (run._replace(first=run.first - first_day) for run in even_runs(piece, DAY))


def _by_month(stretch: OffsetSpan, months: int) -> Iterator[tuple[int, OffsetSpan]]:
    start, end, offset = stretch
    while start < end:
        number = month_at(start + offset) // months
        boundary = min(month_start((number + 1) * months) - offset, end)
        yield number, OffsetSpan(start, boundary, offset)
        start = boundary


def merged(runs: Iterable[PeriodRun]) -> list[PeriodRun]:
    """Without the runs that only carry on the one before."""
    kept: list[PeriodRun] = []
    for run in runs:
        if not kept or not _carries_on(kept[-1], run):
            kept.append(run)
    return kept


def _carries_on(before: PeriodRun, run: PeriodRun) -> bool:
    if run.width == OVER_A_YEAR:
        return run.first == before.first
    return (run.start - before.start) % run.width == 0 and before.number(run.start) == run.first
