"""A time zone as stretches of one offset. Times are whole seconds since the epoch."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import NamedTuple

from wowquery.model.schema.keys import EPOCH

DAY = 86_400
SECOND = timedelta(seconds=1)
YEAR_1 = (datetime(1, 1, 1, tzinfo=UTC) - EPOCH) // SECOND
YEAR_10000 = (datetime(9999, 12, 31, tzinfo=UTC) - EPOCH) // SECOND + DAY
# zoneinfo does not list a zone's changes, so they are searched for. No zone has two within this time.
STRIDE = 2 * DAY


class Stretch(NamedTuple):
    start: int
    end: int
    offset: int


def offset_at(zone: tzinfo, time: int) -> int:
    # At the ends of its range a datetime cannot be moved to another zone.
    time = min(max(time, YEAR_1 + 2 * DAY), YEAR_10000 - 2 * DAY)
    return ((EPOCH + SECOND * time).astimezone(zone).utcoffset() or timedelta(0)) // SECOND


def stretches(zone: tzinfo, start: int, end: int) -> Iterator[Stretch]:
    """From `start` up to `end`, without holes."""
    offset, known = offset_at(zone, start), start
    while known < end - 1 and not isinstance(zone, timezone):
        ahead = min(known + STRIDE, end - 1)
        if offset_at(zone, ahead) != offset:
            ahead = _first_change(zone, offset, range(known, ahead))
            yield Stretch(start, ahead, offset)
            start, offset = ahead, offset_at(zone, ahead)
        known = ahead
    yield Stretch(start, end, offset)


def _first_change(zone: tzinfo, offset: int, times: range) -> int:
    return times.start + bisect_left(times, True, key=lambda time: offset_at(zone, time) != offset)


def first_showing(zone: tzinfo, local: int) -> int:
    """The first time at which the zone's clock shows `local` or later."""
    around = stretches(zone, local - DAY, local + DAY)
    return next(max(start, local - offset) for start, end, offset in around if local - offset < end)
