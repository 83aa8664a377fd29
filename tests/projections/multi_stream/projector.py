"""A process that appends, erases, reads and rebuilds a projection until it is killed."""

import asyncio
import os
from contextlib import suppress
from random import Random

from tests.projections.multi_stream.billing import LEDGER, plane_at
from wowquery import NotCaughtUp, StorageFailed, StorageUnavailable
from wowquery.projections import lease
from wowquery.testing.kit.ledger import random_steps, statements, take_step


def main(url, copy, folder, seed):
    lease.LEASE_SECONDS = 0.5
    asyncio.run(_run(url, copy, folder, seed))


async def _run(url, copy, folder, seed):
    plane = plane_at(url, *LEDGER, poll="20ms", copy=copy, write_timeout="2s")
    while not plane.opening:
        with suppress(StorageUnavailable):
            await plane.open()
    chance = Random(seed)
    for number, step in enumerate(random_steps(seed, ["x", "y"], documents=20, erasures=0.02)):
        with suppress(NotCaughtUp, StorageUnavailable):
            await take_step(plane, step)
            if chance.random() < 0.3:
                await plane.api.trusted().snapshots(statements).count()
        if chance.random() < 0.01:
            with suppress(StorageFailed, StorageUnavailable):
                await plane.rebuild(statements)
        if number == 20:
            (folder / f"working-{os.getpid()}").touch()
