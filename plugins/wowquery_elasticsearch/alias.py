"""The name by which a generation is read, which a rebuild moves from one index to another."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from wowquery import QueryFailed, StorageFailed, StorageUnavailable, WowError
from wowquery_elasticsearch.bookkeeping import PROGRESS, Found, Progress, Successor
from wowquery_elasticsearch.indexes import own_alias
from wowquery_elasticsearch.server import NO_INDEX, Server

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
        return self.latest(await PROGRESS.read(self.server, self.name))

    def latest(self, found: Found[Progress]) -> Found[Progress]:
        """While a write is on its way, one copy of the shard may answer with less than another just did."""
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

    async def written(self, index: str, write: Awaitable[None]) -> bool:
        """False if the write failed because a rebuild has put another index in this one's place."""
        try:
            await write
        except WowError:
            if (await self.progress()).index == index:
                raise
            return False
        return True

    async def current(self) -> Found[Progress]:
        """The progress to write from. A swap that was decided is first carried out."""
        while True:
            found = await self.reading(partial(PROGRESS.read, self.server, self.name))
            if found.value.successor is None:
                return found
            await self._move(found, found.value.successor)

    async def change(self, change: Callable[[Found[Progress]], Progress | None]) -> Found[Progress] | None:
        """Store what `change` gives, unless that is `None`, and return it with the revision it replaced."""
        while True:
            found = await self.current()
            if (value := change(found)) is None:
                return None
            if value == found.value or await PROGRESS.swap(self.server, found, value):
                return replace(found, value=value)

    async def take_over(self, staged: "Alias") -> bool:
        """Move to the staged generation's index, if that can replace this one's.

        That is decided by a write to this one's progress, so that no batch or erasure comes in between.
        """
        new, old = await staged.current(), await self.current()
        if old.index != new.index and new.value.checkpoint.can_replace(old.value.checkpoint):
            raised = new.value.with_epoch_raised(above=old.value.checkpoint.epoch)
            successor = Successor(new.index, staged.name)

            def decided(found: Found[Progress]) -> Progress | None:
                live = found.value.checkpoint
                if not raised.checkpoint.can_replace(live) or live.epoch >= raised.checkpoint.epoch:
                    return None
                return replace(found.value, successor=successor)

            if await PROGRESS.swap(self.server, new, raised):
                await self.change(decided)
        return (await self.current()).index == new.index

    async def _move(self, old: Found[Progress], successor: Successor) -> None:
        actions = [
            {"remove": {"index": successor.index, "alias": successor.alias}},
            {"remove": {"index": old.index, "aliases": [self.name, own_alias(old.index)]}},
            {"add": {"index": successor.index, "alias": self.name, "is_write_index": True}},
        ]
        reply = await self.server.call("POST", "/_aliases", {"actions": actions}, [NO_INDEX])
        if "failure" in reply:
            # The successor was dropped. Or the old index is gone, and then this changes nothing.
            await PROGRESS.swap(self.server, old, replace(old.value, successor=None))
        elif not reply.get("acknowledged"):
            raise StorageUnavailable(f"{self.server.store} did not confirm the swap of an alias: try again")
