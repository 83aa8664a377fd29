import asyncio
import random
import sys
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import pytest

from tests.faults.ledger import CODE, Booked, plane_on

pytestmark = pytest.mark.slow


class Appender:
    def __init__(self, process, receipts):
        self.seen = Counter()
        # Always read: a process that blocks on a full pipe may hold the lock that the others need.
        self.reading = asyncio.create_task(self.read(process.stdout, receipts))

    async def read(self, lines, receipts):
        async for line in lines:
            word, *receipt = line.decode().split()
            self.seen[word] += 1
            if receipt:
                receipts.append(receipt)

    async def until(self, word, times=1):
        wanted = self.seen[word] + times
        while self.seen[word] < wanted:
            assert not self.reading.done(), "the process ended by itself"
            await asyncio.sleep(0.005)


@asynccontextmanager
async def appender(url, name, code, receipts):
    """A process that appends until the block ends, and is then killed wherever it is."""
    command = sys.executable, "-m", "tests.faults.ledger", url, name, code
    process = await asyncio.create_subprocess_exec(*command, stdout=-1, cwd=Path(__file__).parents[2])
    running = Appender(process, receipts)
    try:
        yield running
    finally:
        process.kill()
        await asyncio.gather(running.reading, process.wait())


async def assert_nothing_is_lost(url, receipts):
    for code, model in CODE.items():
        async with plane_on(url, code) as plane:
            replayed, positions = defaultdict(tuple), []
            async for commit, position in plane.commits(model):
                replayed[commit.id] += (commit.events[0].entry,)
                positions.append(position)
                assert commit.version == len(replayed[commit.id])
            reader = plane.api.trusted()
            assert {
                it.aggregate_id: it.state.entries for it in await reader.snapshots(model).list()
            } == replayed
            assert await reader.events(model).count() == len(positions)
    assert positions == list(range(1, len(positions) + 1))
    assert len({entry for entries in replayed.values() for entry in entries}) == len(positions)
    assert [entry for _, _, entry in receipts] == [
        replayed[id][int(version) - 1] for id, version, _ in receipts
    ]


async def test_old_and_new_processes_that_race_and_are_killed_lose_and_double_nothing(url):
    chance, receipts = random.Random(7), []
    for turn in range(3):
        async with AsyncExitStack() as stack:
            both = [
                await stack.enter_async_context(appender(url, f"{it}{turn}", it, receipts)) for it in CODE
            ]
            await asyncio.gather(*(it.until("stored", chance.randint(5, 40)) for it in both))
            await asyncio.gather(*(it.until("conflict") for it in both))
            await asyncio.sleep(chance.random() / 100)
    await assert_nothing_is_lost(url, receipts)


async def test_a_server_that_is_killed_keeps_all_that_it_acknowledged(private_postgres):
    receipts = []
    async with appender(private_postgres.url, "a", "new", receipts) as running:
        for _ in range(2):
            await running.until("stored", 50)
            await asyncio.to_thread(private_postgres.kill)
            await running.until("unavailable", 12)
            await asyncio.to_thread(private_postgres.start)
        await running.until("stored", 50)
    await assert_nothing_is_lost(private_postgres.url, receipts)


async def test_a_cached_count_includes_what_another_process_appended(url):
    async with plane_on(url, "new") as plane:
        ledgers = plane.api.trusted().snapshots(CODE["new"])
        await plane.append(CODE["new"], "mine", [Booked("first")])
        assert [await ledgers.count(), await ledgers.count()] == [1, 1]
        async with appender(url, "other", "new", []) as running:
            await running.until("stored")
            assert await ledgers.count() >= 2
