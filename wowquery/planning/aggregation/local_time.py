"""The arithmetic of local time, from which `periods` builds a calendar. Times are whole seconds since the
epoch.

A zone is first cut into `OffsetSpan`s, in each of which its UTC offset is constant. Those are then cut into
`PeriodRun`s, in each of which one division gives the number of a time's period. A *local* time is a time plus
its offset.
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


DAYS_IN_400_YEARS = 146_097
MONTHS_IN_400_YEARS = 4_800
# Periods are numbered from here: a Monday and a 1 January, so early that no number is negative.
ORIGIN = YEAR_1 - DAYS_IN_400_YEARS * DAY
OVER_A_YEAR = 370 * DAY
"""The width of a run that is a single period: no month, quarter or year is as long."""


class OffsetSpan(NamedTuple):
    """The times from `start` up to `end`, during which a zone is `offset` seconds ahead of UTC."""

    start: int
    end: int
    offset: int


class PeriodRun(NamedTuple):
    """Consecutive periods of `width` seconds from `start`, numbered from `first`.

    The run ends where the next one starts.
    """

    start: int
    width: int
    first: int

    def number(self, time: int) -> int:
        """Returns the number of the period that holds this time."""
        return self.first + (time - self.start) // self.width


def offset_at(zone: tzinfo, time: int) -> int:
    """Returns a zone's UTC offset at a time, in seconds."""
    # At the ends of its range a datetime cannot be moved to another zone.
    time = min(max(time, YEAR_1 + 2 * DAY), YEAR_10000 - 2 * DAY)
    return ((EPOCH + SECOND * time).astimezone(zone).utcoffset() or timedelta(0)) // SECOND


def offset_spans(zone: tzinfo, start: int, end: int) -> Iterator[OffsetSpan]:
    """Cuts the times from `start` up to `end` wherever the zone's offset changes."""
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


def first_time_showing(zone: tzinfo, local: int) -> int:
    """Returns the first time at which the zone's clock shows `local` or later."""
    around = offset_spans(zone, local - DAY, local + DAY)
    return next(max(start, local - offset) for start, end, offset in around if local - offset < end)


def month_at(local: int) -> int:
    """Returns the number of the month that holds a local time, counting from `ORIGIN`."""
    # The calendar repeats every 400 years, which gives the years on either side of those that `date` has.
    cycles, days = divmod((local - ORIGIN) // DAY, DAYS_IN_400_YEARS)
    day = date.fromordinal(days + 1)
    return cycles * MONTHS_IN_400_YEARS + (day.year - 1) * 12 + day.month - 1


def month_start(month: int) -> int:
    """Returns the local time at which the month with this number starts."""
    cycles, months = divmod(month, MONTHS_IN_400_YEARS)
    days = date(months // 12 + 1, months % 12 + 1, 1).toordinal() - 1
    return ORIGIN + (cycles * DAYS_IN_400_YEARS + days) * DAY


def even_runs(span: OffsetSpan, width: int) -> Iterator[PeriodRun]:
    """Yields runs for periods of one length, numbered by the local clock: an hour that repeats has the same
    number twice.
    """
    number, past = divmod(span.start + span.offset - ORIGIN, width)
    yield PeriodRun(span.start, width, number)
    if past and (boundary := span.start - past + width) < span.end:
        yield PeriodRun(boundary, width, number + 1)


def elapsed_runs(spans: Iterable[OffsetSpan], width: int) -> Iterator[PeriodRun]:
    """Yields runs for hours, minutes or seconds, numbered as they pass: a repeated hour is two periods."""
    bias, before = 0, None
    for span in spans:
        number, past = divmod(span.start + span.offset - ORIGIN, width)
        if before is not None:
            last = (before.end - 1 + before.offset - ORIGIN) // width
            # A clock that is put back by half an hour stays in the same hour, which is then longer.
            same_period = past and number == last
            bias += last - number + (0 if same_period else 1) + (span.start - before.end) // width
        yield from (run._replace(first=run.first + bias) for run in even_runs(span, width))
        before = span


def month_runs(span: OffsetSpan, months: int) -> Iterator[PeriodRun]:
    """Yields runs for periods of this many months. They differ in length, so each is a run of its own."""
    return (PeriodRun(piece.start, OVER_A_YEAR, number) for number, piece in _by_month(span, months))


def day_of_month_runs(span: OffsetSpan) -> Iterator[PeriodRun]:
    """Yields runs that number the days of each month from 0."""
    for month, piece in _by_month(span, 1):
        first_day = (month_start(month) - ORIGIN) // DAY
        yield from (run._replace(first=run.first - first_day) for run in even_runs(piece, DAY))


def _by_month(span: OffsetSpan, months: int) -> Iterator[tuple[int, OffsetSpan]]:
    """Cuts a span into periods of this many months, and yields each piece with the number of its period."""
    start, end, offset = span
    while start < end:
        number = month_at(start + offset) // months
        boundary = min(month_start((number + 1) * months) - offset, end)
        yield number, OffsetSpan(start, boundary, offset)
        start = boundary


def merge_runs(runs: Iterable[PeriodRun]) -> list[PeriodRun]:
    """Drops each run that only continues the numbering of the one before."""
    kept: list[PeriodRun] = []
    for run in runs:
        if not kept or not _continues(kept[-1], run):
            kept.append(run)
    return kept


def _continues(before: PeriodRun, run: PeriodRun) -> bool:
    if run.width == OVER_A_YEAR:
        return run.first == before.first
    return (run.start - before.start) % run.width == 0 and before.number(run.start) == run.first
