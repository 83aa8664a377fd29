import asyncio
from datetime import timedelta

import pytest

from tests.gateway.shop import NOW, Order, Placed, Tap, everything, orders, shop, until
from wowquery import Caller, F, QueryFailed

THREE = [Order(items=n, placed=NOW) for n in range(3)]


@pytest.fixture
def tap(monkeypatch):
    return Tap(monkeypatch, "count")


async def test_a_count_is_kept_until_any_process_writes(tap):
    store = {"stores": {"main": {"url": "memory://counts"}}}
    async with shop(THREE, wow=store) as plane, shop(wow=store) as other:
        assert [await everything(plane).count() for _ in range(3)] == [3, 3, 3]
        assert len(tap.calls) == 1
        await other.append(orders, "new", [Placed(Order())])
        assert await everything(plane).count() == 4
        await other.erase(orders, "new")
        assert await everything(plane).count() == 3


async def test_its_key_holds_the_scope_the_values_the_bound_and_the_time(tap):
    now = NOW
    async with shop(THREE, clock=lambda: now) as plane:
        callers = (Caller(), Caller(tenant="acme"), Caller(owner="ann"))
        assert [await plane.api.of(each).snapshots(orders).count() for each in callers] == [3, 0, 0]
        assert [await everything(plane).count(F.state.items >= n) for n in range(3)] == [3, 2, 1]
        assert [(await everything(plane).count_up_to(n)).count for n in (1, 3)] == [1, 3]
        assert await everything(plane).count(F.state.placed.today()) == 3
        now += timedelta(days=1)
        assert await everything(plane).count(F.state.placed.today()) == 0


async def test_a_write_during_a_count_is_seen_by_the_next(tap):
    async with shop(THREE) as plane:
        tap.gate.clear()
        before = asyncio.create_task(everything(plane).count())
        await until(lambda: tap.calls)
        await plane.append(orders, "new", [Placed(Order())])
        after = asyncio.create_task(everything(plane).count())
        await until(lambda: len(tap.calls) == 2)
        tap.gate.set()
        assert (await before, await after, await everything(plane).count()) == (3, 4, 4)


async def sharing(plane, tap):
    tap.gate.clear()
    tasks = [asyncio.create_task(everything(plane).count()) for _ in range(3)]
    await until(lambda: tap.calls and plane.container.count_cache().misses == 3)
    return tasks


async def test_equal_misses_share_one_count_that_outlives_its_first_sharer(tap):
    async with shop(THREE, query={"max-concurrent": 1, "max-wait": 0}) as plane:
        first, *others = await sharing(plane, tap)
        first.cancel()
        await asyncio.wait([first])
        tap.gate.set()
        assert (await asyncio.gather(*others), len(tap.calls), tap.cancelled) == ([3, 3], 1, 0)


async def test_a_count_stops_when_its_last_sharer_leaves(tap):
    async with shop(THREE) as plane:
        tasks = await sharing(plane, tap)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert (tap.cancelled, plane.gateway.target(orders, "snapshot").permits.running) == (1, 0)
        tap.gate.set()
        assert await everything(plane).count() == 3


async def test_a_failure_is_shared_but_not_kept(tap):
    async with shop(THREE) as plane:
        tasks = await sharing(plane, tap)
        tap.failure = RuntimeError()
        tap.gate.set()
        assert list(map(type, await asyncio.gather(*tasks, return_exceptions=True))) == [QueryFailed] * 3
        tap.failure = None
        assert await everything(plane).count() == 3


async def test_a_kept_count_needs_no_permit(tap):
    async with shop(THREE, query={"max-concurrent": 1, "max-wait": 0}) as plane:
        await everything(plane).count()
        async with plane.gateway.target(orders, "snapshot").permits.take():
            assert await everything(plane).count() == 3


@pytest.mark.parametrize(("cache", "calls"), [({}, 2), ({"enabled": False}, 4), ({"max-entries": 1}, 4)])
async def test_it_can_be_off_or_small(tap, cache, calls):
    async with shop(THREE, query={"count-cache": cache}) as plane:
        assert [await everything(plane).count(F.state.items >= n) for n in (1, 2, 1, 2)] == [2, 1, 2, 1]
        assert len(tap.calls) == calls


async def test_a_count_expires(tap):
    async with shop(THREE, query={"count-cache": {"ttl": "1ms"}}) as plane:
        await everything(plane).count()
        await asyncio.sleep(0.005)
        await everything(plane).count()
        assert len(tap.calls) == 2


@pytest.mark.parametrize(("enabled", "calls"), [(False, 2), (True, 1)])
async def test_counts_of_events_are_kept_only_if_asked(tap, enabled, calls):
    async with shop(THREE, query={"count-cache": {"events": {"enabled": enabled}}}) as plane:
        assert [await plane.api.trusted().events(orders).count() for _ in range(2)] == [3, 3]
        assert len(tap.calls) == calls


@pytest.mark.parametrize(("enabled", "counts", "pages"), [(False, 0, 3), (True, 1, 0)])
async def test_pages_share_a_total_only_if_asked(tap, monkeypatch, enabled, counts, pages):
    paged = Tap(monkeypatch, "page")
    async with shop(THREE, query={"count-cache": {"paged-totals": enabled}}) as plane:
        for number in (1, 2, 3):
            page = await everything(plane).paged(page=number, size=1)
            assert (page.items[0].state.items, page.total, page.exact) == (number - 1, 3, True)
        assert (len(tap.calls), len(paged.calls)) == (counts, pages)
