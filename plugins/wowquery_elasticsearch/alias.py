"""The name by which a generation is read, which a rebuild moves from one index to another."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from wowquery.spi import QueryFailed, StorageFailed, StorageUnavailable
from wowquery_elasticsearch.server import Server
from wowquery_elasticsearch.writing.ledger import PROGRESS, Found, Progress

T = TypeVar("T")


class Alias:
    """As one of a store's two clients sees it."""

    def __init__(self, server: Server, name: str) -> None:
        self.server = server
        self.name = name
        self._latest: Found[Progress] | None = None
        self._forget_at = 0.0
        """So that an index restored from a backup is noticed."""

    async def progress(self) -> Found[Progress]:
        found = await PROGRESS.read(self.server, self.name)
        # While a write is on its way, one copy of the shard may answer with less than another just did.
        seen, now = self._latest, time.monotonic()
        if seen and now < self._forget_at and seen.index == found.index and seen.revision > found.revision:
            return seen
        self._latest, self._forget_at = found, now + self.server.timeout
        return found

    async def reading(self, read: Callable[[], Awaitable[T]]) -> T:
        """A read whose index is replaced and deleted beneath it starts again."""
        while True:
            seen = self._latest
            try:
                return await read()
            except (QueryFailed, StorageFailed, StorageUnavailable):
                if seen is None or (await self.progress()).index == seen.index:
                    raise
