import asyncio
from contextlib import AsyncExitStack

import pytest

from wowquery.copying import commits, log_pair, marker, metadata, reading
from wowquery.testing.kit.harness import Harness, unique


@pytest.fixture
async def place():
    """Makes a `Harness`, which opens planes and stores on tables of its own: in memory, or at a URL."""
    async with AsyncExitStack() as exits:

        def place(url=None):
            keys = {"url": url or f"memory://{unique()}"}
            return Harness(keys, None, f"{unique()}_", asyncio.Runner(), exits=exits)

        yield place


@pytest.fixture
def small_batches(monkeypatch):
    for module in (commits, log_pair, metadata, reading):
        monkeypatch.setattr(module, "BATCH_SIZE", 3)


@pytest.fixture(autouse=True)
def quick_heartbeat(monkeypatch):
    monkeypatch.setattr(marker, "HEARTBEAT", 0.02)
