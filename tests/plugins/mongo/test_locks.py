"""Who takes a model's lock, and what becomes of one whose holder has stopped."""

import asyncio
from urllib.parse import quote

import pytest
from pymongo import AsyncMongoClient

from tests.plugins.mongo.direct import (
    EVENTS,
    MODEL,
    SNAPSHOTS,
    assert_a_frozen_holder_is_ended,
    frozen_in,
    writer_on,
)
from tests.plugins.mongo.server_side import database, pausing
from tests.plugins.sql.shop import order_type, plane_on, save, snapshots
from tests.servers.mongo import Hosted
from wowquery import StorageUnavailable
from wowquery.spi.store import Write
from wowquery.testing.kit.stored import commit

drivers = pytest.mark.parametrize("driver", ["pymongo", "motor"])


def transactions_started(url):
    with database(url) as own:
        return own.command("serverStatus")["transactions"]["totalStarted"]


@drivers
async def test_a_frozen_holder_is_ended_and_writes_once_when_it_wakes(mongo_url, driver):
    await assert_a_frozen_holder_is_ended(mongo_url, driver)


async def test_a_user_with_no_right_on_the_cluster_ends_its_own_frozen_holders(real_server):
    with Hosted() as server:
        user = f"ann:{quote(server.password, safe='')}"
        await assert_a_frozen_holder_is_ended(f"mongodb://{user}@{server.address}/shop?authSource=admin")


async def test_a_holder_that_waits_for_the_server_is_not_ended(mongo_url):
    async with (
        writer_on(mongo_url) as slow,
        writer_on(mongo_url, write_timeout=1) as other,
    ):
        before = transactions_started(mongo_url)
        with pausing(mongo_url, "hangBeforeBulkWritePerformsUpdate") as reached:
            writing = asyncio.create_task(slow.write("slow"))
            await reached()
            with pytest.raises(StorageUnavailable, match="write-timeout of 1s"):
                await other.store.logs.probe()
        await writing
        assert transactions_started(mongo_url) == before + 1


async def test_the_applications_own_transaction_is_never_ended(mongo_url):
    async with AsyncMongoClient(mongo_url) as client:
        async with writer_on(mongo_url, client=client) as earlier:
            await earlier.write("a")
        async with (
            writer_on(mongo_url, client=client, write_timeout=1) as writer,
            client.start_session() as own,
        ):
            await own.start_transaction()
            await client.get_default_database().wow_models.update_one({}, {"$set": {"x": 1}}, session=own)
            for blocked in writer.store.logs.probe(), writer.write("b"):
                with pytest.raises(StorageUnavailable, match="holds a lock"):
                    await blocked
            await own.commit_transaction()
            await writer.store.logs.probe()
            assert await writer.write("b") == 2


async def test_readers_do_not_wait_for_a_lock(mongo_url):
    async with writer_on(mongo_url) as frozen, frozen_in(frozen, "a"), writer_on(mongo_url) as reader:
        await reader.store.views.touch([SNAPSHOTS])
        assert await reader.view.lease("me", 1)
        await reader.store.views.checkpoints([SNAPSHOTS])
        await reader.log.load(reader.view, [("t", "a")])
        assert [head.position for head in await reader.store.logs.heads([MODEL])] == [0]
        before = transactions_started(mongo_url)
    assert transactions_started(mongo_url) == before


async def test_a_reader_and_a_probe_open_no_transaction(mongo_url):
    async with plane_on(mongo_url, order_type()) as plane:
        await save(plane, "a")
    before = transactions_started(mongo_url)
    async with plane_on(mongo_url, order_type()) as plane, writer_on(mongo_url) as writer:
        assert await snapshots(plane).count() == 1
        await writer.store.views.view(EVENTS)
        await writer.store.logs.probe()
    assert transactions_started(mongo_url) == before


async def test_models_do_not_share_a_lock_and_the_high_water_mark_waits_for_each(mongo_url):
    async with writer_on(mongo_url) as frozen, writer_on(mongo_url, write_timeout=2) as other:
        logs, models = other.store.logs, [MODEL, "other"]
        log, before = await logs.log("other"), transactions_started(mongo_url)
        async with frozen_in(frozen, "late"):
            assert await logs.write([Write(log, 0, [commit(1, "a")])], "me")
            assert transactions_started(mongo_url) == before + 2
            mark = await logs.high_water_mark(models)
        [early], [late] = await log.read(0, 9), await other.log.read(0, 9)
        assert early.sequence <= mark < late.sequence
