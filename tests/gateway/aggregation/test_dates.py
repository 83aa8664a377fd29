from collections import Counter
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.gateway.aggregation.sales import (
    SALES,
    Line,
    S,
    Sale,
    Sold,
    aggregated,
    answer,
    millis,
    selling,
    utc,
)
from wowquery import F
from wowquery.errors import Busy, InvalidQuery

NEW_YORK = "America/New_York"
MONTH = S.at.date_histogram("month", time_zone=NEW_YORK)


def at(*times):
    return [Sale(at=utc(time)) for time in times]


def sale(plane, time):
    return lambda: plane.append(SALES, time, [Sold(Sale(at=utc(time)))], tenant="t")


@pytest.mark.parametrize(
    ("filter", "group", "statements"),
    [
        (None, S.at.date_histogram("day", time_zone="+05:30"), 1),
        (S.at.last_month(), MONTH, 1),
        (S.at >= utc("2025-01-01"), MONTH, 2),
    ],
)
async def test_the_range_is_asked_for_only_when_it_is_needed(groupings, filter, group, statements):
    assert len(await aggregated(at("2025-02-10"), filter, group_by=[group])) == 1
    assert len(groupings) == statements


async def test_no_values_need_no_range():
    assert await aggregated([Sale()], group_by=[MONTH]) == [(None, 1)]


@pytest.mark.parametrize("name", [NEW_YORK, "Australia/Lord_Howe", "Asia/Kathmandu"])
async def test_years_1_and_9999_leave_the_times_between_them_right(name):
    times = [utc("2025-01-01") + timedelta(hours=97 * step, minutes=7 * step) for step in range(100)]
    times += [utc("0001-01-03"), utc("9999-12-29T12:00")]
    local = [time.astimezone(ZoneInfo(name)) for time in times]
    async with selling([Sale(at=time) for time in times]) as plane:
        hours = await answer(plane, group_by=[S.at.date_part("hour-of-day", time_zone=name)])
        days = await answer(plane, group_by=[S.at.date_histogram("day", time_zone=name)])
        hourly = await answer(plane, group_by=[S.at.date_histogram("hour", time_zone=name)])
    assert hours == sorted(Counter(time.hour for time in local).items())
    assert days == sorted((time.replace(hour=0, minute=0, second=0).timestamp() * 1000, 1) for time in local)
    assert hourly == sorted((time.replace(minute=0, second=0).timestamp() * 1000, 1) for time in local)


async def test_the_last_instant_is_grouped_and_returned():
    last = datetime.max.replace(tzinfo=UTC)
    found = await aggregated([Sale(at=last)], group_by=[MONTH], metrics=[S.at.max()])
    assert found == [(millis("9999-12-01T05:00"), last)]


async def test_dates_and_epoch_numbers_are_times_too():
    seconds = millis("2025-03-01T04:59:59") / 1000 + 0.999
    sales = [Sale(day=date(2025, 2, 28), seconds=seconds, nanos=int(seconds) * 10**9)]
    sales += [Sale(day=date(1680, 1, 9), seconds=-1e10, nanos=-9 * 10**18), Sale(nanos=9 * 10**18)]
    async with selling(sales) as plane:
        for field in (S.day, S.seconds, S.nanos):
            found = await answer(plane, group_by=[field.date_histogram("month", time_zone=NEW_YORK)])
            assert (millis("2025-02-01T05:00"), 1) in found
            assert len(found) == 3


@pytest.mark.parametrize("unit", ["day", "month"])
async def test_an_epoch_number_beyond_year_9999_is_refused_with_the_way_out(unit):
    async with selling([Sale(seconds=1.7e12), Sale(seconds=0.0)]) as plane:
        with pytest.raises(InvalidQuery, match="outside the years 1 to 9999"):
            await answer(plane, group_by=[S.seconds.date_histogram(unit)])
        assert await answer(plane, S.seconds < 1e10, group_by=[S.seconds.date_histogram(unit)]) == [(0, 1)]


async def test_an_element_is_not_bounded_by_its_record_s_field_of_the_same_name():
    sales = [Sale(at=utc("2025-02-10"), lines=[Line(at=utc("2020-06-10"))])]
    groups = [F.at.date_histogram("month", "line"), S.at.date_histogram("month", "sale", scope="root")]
    found = await aggregated(sales, S.at.last_month(), elements=[S.lines.elements()], group_by=groups)
    assert found == [(millis("2020-06-01"), millis("2025-02-01"), 1)]


async def test_dense_leaves_out_a_day_that_never_was():
    group = S.at.date_histogram("day", time_zone="Pacific/Apia", dense=True)
    metrics = [F.count("n"), S.units.sum(), F.metric_ref("n").previous("day").derived("before")]
    assert await aggregated(
        at("2011-12-29T12:00", "2011-12-31T12:00"), group_by=[group], metrics=metrics
    ) == [
        (millis("2011-12-29T10:00"), 1, None, None),
        (millis("2011-12-30T10:00"), 0, None, 1),
        (millis("2011-12-31T10:00"), 1, None, 0),
    ]


async def test_dense_fills_half_hours_too():
    group = S.at.date_histogram("hour", time_zone="Australia/Lord_Howe", dense=True)
    found = await aggregated([Sale(), *at("2025-10-04T14:40", "2025-10-04T16:10")], group_by=[group])
    starts = [millis(f"2025-10-04T{time}") for time in ("14:30", "15:30", "16:00")]
    assert found == [(None, 1), *zip(starts, (1, 0, 1), strict=True)]


async def test_a_write_outside_the_range_just_found_is_counted(groupings):
    async with selling(at("2025-01-10")) as plane:
        groupings.after[1] = sale(plane, "2026-07-10")
        assert await answer(plane, group_by=[MONTH]) == [
            (millis("2025-01-01T05:00"), 1),
            (millis("2026-07-01T04:00"), 1),
        ]


async def test_a_write_that_the_limit_would_hide_is_counted(groupings):
    async with selling(at("2025-01-10")) as plane:
        groupings.after[1] = sale(plane, "2026-07-10")
        found = await answer(plane, group_by=[MONTH], sort=[F.month.desc()], limit=1)
        assert found == [(millis("2026-07-01T04:00"), 1)]


async def test_a_write_between_two_far_apart_years_gets_its_own_hour(groupings):
    async with selling(at("1900-01-10T05:00", "2100-01-10T05:00")) as plane:
        groupings.after[2] = sale(plane, "2000-07-10T05:00")
        found = await answer(plane, group_by=[S.at.date_part("hour-of-day", time_zone=NEW_YORK)])
        assert found == [(0, 2), (1, 1)]


async def test_a_range_that_never_settles_is_busy(groupings):
    async with selling(at("2025-01-10")) as plane:
        groupings.after = {step: sale(plane, f"{2025 + step}-01-10") for step in range(1, 20)}
        with pytest.raises(Busy, match="bound its field"):
            await answer(plane, group_by=[MONTH])
