import pytest

from tests.accounts import Deposited, accounts
from wowquery import Commit
from wowquery.projections import log_reading
from wowquery.projections.log_reading import history_pages, tombstone_pages
from wowquery.testing import memory_plane


@pytest.mark.parametrize(
    ("bounds", "versions"),
    [
        ({}, [[1, 2], [3, 4], [5]]),
        ({"after": 1}, [[2, 3], [4, 5]]),
        ({"up_to": 3}, [[1, 2], [3]]),
        ({"after": 3, "up_to": 3}, []),
        ({"after": 5}, []),
    ],
)
async def test_a_history_comes_in_pages_within_its_bounds(bounds, versions):
    async with memory_plane([accounts]) as plane:
        await plane.append_all(accounts, [Commit(id, [Deposited(1)]) for id in "ab" * 5])
        pages = history_pages(plane.container.repositories()[0].log, ("(0)", "a"), page_size=2, **bounds)
        assert [[commit.version for commit in page] async for page in pages] == versions


async def test_tombstones_come_in_pages(monkeypatch):
    async with memory_plane([accounts]) as plane:
        for id in "abc":
            await plane.append(accounts, id, [Deposited(1)])
            await plane.erase(accounts, id)
        monkeypatch.setattr(log_reading, "BATCH_SIZE", 2)
        pages = tombstone_pages(plane.container.repositories()[0].log, 0)
        assert [[commit.id for commit in page] async for page in pages] == [["a", "b"], ["c"]]
