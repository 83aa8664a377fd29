import asyncio
from contextlib import AsyncExitStack

import pytest

from tests.admission.clock import Clock
from tests.planes import settings_with
from wowquery.admission import dataset_permits, store_permits
from wowquery.errors import Busy
from wowquery.stores.values import PoolSize

SHARED = PoolSize(size=16, shared=True)


def settings_of(query, own=None):
    return settings_with(query=query, stores={"main": {"url": "memory://", "query": own or {}}})


def main_permits(query, own, pool, clock):
    settings = settings_of(query, own)
    return store_permits("main", settings.query, settings.stores["main"], pool, clock)


async def overload(permits):
    with pytest.raises(Busy):  # noqa: PT012
        async with AsyncExitStack() as held:
            for _ in range(1000):
                await held.enter_async_context(permits.take())


@pytest.mark.parametrize(
    ("pool", "query", "own", "floor_start_ceiling"),
    [
        (SHARED, {}, {}, (1, 4, 8)),
        (PoolSize(size=3, shared=True), {}, {}, (1, 2, 2)),
        (PoolSize(size=10, shared=False), {}, {}, (1, 10, 10)),
        (None, {}, {}, (1, 16, 16)),
        (SHARED, {"adaptive.floor": 2, "adaptive.ceiling": 3}, {}, (2, 3, 3)),
        (SHARED, {"adaptive.ceiling": 3}, {"adaptive.ceiling": 12}, (1, 4, 12)),
        (SHARED, {}, {"adaptive.floor": 10}, (10, 10, 10)),
        (SHARED, {"adaptive.floor": 5}, {"adaptive.ceiling": 3}, (3, 3, 3)),
        (SHARED, {"max-concurrent": 5}, {}, (5, 5, 5)),
        (SHARED, {"max-concurrent": 5}, {"max-concurrent": 7}, (7, 7, 7)),
    ],
)
async def test_the_bound_comes_from_the_pool_unless_it_is_set(pool, query, own, floor_start_ceiling):
    clock = Clock()
    permits = main_permits(query | {"max-wait": 0}, own, pool, clock)
    start = permits.bound
    for _ in range(20):
        await overload(permits)
        clock.now += 1
    ceiling = permits.bound
    for _ in range(20):
        permits.record_append(0.001, True)
        clock.now += 1
    assert (permits.bound, start, ceiling) == floor_start_ceiling


async def capacity(permits):
    """How many of a crowd run, and how many wait."""

    async def query():
        async with permits.take():
            await asyncio.Event().wait()

    crowd = [asyncio.create_task(query()) for _ in range(100)]
    await asyncio.sleep(0)
    found = permits.running, permits.queued
    for task in crowd:
        task.cancel()
    await asyncio.gather(*crowd, return_exceptions=True)
    return found


@pytest.mark.parametrize(
    ("query", "own", "expected"),
    [
        ({}, {}, (4, 96)),
        ({"max-queued": 3}, {}, (4, 3)),
        ({"max-queued": 3}, {"max-queued": 0}, (4, 0)),
        ({}, {"max-wait": 0}, (4, 0)),
        ({"max-concurrent": 2}, {"max-concurrent": 0}, (100, 0)),
    ],
)
async def test_a_stores_own_keys_override_the_global_ones(query, own, expected):
    assert await capacity(main_permits(query, own, SHARED, Clock())) == expected


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"max-concurrent": 2}, (8, 92)),
        ({"max-queued": 3, "dataset.max-concurrent": 2}, (2, 3)),
        ({"max-queued": 3, "dataset.max-queued": 5}, (8, 5)),
        ({"max-wait": 0}, (8, 0)),
        ({"max-wait": 0, "dataset.max-wait": "1s"}, (8, 92)),
    ],
)
async def test_datasets_have_a_bound_of_their_own(query, expected):
    assert await capacity(dataset_permits(settings_of(query).query)) == expected
