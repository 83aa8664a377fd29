"""Writers draw numbers, and commit or give up, at random points between and within the source's reads."""

import json
import random

import pytest

from wowquery.spi.source import NumberedSource


class Database:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.busy = True
        self.drawn = 0
        self.open = {}
        self.committed = {}
        """For each number, those that were committed when it was drawn."""

    def churn(self):
        while self.busy and self.drawn < 80 and self.random.random() < 0.5:
            if self.open and self.random.random() < 0.5:
                number = self.random.choice(list(self.open))
                seen = self.open.pop(number)
                if self.random.random() < 0.7:
                    self.committed[number] = seen
            else:
                self.drawn += 1
                self.open[self.drawn] = set(self.committed)

    async def entries(self, low, high, limit):
        self.churn()
        return [number for number in sorted(self.committed) if low <= number <= high][:limit]

    async def last_number(self):
        return max(self.committed, default=None)

    async def commits(self, entries, run):
        return entries

    def number(self, entry):
        return entry

    def identity(self, entry):
        return b"%d" % entry

    async def writers(self):
        self.churn()
        return {str(number) for number in self.open}

    async def filled(self, gaps, limit):
        self.churn()
        return [it for it in sorted(self.committed) if any(gap.low <= it <= gap.high for gap in gaps)][:limit]


@pytest.mark.parametrize("limit", [1, 3, 100])
async def test_each_entry_comes_once_and_after_all_that_its_writer_could_see(limit):
    for seed in range(50):
        database = Database(seed)
        source, position, got = NumberedSource(database, database), None, []
        for turn in range(20):
            if turn == 17:
                database.busy, database.open = False, {}
            head, due = await source.head(), set(database.committed)
            while entries := await source.read(position, limit):
                assert len(entries) <= limit
                # A reader may store any part of a batch.
                for number, after in entries[: database.random.randint(1, len(entries))]:
                    position = json.loads(json.dumps(after))
                    if number is not None:
                        assert database.committed[number] <= set(got)
                        got.append(number)
                if database.busy and await source.reached(position, head):
                    break
            assert due <= set(got)
        assert sorted(got) == sorted(database.committed)
        assert position["gaps"] == []
