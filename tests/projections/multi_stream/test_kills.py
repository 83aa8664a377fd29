"""Projectors are killed while they append and fold. `WOWQUERY_TEST_KILLS=200` makes it a long run."""

import asyncio
import os
from collections import deque
from random import Random

import pytest

from tests.faults.processes import FORKS
from tests.projections.multi_stream import projector
from tests.projections.multi_stream.billing import LEDGER, plane_at, statement_rows
from tests.subscriptions.test_kills import store_url  # noqa: F401
from wowquery import Commit
from wowquery.testing.kit.ledger import folded

KILLS = int(os.environ.get("WOWQUERY_TEST_KILLS", "3"))

pytestmark = pytest.mark.slow


async def stored_steps(plane):
    """The commits that the logs hold, in the store's order."""
    steps = [
        ((it.sequence, each.model.name, it.position), each.model, it)
        for each in plane.container.repositories()
        for it in await each.log.read(0, 10**7)
        if not it.is_tombstone
    ]
    return [
        (model, Commit(it.id, model.event_codec.events(it.events), tenant=it.tenant))
        for _, model, it in sorted(steps, key=lambda step: step[0])
    ]


async def test_a_projection_whose_processes_are_killed_equals_a_plain_fold(store_url, tmp_path):  # noqa: F811
    chance, running, copy = Random(3), deque(), f"sqlite:///{tmp_path}/copy.db"

    def kill():
        process = running.popleft()
        assert process.is_alive()
        process.kill()
        process.join()

    async with plane_at(store_url, *LEDGER, copy=copy, follow=False, wait="60s") as plane:
        try:
            for seed in range(KILLS):
                running.append(FORKS.Process(target=projector.main, args=(store_url, copy, tmp_path, seed)))
                running[-1].start()
                async with asyncio.timeout(60):
                    while not (tmp_path / f"working-{running[0].pid}").exists():
                        await asyncio.sleep(0.01)
                await asyncio.sleep(chance.uniform(0.05, 0.5))
                if len(running) == 2:
                    kill()
        finally:
            while running:
                kill()
        # A server may still store the write that a process sent just before it was killed.
        earlier, steps = None, await stored_steps(plane)
        while steps != earlier:
            earlier, rows, steps = steps, await statement_rows(plane), await stored_steps(plane)
        print(f"{KILLS} kills, {len(steps)} commits")
        assert rows == folded(steps)
        assert await plane.verify(LEDGER[-1]) == []
