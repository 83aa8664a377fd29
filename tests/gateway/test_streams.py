import asyncio
from datetime import timedelta

import pytest

from tests.gateway.shop import NOW, Order, Paid, Placed, everything, ids, orders, refused, shop, until
from wowquery import Busy, Caller, F, MalformedQuery

FIVE = [Order(tags=[str(9 - n)], placed=NOW) for n in range(5)]
SMALL = {"stream": {"chunk-size": 2}}


async def chunks(plane, query, after=None):
    served = plane.gateway.served(orders, "snapshot")
    access = plane.gateway.entrance.admit(served.rules, Caller(tenant="(0)"), "http")
    return [chunk async for chunk in plane.gateway.stream(served, {"kind": "list", **query}, access, after)]


async def test_only_its_own_limit_bounds_a_stream_and_holds_across_resumptions():
    async with shop(FIVE, query={**SMALL, "budgets": {"http": {"max-list-size": 1}}}) as plane:
        assert [(each.size, each.last) for each in await chunks(plane, {})] == [
            (2, False),
            (2, False),
            (1, True),
        ]
        first, second = await chunks(plane, {"limit": 4})
        rest = await chunks(plane, {"limit": 4}, first.position(0))
        assert [ids(chunk.rows()) for chunk in rest] == [["o01", "o02"], ["o03"]]
        assert [chunk.size for chunk in await chunks(plane, {"limit": 4}, second.position(1))] == [0]
        with pytest.raises(MalformedQuery, match="only a list"):
            await chunks(plane, {"kind": "count"})


async def test_a_sort_that_cannot_order_a_cursor_streams_over_http_as_a_list():
    query = {"sort": [{"field": "state.tags"}]}
    async with shop(FIVE, query={**SMALL, "budgets": {"http": {"default-list-size": 3}}}) as plane:
        [chunk] = await chunks(plane, query)
        assert (chunk.size, chunk.resumable, chunk.last) == (5, False, True)
        with refused("stream-not-resumable"):
            await chunks(plane, query, "anything")
        with refused("size-out-of-range"):
            await chunks(plane, {**query, "limit": 5000})


async def test_a_stream_holds_nothing_between_chunks_and_later_ones_wait_their_turn():
    async with shop(FIVE, query={**SMALL, "max-concurrent": 1, "max-wait": 0}) as plane:
        permits, rows = plane.gateway.served(orders, "snapshot").permits, everything(plane).stream()
        assert ids([await anext(rows), await anext(rows)]) == ["o00", "o01"]
        async with permits.take():
            third = asyncio.ensure_future(anext(rows))
            await until(lambda: permits.queued)
            with pytest.raises(Busy):
                await anext(everything(plane).stream())
        assert (await third).aggregate_id == "o02"
        await rows.aclose()


async def test_relative_times_stay_as_the_stream_began_but_the_scope_does_not():
    now = NOW
    async with shop(query=SMALL, clock=lambda: now) as plane:
        for id in "abcde":
            await plane.append(orders, id, [Placed(Order(placed=NOW))], owner="ann")
        rows = plane.api.of(Caller(owner="ann")).snapshots(orders).stream(F.state.placed.today())
        await anext(rows)
        now += timedelta(days=2)
        await plane.append(orders, "d", [Paid()], owner="bob")
        assert ids([row async for row in rows]) == ["b", "c", "e"]


async def test_a_transport_may_have_a_later_chunk_refused_instead():
    async with shop(FIVE, query={**SMALL, "max-concurrent": 1, "max-wait": 0}) as plane:
        gateway = plane.gateway
        served = gateway.served(orders, "snapshot")
        stream = gateway.stream(served, {"kind": "list"}, gateway.entrance.trusted(), patient=False)
        await anext(stream)
        async with served.permits.take():
            with pytest.raises(Busy):
                await anext(stream)
