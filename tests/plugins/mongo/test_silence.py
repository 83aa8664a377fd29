"""Connections that stay open and carry nothing."""

import asyncio

import pytest

from tests.faults.forwarder import Forwarder
from tests.plugins.mongo.direct import writer_on
from tests.plugins.mongo.server_side import failing
from wowquery import StorageUnavailable

pytestmark = pytest.mark.parametrize("driver", ["pymongo", "motor"])


@pytest.fixture
async def forwarder(mongo_url):
    forwarder = Forwarder(mongo_url)
    await forwarder.start()
    yield forwarder
    await forwarder.close()


async def fill_pool(url, writer):
    with failing(url, ["find"], {"times": 4}, blockConnection=True, blockTimeMS=100):
        await asyncio.gather(*(writer.log.head() for _ in range(4)))


async def test_one_timeout_drops_all_the_idle_connections(mongo_url, forwarder, driver):
    async with writer_on(forwarder.route(mongo_url), driver, write_timeout=1.5) as writer:
        await fill_pool(mongo_url, writer)
        forwarder.silence()
        with pytest.raises(StorageUnavailable, match="write-timeout"):
            await writer.write("lost")
        await asyncio.gather(*(writer.write(f"{n}") for n in range(4)), *(writer.ids() for _ in range(4)))
        assert await writer.ids() == ["0", "1", "2", "3"]


async def test_a_call_that_is_waiting_goes_on_once_another_has_met_the_silence(mongo_url, forwarder, driver):
    async with writer_on(forwarder.route(mongo_url), driver, write_timeout=4) as writer:
        await fill_pool(mongo_url, writer)
        forwarder.silence()
        first = asyncio.create_task(writer.log.head())
        await asyncio.sleep(3.5)
        assert await writer.write("a") == 1
        with pytest.raises(StorageUnavailable):
            await first


async def test_a_lock_that_was_taken_before_the_silence_is_given_up(mongo_url, forwarder, driver):
    async with writer_on(forwarder.route(mongo_url), driver, write_timeout=1.5) as writer:
        forwarder.silence(only_replies=True)
        with pytest.raises(StorageUnavailable):
            await writer.write("lost")
        assert await writer.write("a") == 1


async def test_close_returns_though_nothing_is_answered(mongo_url, forwarder, driver):
    async with asyncio.timeout(25), writer_on(forwarder.route(mongo_url), driver) as writer:
        forwarder.cut()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(writer.write("lost"), 0.1)
