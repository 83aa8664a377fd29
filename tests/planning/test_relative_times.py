from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.gateway.shop import NOW, Order, everything, ids, shop
from wowquery import F

NEW_YORK = "America/New_York"
TICK = timedelta(microseconds=1)
PLACED = F.state.placed


@pytest.mark.parametrize(
    ("condition", "start", "end"),
    [
        (PLACED.today(), "2025-03-12T00:00Z", "2025-03-13T00:00Z"),
        (PLACED.today(NEW_YORK), "2025-03-11T04:00Z", "2025-03-12T04:00Z"),
        (PLACED.yesterday(), "2025-03-11T00:00Z", "2025-03-12T00:00Z"),
        (PLACED.tomorrow("+05:30"), "2025-03-12T18:30Z", "2025-03-13T18:30Z"),
        (PLACED.this_week(), "2025-03-10T00:00Z", "2025-03-17T00:00Z"),
        (PLACED.last_week(NEW_YORK), "2025-03-03T05:00Z", "2025-03-10T04:00Z"),
        (PLACED.next_week(), "2025-03-17T00:00Z", "2025-03-24T00:00Z"),
        (PLACED.this_month(), "2025-03-01T00:00Z", "2025-04-01T00:00Z"),
        (PLACED.last_month(), "2025-02-01T00:00Z", "2025-03-01T00:00Z"),
        (PLACED.next_month(), "2025-04-01T00:00Z", "2025-05-01T00:00Z"),
        (PLACED.this_year(), "2025-01-01T00:00Z", "2026-01-01T00:00Z"),
        (PLACED.last_year(), "2024-01-01T00:00Z", "2025-01-01T00:00Z"),
        (PLACED.next_year(), "2026-01-01T00:00Z", "2027-01-01T00:00Z"),
        (PLACED.recent_days(3), "2025-03-10T00:00Z", "2025-03-13T00:00Z"),
        (PLACED.earlier_days(3), "0001-01-02T00:00Z", "2025-03-10T00:00Z"),
        (PLACED.before_today(time(9), NEW_YORK), "0001-01-02T00:00Z", "2025-03-11T13:00Z"),
        (PLACED.before_now("-PT1H"), "0001-01-02T00:00Z", "2025-03-12T01:30Z"),
    ],
)
async def test_a_relative_time_is_a_half_open_range(condition, start, end):
    start, end = datetime.fromisoformat(start), datetime.fromisoformat(end)
    moments = {"a": start - TICK, "b": start, "c": end - TICK, "d": end, "e": None}
    async with shop({id: Order(placed=moment) for id, moment in moments.items()}) as plane:
        assert "".join(ids(await everything(plane).list(condition))) == ("abc" if start.year == 1 else "bc")


async def test_now_is_neither_before_nor_after_now():
    async with shop([Order(placed=NOW), Order(placed=NOW + TICK)]) as plane:
        assert ids(await everything(plane).list(PLACED.after_now() | PLACED.before_now())) == ["o01"]


async def test_a_date_is_the_day_in_the_zone():
    async with shop({str(day): Order(due=date(2025, 3, day)) for day in (11, 12, 13)}) as plane:
        assert ids(await everything(plane).list(F.state.due.today())) == ["12"]
        assert ids(await everything(plane).list(F.state.due.today(NEW_YORK))) == ["11"]
        assert ids(await everything(plane).list(F.state.due.after_now())) == ["13"]


async def test_epoch_numbers_and_system_times_take_relative_times():
    midnight = int(datetime(2025, 3, 12, tzinfo=UTC).timestamp())
    async with shop([Order(seen=midnight - 1), Order(seen=midnight)]) as plane:
        assert ids(await everything(plane).list(F.state.seen.today() & F.last_event_time.today())) == ["o01"]


async def test_an_offset_is_elapsed_time_whatever_the_clocks_zone():
    now = datetime(2025, 3, 9, 3, 30, tzinfo=ZoneInfo(NEW_YORK))
    async with shop([Order(placed=datetime(2025, 3, 9, 7, tzinfo=UTC))], clock=lambda: now) as plane:
        assert await everything(plane).count(PLACED.after_now("-PT1H")) == 1


@pytest.mark.parametrize(("start", "unit", "value"), [("due", "hour", 36), ("seen", "minute", 90)])
async def test_a_difference_of_times_in_different_units(start, unit, value):
    placed = datetime(2025, 1, 2, 12, tzinfo=UTC)
    order = Order(placed=placed, due=date(2025, 1, 1), seen=int(placed.timestamp()) - 5400)
    difference = {"type": "date-diff", "from": f"state.{start}", "to": "state.placed", "unit": unit}
    async with shop([order, Order()]) as plane:
        for comparison, count in [("eq", 1), ("ne", 0)]:
            filter = {"op": "expression", "expression": difference, "comparison": comparison, "value": value}
            assert await everything(plane).count(filter) == count
