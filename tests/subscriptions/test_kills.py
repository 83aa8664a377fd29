"""Subscribers are killed while they append and deliver. `WOWQUERY_TEST_KILLS=200` makes it a long run."""

import asyncio
import os
from contextlib import closing
from itertools import count, pairwise
from random import Random

import pytest

from tests.faults.processes import FORKS
from tests.servers import mongo
from tests.subscriptions import subscriber
from tests.subscriptions.shop import plane_at, reaches, until

KILLS = int(os.environ.get("WOWQUERY_TEST_KILLS", "2"))

pytestmark = pytest.mark.slow


@pytest.fixture(
    params=["sqlite", *(pytest.param(it, marks=pytest.mark.server) for it in ("postgres", "mongo"))]
)
def store_url(request):
    if request.param != "mongo":
        yield request.getfixturevalue(f"{request.param}_url")
        return
    # A server of its own: to drop a database is to wait a minute for a killed process's transaction.
    with mongo.ReplicaSet(*mongo.UNSYNCED) as server:
        yield f"mongodb://{server.address}/shop"


async def stored_order(plane):
    commits = [
        (it.sequence, repository.model.name, it.position, it.id, str(it.version))
        for repository in plane.container.repositories()
        for it in await repository.log.read(0, 10**7)
    ]
    return [(model, id, version) for _, model, _, id, version in sorted(commits)]


class Subscribers:
    """The running processes, and the journal of what all have delivered."""

    def __init__(self, url, folder):
        self.journal = folder / "journal"
        self.journal.touch()
        self._url, self._folder, self._running, self._seeds = url, folder, {}, count()

    def start(self):
        arguments = self._url, self._folder, next(self._seeds)
        process = FORKS.Process(target=subscriber.main, args=arguments, daemon=True)
        process.start()
        self._running[process.pid] = process

    async def kill_the_next_to_deliver(self):
        with self.journal.open() as journal:
            journal.seek(0, os.SEEK_END)
            await until(lambda: os.fstat(journal.fileno()).st_size > journal.tell() + 100)
            self._kill(int(journal.read().split("\n")[-2].split()[0]))

    async def stop_appending(self):
        (self._folder / "enough").touch()
        await until(lambda: all((self._folder / f"stopped-{pid}").exists() for pid in self._running))

    def close(self):
        for pid in list(self._running):
            self._kill(pid)

    def _kill(self, pid):
        process = self._running.pop(pid)
        process.kill()
        process.join()


async def test_subscribers_that_are_killed_miss_nothing_and_keep_the_order(store_url, tmp_path):
    chance = Random(7)
    async with plane_at(store_url) as plane:
        with closing(Subscribers(store_url, tmp_path)) as subscribers:
            subscribers.start()
            for _ in range(KILLS):
                subscribers.start()
                await asyncio.sleep(chance.uniform(0.05, 0.8))
                await subscribers.kill_the_next_to_deliver()
            await subscribers.stop_appending()
            await reaches(plane)
        stored = await stored_order(plane)

    deliveries = [line.split() for line in subscribers.journal.read_text().splitlines()]
    print(f"{KILLS} kills, {len(stored)} commits, {len(deliveries) - len(stored)} repeats")
    assert list(dict.fromkeys(tuple(it[2:]) for it in deliveries)) == stored
    assert {it[1] for it in deliveries} == {"alone"}
    places = {commit: place for place, commit in enumerate(stored)}
    order = [places[tuple(it[2:])] for it in deliveries]
    # A batch lasts a tenth of a second, in which this handler takes at most 500 commits.
    assert all(-500 <= later - earlier <= 1 for earlier, later in pairwise(order))
