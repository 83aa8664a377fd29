"""Reads of more records than the store takes between two turns of the loop."""

import asyncio
from itertools import product

import pytest

from wowquery import Caller, Commit, F
from wowquery.stores.evaluation import ordering
from wowquery.testing import memory_plane
from wowquery.testing.kit.orders import Paid, Placed, orders

S = F.state
MANY = 6000
IDS = [f"{number:04}" for number in range(MANY)]


def total_of(id):
    return int(id) * 37 % 101


@pytest.fixture
async def plane():
    async with memory_plane([orders]) as plane:
        notes = {id: None if int(id) % 3 else f"n{int(id) % 7}" for id in IDS}
        commits = (Commit(id, [Placed(total_of(id), notes[id])], tenant="t", owner="ann") for id in IDS)
        await plane.append_all(orders, commits)
        yield plane


def mine(plane):
    return plane.api.of(Caller(tenant="t", owner="ann"))


async def overtaken(plane, read):
    """The answer to a read that was under way while the last aggregates changed."""
    task = asyncio.create_task(read)
    await asyncio.sleep(0)
    view = plane.container.repositories()[0].snapshots_beside_log.view
    await plane.erase(orders, IDS[-1], tenant="t")
    assert not await view.load([("t", IDS[-1])])
    assert not task.done()
    await plane.append(orders, IDS[-2], [Paid()], tenant="t", owner="bob")
    return await task


async def test_a_page_and_its_total_see_the_store_as_it_was_when_they_began(plane):
    page = await overtaken(plane, mine(plane).snapshots(orders).paged(sort=[F.version.desc()], size=2))
    assert page.total == MANY
    assert [(row.aggregate_id, row.version) for row in page.items] == [(IDS[-1], 1), (IDS[-2], 1)]


async def test_a_scan_of_events_sees_their_snapshots_as_they_were(plane):
    assert await overtaken(plane, mine(plane).events(orders).count()) == MANY


async def test_an_order_that_a_write_overtook_is_not_kept_for_the_next_page(plane):
    snapshots, sort = mine(plane).snapshots(orders), [F.version.asc(), F.aggregate_id.desc()]
    cursor = (await mine(plane).snapshots(orders).cursor(sort=[F.version.desc()], size=1)).next_cursor
    during = await overtaken(plane, snapshots.cursor(sort=[F.version.desc()], size=1, cursor=cursor))
    after = await snapshots.cursor(sort=[F.version.desc()], size=1, cursor=cursor)
    assert [page.items[0].aggregate_id for page in (during, after)] == [IDS[-2], IDS[-3]]
    assert (await snapshots.first(sort=sort)).aggregate_id == IDS[-3]


async def test_the_leading_rows_are_those_of_a_full_sort(plane):
    snapshots = plane.api.trusted().unbounded().snapshots(orders)
    for first, second in product([S.note.asc(), S.note.desc()], [S.total.asc(), S.total.desc()]):
        everything = await snapshots.list(sort=[first, second])
        for limit in (1, 700, 2500):
            assert await snapshots.list(sort=[first, second], limit=limit) == everything[:limit]


async def test_a_stream_in_an_order_with_no_index_sorts_once_and_not_for_each_chunk(plane, monkeypatch):
    sorted_rows, sort = [], ordering.sort
    monkeypatch.setattr(
        ordering, "sort", lambda rows, ranks: sorted_rows.append(len(rows)) or sort(rows, ranks)
    )
    streamed = [row.aggregate_id async for row in mine(plane).snapshots(orders).stream(sort=[S.total.asc()])]
    assert streamed == sorted(IDS, key=total_of)
    assert sum(sorted_rows) < 3 * MANY


async def test_kept_orders_differ_by_their_operands(plane):
    snapshots = mine(plane).snapshots(orders)
    for note in ("n1", "n2"):
        first = await snapshots.cursor(S.note == note, sort=[S.total.asc()])
        second = await snapshots.cursor(S.note == note, sort=[S.total.asc()], cursor=first.next_cursor)
        assert {row.state.note for row in second.items} == {note}
