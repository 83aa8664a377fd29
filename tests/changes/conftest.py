from contextlib import AsyncExitStack

import pytest

from tests.planes import plane_for
from wowquery.repository import binding


@pytest.fixture
async def start(sqlite_url):
    """Opens a plane on the test's one store, and leaves it running."""
    async with AsyncExitStack() as exits:
        yield lambda *models: exits.enter_async_context(
            plane_for(models, stores={"main": {"url": sqlite_url}})
        )


@pytest.fixture
def two_minutes_later(monkeypatch):
    monkeypatch.setattr(binding, "RUNNING_WITHIN", 0)
