"""Applies the next batch of a log's commits to a generation. A `Follower` calls it until it has caught up.

A new generation of a long log is first *built*: it takes the commits up to a fixed position, with a cursor in
its checkpoint, and its indexes are made last. After that it is live, and takes commits in the log's order.
"""

from collections.abc import Sequence
from json import dumps, loads
from typing import NamedTuple

from msgspec.structs import replace

from wowquery.errors import StorageFailed
from wowquery.model.commits import StoredCommit
from wowquery.projections.erasure import CopyEraser
from wowquery.projections.log_reading import (
    BATCH_SIZE,
    FIRST_BATCH_SIZE,
    BatchSize,
    commit_digest,
    read_after_checkpoint,
    read_batch,
    read_in_pages,
)
from wowquery.projections.projectors import CommitProjector
from wowquery.projections.replay import AggregateErased
from wowquery.projections.set_aside import SetAsideList, next_set_aside_count
from wowquery.stores.roles import Log, View
from wowquery.stores.store import Store
from wowquery.stores.values import Changes, Checkpoint, Head


class BuildCursor(NamedTuple):
    """Where a build goes on: how many commits it has applied, and the last of them. It is stored as JSON."""

    done: int = 0
    position: int = 0
    tenant: str = ""
    id: str = ""
    version: int = 0


def commits_applied(checkpoint: Checkpoint) -> int:
    """A generation's position in the log, or during a build, how many commits it has applied."""
    return checkpoint.position if checkpoint.cursor is None else BuildCursor(*loads(checkpoint.cursor)).done


class BatchApplier:
    """Reads, projects and stores one generation's batches.

    A batch is stored only if the checkpoint is still the one from before the batch was read. So any number of
    processes may race, and no batch that was read before an erasure is stored after it.
    """

    def __init__(
        self,
        projector: CommitProjector,
        log: Log,
        store: Store,
        view: View,
        eraser: CopyEraser,
        set_aside: SetAsideList,
    ) -> None:
        self.has_indexes = False
        self.build_threshold = BATCH_SIZE
        """A new generation is built only if its log is longer than this. Otherwise it just follows the log
        from its start, and so stays readable."""
        self._projector = projector
        self._log = log
        self._store = store
        self._view = view
        self._eraser = eraser
        self._set_aside = set_aside
        self._model = view.generation.schema.model
        self._batch_size = BatchSize(FIRST_BATCH_SIZE, BATCH_SIZE)
        self._last_erased = 0
        """The position of the log's last tombstone when a batch last met an erased aggregate."""

    async def create_indexes(self) -> None:
        """Create the generation's indexes, unless this object has done so."""
        if not self.has_indexes:
            await self._view.create_indexes()
            self.has_indexes = True

    async def advance(self, before: Checkpoint, head: Head) -> Checkpoint | None:
        """Apply the batch after the checkpoint `before`, and return the new checkpoint.

        `None` says that nothing was stored: read the checkpoint again, and retry. Raises `FollowerStopped`.
        """
        if before.cursor is not None:
            return await self._advance_build(before, BuildCursor(*loads(before.cursor)))
        if before.position == 0 and head.position > self.build_threshold:
            # Begin a build, which will cover all that the log holds now.
            last = await read_batch(self._log, head.position - 1, 1)
            last = last or await read_after_checkpoint(self._model, self._log, before, head, 1)
            if await self._remove_erased(head, last):
                return None
            return await self._store_batch(
                before, replace(_moved_to(before, last[0]), cursor=dumps(BuildCursor()))
            )
        commits = await read_after_checkpoint(self._model, self._log, before, head, self._batch_size.commits)
        if await self._remove_erased(head, commits):
            return None
        return await self._apply(before, _moved_to(before, commits[-1]) if commits else before, commits)

    async def _remove_erased(self, head: Head, commits: Sequence[StoredCommit]) -> bool:
        """Apply new tombstones to all of this store's generations first. True says that the checkpoint may
        have changed.

        No generation may pass a tombstone while another holds the aggregate, whose id may be reused.
        """
        tombstones = [commit.position for commit in commits if commit.is_tombstone]
        return await self._eraser.remove_from(self._store, max([head.erased, *tombstones]))

    async def _advance_build(self, before: Checkpoint, cursor: BuildCursor) -> Checkpoint | None:
        """Apply a build's next batch. When none is left, make the indexes and clear the cursor."""
        commits = await self._read_for_build(cursor, before.position)
        if not commits:
            await self.create_indexes()
            return await self._store_batch(before, replace(before, cursor=None))
        last = commits[-1]
        cursor = BuildCursor(cursor.done + len(commits), last.position, last.tenant, last.id, last.version)
        return await self._apply(before, replace(before, cursor=dumps(cursor)), commits)

    async def _read_for_build(self, cursor: BuildCursor, up_to: int) -> list[StoredCommit]:
        if not self._projector.by_aggregate:
            commits = await read_batch(self._log, cursor.position, self._batch_size.commits)
            return [commit for commit in commits if commit.position <= up_to]

        async def read(last: StoredCommit | None, size: int) -> Sequence[StoredCommit]:
            after = last or cursor
            return await self._log.histories((after.tenant, after.id, after.version), up_to, size)

        return await read_in_pages(read, self._batch_size.commits)

    async def _apply(
        self, before: Checkpoint, after: Checkpoint, commits: Sequence[StoredCommit]
    ) -> Checkpoint | None:
        """Project commits, and store their rows with the checkpoint `after`. Returns as `advance` does."""
        if (set_aside := await self._set_aside.entries_at((it.key for it in commits), before)) is None:
            return None
        try:
            changes = await self._projector.project(
                [it for it in commits if not it.is_tombstone], before.epoch, set_aside
            )
        except AggregateErased:
            # A retry will not meet that aggregate's commits. But with no new tombstone, the log is damaged.
            last, self._last_erased = self._last_erased, (await self._log.head()).erased
            if last == self._last_erased:
                raise
            return None
        try:
            stored = await self._store_batch(before, after, changes)
        except StorageFailed:
            if len(commits) <= 1:
                raise
            stored = None
        if stored is None:
            # A smaller batch may fit the store's limits, or the time between two erasures.
            self._batch_size.halve(len(commits))
            return None
        if commits:
            size = sum([len(it.events) for it in commits]) + sum([len(it.record) for it in changes.rows])
            self._batch_size.adjust(self._batch_size.commits, len(commits), size)
        return stored

    async def _store_batch(
        self, before: Checkpoint, after: Checkpoint, changes: Changes | None = None
    ) -> Checkpoint | None:
        """Store changes and their checkpoint, or return `None` if the checkpoint is no longer `before`."""
        changes = changes or Changes()
        count = next_set_aside_count(before) if changes.set_aside else before.set_aside
        after = replace(after, unkeyed=before.unkeyed + changes.unkeyed, error=None, set_aside=count)
        if not await self._view.advance(before, after, changes):
            return None
        self._set_aside.note_own_batch(before, after, changes.set_aside)
        return after


def _moved_to(checkpoint: Checkpoint, commit: StoredCommit) -> Checkpoint:
    return replace(checkpoint, position=commit.position, digest=commit_digest(commit))
