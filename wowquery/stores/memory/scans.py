"""Scans of rows, which must not see the rows change."""

import asyncio
from collections.abc import AsyncIterator, Hashable, Iterator
from itertools import islice
from weakref import WeakSet

from cachetools import LRUCache

from wowquery.stores.memory.fields import Run
from wowquery.stores.memory.matching import Matcher
from wowquery.stores.values import StoredRow

_BATCH = 1024


class Scan:
    """Reads rows in place, and lets other tasks run between batches."""

    def __init__(self, rows: Iterator[StoredRow], matches: Matcher, run: Run) -> None:
        self.run = run
        self._rows = rows
        self._matches = matches

    async def batches(self, wanted: int | None = None) -> AsyncIterator[list[StoredRow]]:
        """The matches, to the end of the batch that brings them to `wanted`."""
        matches, run, found = self._matches, self.run, 0
        size = _BATCH if wanted is None else min(wanted, _BATCH)
        while (wanted is None or found < wanted) and (rows := list(islice(self._rows, size))):
            batch = [row for row in rows if matches(row.keys, run)]
            found += len(batch)
            yield batch
            if len(rows) == _BATCH:
                await asyncio.sleep(0)
            size = min(2 * size, _BATCH)

    def detach(self) -> None:
        """Copy what it has yet to read, because a write is about to change it."""
        self._rows = iter(list(self._rows))
        if self.run.schema.kind == "events":
            self.run.snapshots = dict(self.run.snapshots)


class Scans:
    """Those of one model that are under way."""

    def __init__(self) -> None:
        self.running: WeakSet[Scan] = WeakSet()
        self.sorted: LRUCache[Hashable, list[StoredRow]] = LRUCache(4)
        """Matches in an order that no index has, kept for the next keyset page until a write."""

    def before_write(self) -> None:
        while self.running:
            self.running.pop().detach()
        if self.sorted:
            self.sorted.clear()
