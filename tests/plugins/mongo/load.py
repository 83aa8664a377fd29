"""Appends and reads on both drivers, which go on while a test does something to the server."""

import asyncio
from contextlib import asynccontextmanager
from itertools import count

from tests.plugins.sql.shop import eventually, order_type, plane_on, save, snapshots
from wowquery import F, StorageUnavailable

bare = order_type()


@asynccontextmanager
async def under_load(url):
    """Gives the faults so far. Afterwards both drivers must go on, with nothing lost or doubled."""
    acknowledged, numbers, faults = {"pymongo": [], "motor": []}, count(), []

    async def load(plane, driver):
        while True:
            id = f"{next(numbers)}"
            try:
                await save(plane, id)
                acknowledged[driver].append(id)
                assert await snapshots(plane).first(F.id(id))
            except StorageUnavailable as error:
                faults.append(error)

    async def some_more():
        wanted = {driver: len(own) + 20 for driver, own in acknowledged.items()}
        await eventually(lambda: all(len(acknowledged[driver]) >= n for driver, n in wanted.items()))

    one, other = (plane_on(url, bare, store={"driver": driver}) for driver in acknowledged)
    async with one, other:
        async with asyncio.TaskGroup() as group:
            loads = [group.create_task(load(*each)) for each in [(one, "pymongo"), (other, "motor")] * 4]
            await some_more()
            yield faults
            await some_more()
            for each in loads:
                each.cancel()
        await other.close()
        await save(one, "last")
        log = [(commit.id, position) async for commit, position in one.commits(bare)]
        assert [position for _, position in log] == list(range(1, len(log) + 1))
        assert {id for id, _ in log} >= {*acknowledged["pymongo"], *acknowledged["motor"]}
        assert [row.aggregate_id async for row in snapshots(one).stream()] == sorted(id for id, _ in log)
