import pytest

from wowquery.stores.memory.records import MemoryRecords


class Groupings(list):
    """Those that the store has run. `after` maps a number of them to what happens next."""

    def __init__(self):
        self.after = {}


@pytest.fixture
def groupings(monkeypatch):
    seen, group = Groupings(), MemoryRecords.group

    async def watched(self, grouping, call):
        rows = await group(self, grouping, call)
        seen.append(grouping)
        if step := seen.after.get(len(seen)):
            await step()
        return rows

    monkeypatch.setattr(MemoryRecords, "group", watched)
    return seen
