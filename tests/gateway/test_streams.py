import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import partial
from itertools import count

import pytest

from tests.gateway.shop import (
    NOW,
    Order,
    Paid,
    Placed,
    Tap,
    everything,
    ids,
    order_type,
    orders,
    refused,
    shop,
    until,
)
from wowquery import Busy, Caller, Commit, F, MalformedQuery, Scope

FIVE = [Order(tags=[str(9 - n)], placed=NOW) for n in range(5)]
SMALL = {"stream": {"chunk-size": 2}}
BY_ITEMS = [F.state.items.asc()]


async def chunks(plane, query, after=None):
    target = plane.gateway.target(orders, "snapshot")
    access = plane.gateway.authorize(target, Caller(tenant="(0)"), "http")
    return [chunk async for chunk in plane.gateway.stream(target, {"kind": "list", **query}, access, after)]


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
        permits, rows = plane.gateway.target(orders, "snapshot").permits, everything(plane).stream()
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
        target = gateway.target(orders, "snapshot")
        stream = gateway.stream(target, {"kind": "list"}, gateway.trusted_access(), always_wait=False)
        await anext(stream)
        async with target.permits.take():
            with pytest.raises(Busy):
                await anext(stream)


@asynccontextmanager
async def spread(rows, tenants, model=orders, **state):
    """Order n has n items, and the tenants take the orders in turn."""
    query = {"stream": {"chunk-size": 40}, "allow-cross-tenant": True}
    async with shop(model=model, query=query, budget={"timeout": 0}) as plane:
        commits = (Commit(n, [Placed(Order(items=n, **state))], tenant=n % tenants) for n in range(rows))
        await plane.append_all(model, commits)
        yield plane


def limits(tap):
    """How many rows each statement had room for."""
    return [call.values[select.limit] - 1 for select, call in tap.calls]


async def test_a_sorted_stream_reads_further_ahead_the_more_tenants_it_meets(monkeypatch):
    async with spread(4000, tenants=1000) as plane:
        tap = Tap(monkeypatch, "select")
        assert [row.state.items async for row in everything(plane).stream(sort=BY_ITEMS)] == [*range(4000)]
    assert limits(tap) == [40, 5 * 40, 30 * 40, 64 * 40]


@pytest.mark.parametrize(
    ("tenants", "sort"), [(15, [F.aggregateId.asc()]), (200, []), (200, [F.tenantId.desc()])]
)
async def test_a_stream_over_few_tenants_or_in_their_order_reads_a_chunk_at_a_time(
    monkeypatch, tenants, sort
):
    async with spread(200, tenants) as plane:
        tap = Tap(monkeypatch, "select")
        assert len([row async for row in everything(plane).stream(sort=sort)]) == 200
    assert limits(tap) == [40] * 5


async def test_a_stream_whose_sort_has_no_index_reads_further_ahead_each_time(monkeypatch):
    async with spread(800, tenants=1) as plane:
        tap = Tap(monkeypatch, "select")
        rows = everything(plane).stream(sort=[F.last_event_time.asc()])
        assert sorted([row.state.items async for row in rows]) == [*range(800)]
    assert limits(tap) == [40, 4 * 40, 16 * 40]


async def test_large_records_are_not_read_ahead(monkeypatch):
    async with spread(81, tenants=81, reference="x" * 110_000) as plane:
        tap = Tap(monkeypatch, "select")
        assert len([row async for row in everything(plane).stream(sort=BY_ITEMS)]) == 81
    assert limits(tap) == [40] * 3


async def test_statements_that_come_near_the_timeout_do_not_read_ahead(monkeypatch):
    monkeypatch.setattr("wowquery.gateway.streams.timeout_seconds", lambda access: 60)
    monkeypatch.setattr("wowquery.gateway.streams.monotonic", count(step=10).__next__)
    async with spread(200, tenants=200) as plane:
        tap = Tap(monkeypatch, "select")
        assert len([row async for row in everything(plane).stream(sort=BY_ITEMS)]) == 200
    assert limits(tap) == [40] * 5


async def test_rows_that_were_read_ahead_come_in_chunks_whose_positions_keep_the_limit():
    query = {"kind": "list", "sort": [{"field": "state.items"}], "limit": 190}
    async with spread(300, tenants=300) as plane:
        gateway = plane.gateway
        stream = partial(gateway.stream, gateway.target(orders, "snapshot"), query, gateway.trusted_access())
        whole = [chunk async for chunk in stream()]
        assert [(each.size, each.last) for each in whole] == [(40, False)] * 4 + [(30, True)]
        rest = [row.state.items async for chunk in stream(whole[3].position(4)) for row in chunk.rows()]
    assert rest == [*range(125, 190)]


async def test_rows_that_were_read_ahead_are_dropped_when_the_policy_changes():
    most = 300
    model = order_type(policy=lambda caller: F.state.items < most)
    async with spread(300, tenants=300, model=model) as plane:
        gateway, target = plane.gateway, plane.gateway.target(model, "snapshot")
        access = gateway.authorize(target, Caller(cross_scope=True), "in-process", Scope(all_tenants=True))
        stream = gateway.stream(target, {"kind": "list", "sort": [{"field": "state.items"}]}, access)
        seen = [await anext(stream), await anext(stream)]
        most = 90
        seen += [chunk async for chunk in stream]
    assert [row.state.items for chunk in seen for row in chunk.rows()] == [*range(90)]
