"""A process that appends and subscribes until it is killed. All note their deliveries in one file."""

import asyncio
import fcntl
import os
import time
from contextlib import suppress
from random import Random

from tests.accounts import Deposited, accounts
from tests.subscriptions.shop import Sent, letters, plane_at
from wowquery import Commit, StorageUnavailable
from wowquery.projections import lease


def main(url, folder, seed):
    lease.LEASE_SECONDS = 0.5
    journal = os.open(folder / "journal", os.O_WRONLY | os.O_APPEND)
    asyncio.run(_run(url, journal, folder / "enough", Random(seed), is_async=seed % 2))


async def _run(url, journal, enough, chance, is_async):
    def plain(commit):
        # The system frees the lock of a process that is killed, so only a call under way can hold it.
        try:
            fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
            company = "alone"
        except BlockingIOError:
            company = "overlapping"
        time.sleep(0.0002)
        os.write(journal, f"{os.getpid()} {company} {commit.model} {commit.id} {commit.version}\n".encode())
        fcntl.flock(journal, fcntl.LOCK_UN)

    async def awaited(commit):
        plain(commit)

    plane = plane_at(url, poll="50ms", write_timeout="2s")
    plane.subscribe("mailer", [accounts, letters])(awaited if is_async else plain)
    while not plane.opening:
        with suppress(StorageUnavailable):
            await plane.open()
    await asyncio.gather(
        _append(plane, accounts, Deposited(1), enough, chance),
        _append(plane, letters, Sent(), enough, chance),
    )
    enough.with_name(f"stopped-{os.getpid()}").touch()
    await asyncio.Event().wait()


async def _append(plane, model, event, enough, chance):
    while not enough.exists():
        commits = [Commit(chance.randrange(200), [event]) for _ in range(chance.choice([1, 1, 1, 10]))]
        with suppress(StorageUnavailable):
            await plane.append_all(model, commits)
        await asyncio.sleep(0.02)
