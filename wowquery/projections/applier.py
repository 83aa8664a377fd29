"""`Applier`, the part of a follower that differs between snapshots, projections and subscriptions."""

from abc import ABC, abstractmethod
from typing import Self

from msgspec.structs import replace

from wowquery.errors import StorageFailed
from wowquery.projections.lease import Lease
from wowquery.projections.log_reading import BATCH_SIZE, FIRST_BATCH_SIZE, BatchSize
from wowquery.projections.set_aside import SetAsideEntry, SetAsideList, next_set_aside_count
from wowquery.stores.roles import Log, View
from wowquery.stores.values import Changes, Checkpoint, Head


class Applier(ABC):
    """Takes a generation one batch further. A `Follower` calls it until it has caught up.

    A batch is stored only if the checkpoint is still the one from before the batch was read. So any number of
    processes may race, and no batch that was read before an erasure is stored after it.

    `log` is given if the generation's records are those of that log's aggregates.
    """

    def __init__(self, view: View, log: Log | None = None) -> None:
        self.view = view
        self.name = view.generation.schema.model
        self.set_aside = SetAsideList(view, log)
        self.lease = Lease(view)
        """Of the processes that find a long backlog, only its holder works on that."""
        self.has_indexes = False
        self._batch_size = BatchSize(FIRST_BATCH_SIZE, BATCH_SIZE)

    @abstractmethod
    async def head(self) -> Head:
        """The end of what it follows."""

    @abstractmethod
    async def verify(self, checkpoint: Checkpoint, head: Head) -> None:
        """Raise `FollowerStopped` if what it follows is not what the checkpoint was made from."""

    @abstractmethod
    async def advance(self, before: Checkpoint, head: Head) -> Checkpoint | None:
        """Apply the batch after the checkpoint `before`, and return the new checkpoint.

        `None` says that nothing was stored: read the checkpoint again, and retry. Raises `FollowerStopped`.
        """

    async def awaited_redaction(self, checkpoint: Checkpoint, head: Head) -> int:
        """The position of a redaction that reads should wait for, as it has taken rows away, or 0."""
        return 0

    def note_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Take note of the generation's latest checkpoint, whichever process has moved it."""
        if checkpoint.set_aside or self.set_aside.may_have_any:
            self.set_aside.note_checkpoint(checkpoint)

    async def create_indexes(self) -> None:
        """Create the generation's indexes, unless this object has done so."""
        if not self.has_indexes:
            await self.view.create_indexes()
            self.has_indexes = True

    async def _store_batch(
        self, before: Checkpoint, after: Checkpoint, changes: Changes | None = None
    ) -> Checkpoint | None:
        """Store changes and their checkpoint, or return `None` if the checkpoint is no longer `before`."""
        changes = changes or Changes()
        count = next_set_aside_count(before) if changes.set_aside else before.set_aside
        after = replace(after, unkeyed=before.unkeyed + changes.unkeyed, error=None, set_aside=count)
        if not await self.view.advance(before, after, changes):
            return None
        self.set_aside.note_own_batch(before, after, changes.set_aside)
        return after

    async def _store_commits(
        self, before: Checkpoint, after: Checkpoint, changes: Changes, commits: int, event_bytes: int
    ) -> Checkpoint | None:
        """As `_store_batch`, for the changes of so many commits. It also fits the next batch's size."""
        try:
            stored = await self._store_batch(before, after, changes)
        except StorageFailed:
            if min(commits, self._batch_size.commits) <= 1:
                raise
            stored = None
        if stored is None:
            # A smaller batch may fit the store's limits, or the time between two erasures.
            self._batch_size.halve(min(commits, self._batch_size.commits))
        elif commits:
            size = event_bytes + sum([len(it.record) for it in changes.rows])
            self._batch_size.adjust(self._batch_size.commits, commits, size)
        return stored


class RebuildableApplier(Applier):
    """The applier of a generation that can be built again from the logs: all but a subscription's."""

    @abstractmethod
    def for_staged(self, view: View) -> Self:
        """An applier that builds the same records in a rebuild's staged generation."""

    @abstractmethod
    async def can_apply(self, entry: SetAsideEntry) -> bool:
        """Try in memory what was set aside, and raise what a build would. False if it was erased."""

    async def pause_appends(self, holder: str, seconds: float) -> bool:
        """As `Log.reserve`, if appends move the live generation on. A promotion asks for it."""
        return True
