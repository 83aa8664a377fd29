"""A copy on a server that has no transactions."""

import asyncio

import pytest

from tests.plugins.mongo.direct import MODEL, store_on
from tests.plugins.mongo.server_side import database, failing, pausing
from tests.servers.mongo import fresh_database
from wowquery import StorageUnavailable
from wowquery.spi.store import Changes
from wowquery.testing.kit.stored import LIVE, advance, commit, snapshot, stored_records, tombstone


@pytest.fixture
def url(standalone):
    with fresh_database(standalone.url) as url:
        yield url


@pytest.fixture
async def views(url):
    async with store_on(url) as store:
        yield store.views


async def test_rows_that_a_dead_writer_left_are_never_replaced_by_older_ones(url, views):
    view, first, second = await views.view(LIVE), commit(1, "a"), commit(2, "a", 2)
    start = await view.checkpoint()
    assert await advance(view, second, before=start)
    with database(url) as own:
        assert own.wow_models.update_one({}, {"$set": {f"checkpoints.{LIVE.id}.position": 0}}).modified_count
    assert await advance(view, first, before=start)
    assert await stored_records(view) == [snapshot(second).record]


async def test_a_batch_that_arrives_after_an_erasure_writes_nothing(views):
    view = await views.view(LIVE)
    start = await view.checkpoint()
    await views.erase(MODEL, LIVE.id, [tombstone(2, "a")])
    assert not await advance(view, commit(1, "a"), before=start)
    assert await stored_records(view) == []


async def test_an_erasure_waits_for_rows_that_the_server_is_writing(url, views):
    view = await views.view(LIVE)
    start = await view.checkpoint()
    with pausing(url, "hangWhileBuildingDocumentSourceMergeBatch") as reached:
        writing = asyncio.create_task(advance(view, commit(1, "a"), before=start))
        await reached()
        erasing = asyncio.create_task(views.erase(MODEL, LIVE.id, [tombstone(2, "a")]))
        await asyncio.wait([erasing], timeout=0.3)
    await erasing
    assert not await writing
    assert await stored_records(view) == []


async def test_an_erasure_that_was_cut_short_is_done_again(url, views):
    view = await views.view(LIVE)
    assert await advance(view, commit(1, "a"))
    with failing(url, ["delete"], closeConnection=True), pytest.raises(StorageUnavailable):
        await views.erase(MODEL, LIVE.id, [tombstone(2, "a")])
    assert (await view.checkpoint()).erased == 0
    await views.erase(MODEL, LIVE.id, [tombstone(2, "a")])
    assert (await stored_records(view), (await view.checkpoint()).erased) == ([], 2)


async def test_a_batch_may_be_larger_than_a_command_and_a_row_nearly_as_large(views):
    view = await views.view(LIVE)
    rows = [snapshot(commit(n, f"{n}")) for n in range(1, 5)]
    for row, size in zip(rows, [3 << 20, 3 << 20, 16_750_000, 1], strict=True):
        row.record = b"x" * size
    for _ in range(2):
        start = await view.checkpoint()
        assert await view.advance(start, start, Changes(rows))
    assert sorted(map(len, await stored_records(view))) == sorted(len(row.record) for row in rows)
