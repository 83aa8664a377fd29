"""Calendars are judged by zoneinfo, one instant at a time."""

from bisect import bisect_right
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo
from zoneinfo._zoneinfo import ZoneInfo as ListingZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wowquery.language.zones import zone, zone_names
from wowquery.planning.aggregation.local_time import DAY, STRIDE, YEAR_1, YEAR_10000, offset_spans
from wowquery.planning.aggregation.periods import ALL_TIME, DAYS, PeriodNumbering, Periods

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
ODD_ZONES = [
    "America/New_York",
    "America/Sao_Paulo",
    "America/St_Johns",
    "America/Havana",
    "Africa/Monrovia",
    "Africa/Casablanca",
    "Antarctica/Troll",
    "Asia/Kathmandu",
    "Australia/Lord_Howe",
    "Europe/Amsterdam",
    "Pacific/Apia",
    "Pacific/Chatham",
    "Pacific/Kwajalein",
]
PERIOD_OF = {
    "day": lambda day: day,
    "week": lambda day: day.isocalendar()[:2],
    "month": lambda day: (day.year, day.month),
    "quarter": lambda day: (day.year, (day.month - 1) // 3),
    "year": lambda day: day.year,
}
PART_OF = {
    "hour-of-day": lambda moment: moment.hour,
    "day-of-week": datetime.isoweekday,
    "day-of-month": lambda moment: moment.day,
    "month-of-year": lambda moment: moment.month,
}


def seconds(text):
    return int((datetime.fromisoformat(text) - EPOCH).total_seconds())


def local(time, name):
    return (EPOCH + timedelta(seconds=time)).astimezone(zone(name))


def period_in(calendar, key):
    run = bisect_right(calendar.starts, key) - 1
    assert run >= 0
    assert key < calendar.end
    period = calendar.firsts[run] + (key - calendar.starts[run]) // calendar.widths[run]
    assert period >= 0
    return period % calendar.cycle if calendar.cycle else period


def key_at(time, unit, name, before=0, after=0, scale=10**6):
    periods = Periods(unit, zone(name), Fraction(scale))
    numbering = PeriodNumbering(
        periods, [ALL_TIME if periods.regular else periods.padded(time - before, time + after)]
    )
    return numbering.key(period_in(numbering.calendar, periods.key_of(time)))


@cache
def changes(name):
    """As the zone's file lists them."""
    return [time for time in ListingZoneInfo(name)._trans_utc if time > YEAR_1] or [0]


@st.composite
def near_a_change(draw):
    name = draw(st.sampled_from(ODD_ZONES) | st.sampled_from(sorted(zone_names())))
    distance = draw(st.integers(-4000, 4000) | st.integers(-40 * DAY, 40 * DAY))
    return name, draw(st.sampled_from(changes(name))) + distance


margins = st.integers(0, 400 * DAY)
scales = st.sampled_from([1, 10**3, 10**6, 10**9])


def test_no_zone_changes_its_offset_twice_within_a_stride():
    for name in zone_names():
        offsets = [(time, local(time, name).utcoffset()) for time in changes(name)]
        moved = [time for (_, before), (time, after) in pairwise(offsets) if before != after]
        assert all(later - earlier > STRIDE for earlier, later in pairwise(moved)), name


@pytest.mark.parametrize("name", ODD_ZONES)
def test_offset_spans_end_exactly_where_the_offset_changes(name):
    start, end = seconds("1960-01-01T00:00Z"), seconds("2020-01-01T00:00Z")
    listed = [
        time
        for time in changes(name)
        if start < time < end and local(time, name).utcoffset() != local(time - 1, name).utcoffset()
    ]
    assert [stretch.start for stretch in offset_spans(ZoneInfo(name), start, listed[-1] + 1)] == [
        start,
        *listed,
    ]


@settings(max_examples=500)
@given(near_a_change(), st.sampled_from(sorted(PART_OF)), margins, margins, scales)
def test_a_date_part_is_what_the_local_clock_shows(where, part, before, after, scale):
    name, time = where
    assert key_at(time, part, name, before, after, scale) == PART_OF[part](local(time, name))


@settings(max_examples=500)
@given(near_a_change(), st.sampled_from(sorted(PERIOD_OF)), margins, margins, scales)
def test_a_day_or_longer_starts_at_its_first_instant(where, unit, before, after, scale):
    name, time = where
    start = key_at(time, unit, name, before, after, scale) // 1000
    period = lambda at: PERIOD_OF[unit](local(at, name).date())  # noqa: E731
    assert start <= time
    assert period(start) == period(time)
    assert all(period(start - back) < period(time) for back in (1, 1800, 3600, 7200))


@settings(max_examples=300)
@given(near_a_change(), st.sampled_from(["hour", "minute"]), margins, margins, scales)
def test_an_hour_or_minute_starts_when_the_clock_last_entered_it(where, unit, before, after, scale):
    name, time = where
    cut = {"second": 0, "minute": 0} if unit == "hour" else {"second": 0}
    face = lambda at: local(at, name).replace(tzinfo=None)  # noqa: E731
    start = time
    while (floor := face(start).replace(**cut)) != face(start) and face(start - 1).replace(**cut) == floor:
        start -= 1
    assert key_at(time, unit, name, before, after, scale) == start * 1000


@settings(max_examples=200)
@given(near_a_change(), st.sampled_from(["hour", "day", "week", "month", "year"]), st.integers(1, 30))
def test_a_widened_range_holds_the_whole_earlier_period(where, unit, shift):
    name, time = where
    periods = Periods(unit, zone(name), Fraction(1))
    earlier = periods.earlier(time, shift)
    numbering = PeriodNumbering(periods, [periods.padded(earlier - DAY, time)])
    assert earlier <= numbering.start(periods.before(period_in(numbering.calendar, time), shift))


@pytest.mark.parametrize(
    ("name", "unit", "moment", "start"),
    [
        ("America/New_York", "hour", "2025-11-02T05:30Z", "2025-11-02T05:00Z"),
        ("America/New_York", "hour", "2025-11-02T06:30Z", "2025-11-02T06:00Z"),
        ("Asia/Kathmandu", "hour", "2025-01-01T00:00Z", "2024-12-31T23:15Z"),
        ("+05:30", "day", "2025-01-01T00:00Z", "2024-12-31T18:30Z"),
        ("Australia/Lord_Howe", "hour", "2025-04-05T15:15Z", "2025-04-05T14:00Z"),
        ("Australia/Lord_Howe", "hour", "2025-10-04T15:45Z", "2025-10-04T15:30Z"),
        ("America/Sao_Paulo", "day", "2018-11-04T12:00Z", "2018-11-04T01:00-02:00"),
        ("Pacific/Apia", "day", "2011-12-30T12:00Z", "2011-12-31T00:00+14:00"),
        ("UTC", "week", "1969-12-31T12:00Z", "1969-12-29T00:00Z"),
        ("Asia/Tokyo", "second", "1900-01-01T00:00:07Z", "1900-01-01T00:00:07Z"),
    ],
)
def test_known_starts(name, unit, moment, start):
    assert key_at(seconds(moment), unit, name) == seconds(start) * 1000


def test_the_first_and_last_instants_have_a_year_in_every_zone():
    assert key_at(YEAR_1, "year", "-05:00") == (YEAR_1 - 366 * DAY + 5 * 3600) * 1000
    assert key_at(YEAR_10000 - 1, "year", "Asia/Tokyo") == (YEAR_10000 - 9 * 3600) * 1000


def test_a_date_keeps_its_day_and_starts_at_local_midnight():
    noon = (date(2025, 3, 1) - date(1970, 1, 1)).days * DAY
    assert key_at(noon, "month", "America/New_York", scale=DAYS) == seconds("2025-03-01T05:00Z") * 1000
    assert key_at(noon, "day-of-month", "America/New_York", scale=DAYS) == 1


def test_whole_hour_changes_leave_hours_as_one_run():
    periods = Periods("hour", zone("America/New_York"), Fraction(1))
    span = periods.padded(seconds("2000-01-01T00:00Z"), seconds("2030-01-01T00:00Z"))
    assert len(PeriodNumbering(periods, [span]).calendar.starts) == 1
