"""A generation's alias, which a rebuild in any process may move from one index to another.

Each index has a *progress* document, with its checkpoint, its pending writes and its successor. A promotion
is first decided, by writing a successor into the live index's progress. The alias is moved afterwards, by
whichever process next writes, so one that dies in between leaves nothing half done.
"""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from wowquery import QueryFailed, StorageFailed, StorageUnavailable, WowError
from wowquery_elasticsearch.bookkeeping import PROGRESS, IndexProgress, Successor, Versioned
from wowquery_elasticsearch.indexes import write_alias
from wowquery_elasticsearch.server import NO_INDEX, ServerApi

T = TypeVar("T")


class GenerationAlias:
    """Reads and changes a generation's progress through its alias, and copes with the alias moving.

    There is one for each generation and client, since it remembers what that client last read.
    """

    def __init__(self, server: ServerApi, name: str) -> None:
        self.server = server
        self.name = name
        self._latest: Versioned[IndexProgress] | None = None
        self._forget_at = 0.0
        """When `_latest` is forgotten, so that an index restored from a backup is noticed."""

    async def progress(self) -> Versioned[IndexProgress]:
        """Read the progress. It is never older than one that was just read from the same index."""
        return self.newest(await PROGRESS.read(self.server, self.name))

    def newest(self, found: Versioned[IndexProgress]) -> Versioned[IndexProgress]:
        """Return the newer of `found` and the progress last seen, and remember it.

        While a write is on its way, one replica of the shard may return an older revision than another did.
        """
        seen, now = self._latest, time.monotonic()
        if seen and now < self._forget_at and seen.index == found.index and seen.revision > found.revision:
            return seen
        self._latest, self._forget_at = found, now + self.server.timeout
        return found

    async def retry_if_replaced(self, read: Callable[[], Awaitable[T]]) -> T:
        """Call `read`, and again if it failed because its index was replaced and deleted."""
        while True:
            seen = self._latest
            try:
                return await read()
            except (QueryFailed, StorageFailed, StorageUnavailable):
                if seen is None or (await self.progress()).index == seen.index:
                    raise

    async def write_unless_replaced(self, index: str, write: Awaitable[None]) -> bool:
        """Await a write to `index`. Returns False if it failed because a rebuild replaced that index."""
        try:
            await write
        except WowError:
            if (await self.progress()).index == index:
                raise
            return False
        return True

    async def progress_to_write(self) -> Versioned[IndexProgress]:
        """Read the progress to change, after moving the alias if a promotion has been decided."""
        while True:
            found = await self.retry_if_replaced(partial(PROGRESS.read, self.server, self.name))
            if found.value.successor is None:
                return found
            await self._move_to_successor(found, found.value.successor)

    async def update_progress(
        self, change: Callable[[Versioned[IndexProgress]], IndexProgress | None]
    ) -> Versioned[IndexProgress] | None:
        """Store what `change` makes of the progress, calling it again if another writer comes first.

        Returns the new value with the revision that it replaced, or `None` if `change` gave `None`.
        """
        while True:
            found = await self.progress_to_write()
            if (value := change(found)) is None:
                return None
            if value == found.value or await PROGRESS.compare_and_set(self.server, found, value):
                return replace(found, value=value)

    async def promote(self, staged: "GenerationAlias") -> bool:
        """Move to the staged generation's index if that can replace this one's, and return whether it did.

        It is decided by a write to this one's progress, so that no batch or erasure comes in between.
        """
        new, old = await staged.progress_to_write(), await self.progress_to_write()
        if old.index != new.index and new.value.checkpoint.can_replace(old.value.checkpoint):
            # The epoch must rise across the swap, so that no batch begun on the old index is stored.
            raised = new.value.with_epoch_raised(above=old.value.checkpoint.epoch)
            successor = Successor(new.index, staged.name)

            def decided(found: Versioned[IndexProgress]) -> IndexProgress | None:
                live = found.value.checkpoint
                if not raised.checkpoint.can_replace(live) or live.epoch >= raised.checkpoint.epoch:
                    return None
                return replace(found.value, successor=successor)

            if await PROGRESS.compare_and_set(self.server, new, raised):
                await self.update_progress(decided)
        return (await self.progress_to_write()).index == new.index

    async def _move_to_successor(self, old: Versioned[IndexProgress], successor: Successor) -> None:
        actions = [
            {"remove": {"index": successor.index, "alias": successor.alias}},
            {"remove": {"index": old.index, "aliases": [self.name, write_alias(old.index)]}},
            {"add": {"index": successor.index, "alias": self.name, "is_write_index": True}},
        ]
        reply = await self.server.call("POST", "/_aliases", {"actions": actions}, [NO_INDEX])
        if "failure" in reply:
            # The successor was dropped. Or the old index is gone, and then this changes nothing.
            await PROGRESS.compare_and_set(self.server, old, replace(old.value, successor=None))
        elif not reply.get("acknowledged"):
            raise StorageUnavailable(f"{self.server.label} did not confirm the move of an alias: try again")
