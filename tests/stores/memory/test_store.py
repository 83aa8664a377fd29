import asyncio

import pytest

from wowquery import SettingsError
from wowquery.spi.store import Write
from wowquery.testing import memory_plane
from wowquery.testing.kit.orders import Placed, orders
from wowquery.testing.kit.stored import commit, tombstone


def plane_at(url, prefix="wow_"):
    return memory_plane([orders], overrides={"wow": {"stores": {"main": {"url": url, "prefix": prefix}}}})


async def append_together(url, prefix="wow_"):
    """The version that the second of two planes reaches."""
    async with plane_at(url, prefix), plane_at(url, prefix) as second:
        return (await second.append(orders, "o", [Placed(1)])).version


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
        (repository,) = plane.container.repositories()
        commits = [commit(1, "a", 1, "r"), commit(1, "a", 2, "r"), tombstone(1, "a")]
        for seen, each in enumerate(commits):
            assert await repository.store.logs.write([Write(repository.log, seen, [each])], "writer")
        assert [(each.position, each.version) for each in await repository.log.read(0, 9)] == [(3, 0)]
