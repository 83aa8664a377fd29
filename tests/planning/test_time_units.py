from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.gateway.shop import Order, Placed, everything, ids, orders, refused, shop
from wowquery import F

MORNING = datetime(2025, 1, 6, 10, tzinfo=UTC)
EARLY = datetime(1970, 1, 21, 2, 15, 57, 600_000, tzinfo=UTC)
"""1736157600 milliseconds."""


@pytest.mark.parametrize(
    "time",
    [1736157600, 1700000000, 1736157600.5, "1736157600", 1736157600 * 10**6, 17361576 * 10**11, 20250106],
)
async def test_a_time_in_another_unit_is_refused(time):
    async with shop({"a": Order(placed=MORNING)}) as plane:
        placed = F.state.placed
        for filter in (placed > time, placed.between(0, time), placed.in_([time]), F.last_event_time < time):
            with refused("value-mismatch", saying="not seconds"):
                await everything(plane).list(filter)
        with refused("value-mismatch", saying="not seconds"):
            await everything(plane).get("a", at=time)


async def test_milliseconds_and_far_bounds_are_taken():
    async with shop({"early": Order(placed=EARLY), "late": Order(placed=MORNING)}) as plane:
        for low, high, found in [
            (0, 2**53 - 1, ["early", "late"]),
            (Decimal("-1E+6000"), 2**63 - 1, ["early", "late"]),
            ("1736101200000", 1736157600000, ["late"]),
            (86_400_001, "1970-01-22", ["early"]),
        ]:
            assert ids(await everything(plane).list(F.state.placed.between(low, high))) == found


@pytest.mark.parametrize("unit", ["day", "hour", "minute"])
async def test_a_histograms_key_in_1970_is_an_operand(unit):
    async with shop({"a": Order(placed=EARLY)}) as plane:
        by = F.state.placed.date_histogram(unit, time_zone="Asia/Kathmandu")
        [group] = await everything(plane).aggregate(group_by=[by], metrics=[F.count()])
        assert ids(await everything(plane).list(F.state.placed >= next(iter(group.values())))) == ["a"]


async def test_a_cursor_passes_over_commits_of_january_1970():
    async with shop() as plane:
        for days, id in enumerate("ab"):
            await plane.append(orders, id, [Placed(Order())], time=EARLY + timedelta(days))
        first = await everything(plane).cursor(sort=[F.last_event_time.asc()], size=1)
        second = await everything(plane).cursor(
            sort=[F.last_event_time.asc()], size=1, cursor=first.next_cursor
        )
        assert ids([*first.items, *second.items]) == ["a", "b"]
