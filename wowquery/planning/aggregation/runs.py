"""Numbering the local periods of a stretch of time, as runs of equally long periods."""

from collections.abc import Iterable, Iterator
from datetime import date
from typing import NamedTuple

from wowquery.planning.aggregation.offsets import DAY, YEAR_1, Stretch

DAYS_IN_400_YEARS = 146_097
MONTHS_IN_400_YEARS = 4_800
# A Monday and a 1 January, and so early that no period has a negative number.
ORIGIN = YEAR_1 - DAYS_IN_400_YEARS * DAY
OVER_A_YEAR = 370 * DAY


class Run(NamedTuple):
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


def even_runs(stretch: Stretch, width: int) -> Iterator[Run]:
    """Periods of one length, numbered by the clock's face: a repeated hour has its number twice."""
    number, past = divmod(stretch.start + stretch.offset - ORIGIN, width)
    yield Run(stretch.start, width, number)
    if past and (boundary := stretch.start - past + width) < stretch.end:
        yield Run(boundary, width, number + 1)


def elapsed_runs(stretches: Iterable[Stretch], width: int) -> Iterator[Run]:
    """Hours, minutes or seconds, numbered as they pass: a repeated hour is two periods."""
    bias, before = 0, None
    for stretch in stretches:
        number, past = divmod(stretch.start + stretch.offset - ORIGIN, width)
        if before is not None:
            last = (before.end - 1 + before.offset - ORIGIN) // width
            # A clock that is put back by half an hour stays in the same hour, which is then longer.
            goes_on = past and number == last
            bias += last - number + (0 if goes_on else 1) + (stretch.start - before.end) // width
        yield from (run._replace(first=run.first + bias) for run in even_runs(stretch, width))
        before = stretch


def month_runs(stretch: Stretch, months: int) -> Iterator[Run]:
    return (Run(piece.start, OVER_A_YEAR, number) for number, piece in _by_month(stretch, months))


def day_of_month_runs(stretch: Stretch) -> Iterator[Run]:
    for month, piece in _by_month(stretch, 1):
        first_day = (month_start(month) - ORIGIN) // DAY
        yield from (run._replace(first=run.first - first_day) for run in even_runs(piece, DAY))


def _by_month(stretch: Stretch, months: int) -> Iterator[tuple[int, Stretch]]:
    start, end, offset = stretch
    while start < end:
        number = month_at(start + offset) // months
        boundary = min(month_start((number + 1) * months) - offset, end)
        yield number, Stretch(start, boundary, offset)
        start = boundary


def merged(runs: Iterable[Run]) -> list[Run]:
    """Without the runs that only carry on the one before."""
    kept: list[Run] = []
    for run in runs:
        if not kept or not _carries_on(kept[-1], run):
            kept.append(run)
    return kept


def _carries_on(before: Run, run: Run) -> bool:
    if run.width == OVER_A_YEAR:
        return run.first == before.first
    return (run.start - before.start) % run.width == 0 and before.number(run.start) == run.first
