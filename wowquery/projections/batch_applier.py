"""Takes a generation one batch further: through its build, and then along its log."""

from collections.abc import Sequence
from json import dumps, loads
from typing import NamedTuple

from msgspec.structs import replace

from wowquery.errors import StorageFailed
from wowquery.model.commits import StoredCommit
from wowquery.projections.erasure import Erasures
from wowquery.projections.log_reading import (
    BATCH_SIZE,
    FIRST_BATCH_SIZE,
    commit_digest,
    next_size,
    read_after_checkpoint,
    read_batch,
    read_in_pages,
)
from wowquery.projections.projectors import CommitProjector
from wowquery.projections.replay import AggregateErased
from wowquery.projections.set_aside import SetAsideList, next_count
from wowquery.stores.roles import Log, View
from wowquery.stores.store import Store
from wowquery.stores.values import Changes, Checkpoint, Head


class Cursor(NamedTuple):
    """The last commit that a build has applied, and how many it has."""

    done: int = 0
    position: int = 0
    tenant: str = ""
    id: str = ""
    version: int = 0


def commits_done(checkpoint: Checkpoint) -> int:
    return checkpoint.position if checkpoint.cursor is None else Cursor(*loads(checkpoint.cursor)).done


class BatchApplier:
    """A batch is stored only if the checkpoint is still the one from before the batch was read.

    So any number of processes may race, and no batch that was read before an erasure is stored after it.
    """

    def __init__(
        self,
        projector: CommitProjector,
        log: Log,
        store: Store,
        view: View,
        erasures: Erasures,
        set_aside: SetAsideList,
    ) -> None:
        self.has_indexes = False
        self.builds_above = BATCH_SIZE
        """A new generation just follows a log up to this length, and so stays readable."""
        self._projector = projector
        self._log = log
        self._store = store
        self._view = view
        self._erasures = erasures
        self._set_aside = set_aside
        self._model = view.generation.schema.model
        self._size = FIRST_BATCH_SIZE
        self._last_erased = 0

    async def create_indexes(self) -> None:
        if not self.has_indexes:
            await self._view.create_indexes()
            self.has_indexes = True

    async def advance(self, before: Checkpoint, head: Head) -> Checkpoint | None:
        """The new checkpoint, or `None` if it has to be read again. Raises `Stopped`."""
        if before.cursor is not None:
            return await self._build(before, Cursor(*loads(before.cursor)))
        if before.position == 0 and head.position > self.builds_above:
            # A build takes in all that the log holds now.
            last = await read_batch(self._log, head.position - 1, 1)
            last = last or await read_after_checkpoint(self._model, self._log, before, head, 1)
            if await self._remove_erased(head, last):
                return None
            return await self._store_batch(before, replace(_at(before, last[0]), cursor=dumps(Cursor())))
        commits = await read_after_checkpoint(self._model, self._log, before, head, self._size)
        if await self._remove_erased(head, commits):
            return None
        return await self._apply(before, _at(before, commits[-1]) if commits else before, commits)

    async def _remove_erased(self, head: Head, commits: Sequence[StoredCommit]) -> bool:
        """No generation passes a tombstone while another holds the aggregate, whose id may be reused."""
        tombstones = [commit.position for commit in commits if commit.is_tombstone]
        return await self._erasures.remove_from(self._store, max([head.erased, *tombstones]))

    async def _build(self, before: Checkpoint, cursor: Cursor) -> Checkpoint | None:
        commits = await self._read_for_build(cursor, before.position)
        if not commits:
            await self.create_indexes()
            return await self._store_batch(before, replace(before, cursor=None))
        last = commits[-1]
        cursor = Cursor(cursor.done + len(commits), last.position, last.tenant, last.id, last.version)
        return await self._apply(before, replace(before, cursor=dumps(cursor)), commits)

    async def _read_for_build(self, cursor: Cursor, up_to: int) -> list[StoredCommit]:
        if not self._projector.by_aggregate:
            commits = await read_batch(self._log, cursor.position, self._size)
            return [commit for commit in commits if commit.position <= up_to]

        async def read(last: StoredCommit | None, size: int) -> Sequence[StoredCommit]:
            after = last or cursor
            return await self._log.histories((after.tenant, after.id, after.version), up_to, size)

        return await read_in_pages(read, self._size)

    async def _apply(
        self, before: Checkpoint, after: Checkpoint, commits: Sequence[StoredCommit]
    ) -> Checkpoint | None:
        if (set_aside := await self._set_aside.among((it.key for it in commits), before)) is None:
            return None
        try:
            changes = await self._projector.project(
                [it for it in commits if not it.is_tombstone], before.epoch, set_aside
            )
        except AggregateErased:
            # The next batch lacks its commits, unless there is no new tombstone and the log is damaged.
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
            self._size = max(len(commits) // 2, 1)
            return None
        weight = sum([len(it.events) for it in commits]) + sum([len(it.record) for it in changes.rows])
        self._size = min(next_size(self._size, len(commits), weight), BATCH_SIZE) if commits else self._size
        return stored

    async def _store_batch(
        self, before: Checkpoint, after: Checkpoint, changes: Changes | None = None
    ) -> Checkpoint | None:
        changes = changes or Changes()
        count = next_count(before) if changes.set_aside else before.set_aside
        after = replace(after, unkeyed=before.unkeyed + changes.unkeyed, error=None, set_aside=count)
        if not await self._view.advance(before, after, changes):
            return None
        self._set_aside.advanced(before, after, changes.set_aside)
        return after


def _at(checkpoint: Checkpoint, commit: StoredCommit) -> Checkpoint:
    return replace(checkpoint, position=commit.position, digest=commit_digest(commit))
