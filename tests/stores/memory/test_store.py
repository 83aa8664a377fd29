import asyncio

import pytest

from wowquery import SettingsError
from wowquery.spi import Head
from wowquery.testing import memory_plane
from wowquery.testing.kit.orders import Placed, orders
from wowquery.testing.kit.rows import changes, commit, tombstone


def plane_at(url, prefix="wow_"):
    return memory_plane([orders], overrides={"wow": {"stores": {"main": {"url": url, "prefix": prefix}}}})


async def append_together(url, prefix="wow_"):
    """The version reached by two planes that contend for the lock."""
    async with plane_at(url, prefix) as first, plane_at(url, prefix) as second:
        log, view = first.container.feeds()[0].log, first.container.feeds()[0].home.view
        async with log.transaction(view):
            waiting = asyncio.create_task(second.append(orders, "o", [Placed(1)]))
            await asyncio.sleep(0.01)
        return (await waiting).version


def test_only_a_named_store_outlives_its_plane_and_its_loop():
    assert [asyncio.run(append_together("memory://")) for _ in range(2)] == [1, 1]
    assert [asyncio.run(append_together("memory://outlives")) for _ in range(2)] == [1, 2]
    assert asyncio.run(append_together("memory://outlives", "other_")) == 1


async def test_a_named_store_is_refused_to_a_second_loop():
    async with plane_at("memory://one-loop"):
        with pytest.raises(SettingsError, match="another event loop"):
            await asyncio.to_thread(asyncio.run, append_together("memory://one-loop"))


async def test_commits_that_share_a_request_id_can_be_erased():
    async with memory_plane([orders]) as plane:
        (feed,) = plane.container.feeds()
        commits = [commit(1, "a", 1, "r"), commit(2, "a", 2, "r"), tombstone(3, "a")]
        for each in commits:
            async with feed.log.transaction(feed.home.view) as transaction:
                await transaction.commit([each], Head(each.position), changes(each))
        assert await feed.log.read(0, 9) == commits[-1:]
