"""Applies the next batch of an aggregate type's log to one of its generations.

A new generation of a long log is first *built*: it takes the commits up to a fixed position, with a cursor in
its checkpoint, and its indexes are made last. After that it is live, and takes commits in the log's order.
"""

import asyncio
from collections.abc import Sequence
from json import dumps, loads
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import StoredCommit
from wowquery.projections.applier import RebuildableApplier
from wowquery.projections.erasure import CopyEraser
from wowquery.projections.log_reading import (
    BATCH_SIZE,
    commit_digest,
    history_pages,
    read_after_checkpoint,
    read_batch,
    read_in_pages,
)
from wowquery.projections.projectors import projector_for
from wowquery.projections.redactions import RedactedHistories
from wowquery.projections.replay import AggregateCache, AggregateErased, encode_state, fold_commit
from wowquery.projections.set_aside import SetAsideEntry, SetAsideLogger
from wowquery.stores.roles import Log, View
from wowquery.stores.store import Store
from wowquery.stores.values import Checkpoint, Head

_RETRY_PAGE = 64
"""Commits that `can_apply` folds before other tasks get their turn."""


class BuildCursor(NamedTuple):
    """Where a build goes on: how many commits it has applied, and the last of them. It is stored as JSON."""

    done: int = 0
    position: int = 0
    tenant: str = ""
    id: str = ""
    version: int = 0
    redactions_done: int = 0
    """Once the commits are applied: the position up to which a copy has taken redacted aggregates again."""


def commits_applied(checkpoint: Checkpoint) -> int:
    """A generation's position in the log, or during a build, how many commits it has applied."""
    return checkpoint.position if checkpoint.cursor is None else BuildCursor(*loads(checkpoint.cursor)).done


class BatchApplier(RebuildableApplier):
    """Reads, projects and stores the batches of an aggregate type's snapshots or event records."""

    def __init__(
        self,
        model: AggregateType[Any],
        log: Log,
        store: Store,
        view: View,
        eraser: CopyEraser,
        set_aside_logger: SetAsideLogger,
    ) -> None:
        super().__init__(view, log)
        self.model = model
        self.cache = AggregateCache(spills=model.source is not None)
        self.build_threshold = BATCH_SIZE
        """A new generation is built only if its log is longer than this. Otherwise it just follows the log
        from its start, and so stays readable."""
        self._projector = projector_for(model, log, view, self.cache, set_aside_logger)
        self._log = log
        self._store = store
        self._eraser = eraser
        self._set_aside_logger = set_aside_logger
        self._last_erased = 0
        """The position of the log's last tombstone when a batch last met an erased aggregate."""

    def for_staged(self, view: View) -> Self:
        staged = type(self)(self.model, self._log, self._store, view, self._eraser, self._set_aside_logger)
        staged.build_threshold = 0
        return staged

    async def head(self) -> Head:
        return await self._log.head()

    async def verify(self, checkpoint: Checkpoint, head: Head) -> None:
        await read_after_checkpoint(self.name, self._log, checkpoint, head, 1)

    async def awaited_redaction(self, checkpoint: Checkpoint, head: Head) -> int:
        if head.erased <= checkpoint.position or checkpoint.cursor is not None:
            return 0
        # A copy that lags far behind goes on answering.
        if not self.view.generation.beside_log and head.erased - checkpoint.position > BATCH_SIZE:
            return 0
        tombstones = await self._log.tombstones(checkpoint.position, BATCH_SIZE)
        return max([it.position for it in tombstones if it.is_redaction], default=0)

    def note_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.cache.set_epoch(checkpoint.epoch)
        super().note_checkpoint(checkpoint)

    async def pause_appends(self, holder: str, seconds: float) -> bool:
        return await self._log.reserve(holder, seconds)

    async def can_apply(self, entry: SetAsideEntry) -> bool:
        model, log, folds = self.model, self._log, self._projector.by_aggregate
        # Most failures are in decoding that commit, so trying it first spares the replay up to it.
        for commit in await log.history(entry.key, entry.failed_version - 1, 1):
            model.event_codec.events(commit.events)
        aggregate, version = None, 0 if folds else entry.failed_version - 1
        async for page in history_pages(log, entry.key, version, page_size=_RETRY_PAGE):
            for commit in page:
                if folds:
                    aggregate = fold_commit(model, aggregate, commit, model.event_codec.events(commit.events))
                else:
                    model.events.record(commit, model.event_codec.decode(commit.events))
            version = page[-1].version
            # Let other tasks run: a store in memory never suspends.
            await asyncio.sleep(0)
        if aggregate is not None:
            encode_state(model, aggregate)
        return version >= entry.failed_version

    async def advance(self, before: Checkpoint, head: Head) -> Checkpoint | None:
        if before.cursor is not None:
            return await self._advance_build(before, BuildCursor(*loads(before.cursor)))
        if before.position == 0 and head.position > self.build_threshold:
            # Begin a build, which will cover all that the log holds now.
            last = await read_batch(self._log, head.position - 1, 1)
            last = last or await read_after_checkpoint(self.name, self._log, before, head, 1)
            if await self._remove_erased(head, last):
                return None
            return await self._store_batch(
                before, replace(_moved_to(before, last[0]), cursor=dumps(BuildCursor()))
            )
        commits = await read_after_checkpoint(self.name, self._log, before, head, self._batch_size.commits)
        if await self._remove_erased(head, commits):
            return None
        redacted = await RedactedHistories.read(self._log, commits)
        commits = redacted.within(commits)
        after = _moved_to(before, commits[-1]) if commits else before
        return await self._apply(before, after, commits, redacted)

    async def _remove_erased(self, head: Head, commits: Sequence[StoredCommit]) -> bool:
        """Apply new tombstones to all of this store's generations first. True says that the checkpoint may
        have changed.

        No generation may pass a tombstone while another holds the aggregate, whose id may be reused.
        """
        tombstones = [commit.position for commit in commits if commit.is_tombstone]
        return await self._eraser.remove_from(self._store, max([head.erased, *tombstones]))

    async def _advance_build(self, before: Checkpoint, cursor: BuildCursor) -> Checkpoint | None:
        """Apply a build's next batch. When none is left, make the indexes and clear the cursor."""
        redacted = RedactedHistories()
        if commits := await self._read_for_build(cursor, before.position):
            last = commits[-1]
            cursor = BuildCursor(cursor.done + len(commits), last.position, *last.key, last.version)
        elif tombstones := await self._tombstones_before_build(before, cursor.redactions_done):
            redacted = await RedactedHistories.read(self._log, tombstones, before.position)
            cursor = cursor._replace(redactions_done=redacted.within(tombstones)[-1].position)
        else:
            await self.create_indexes()
            return await self._store_batch(before, replace(before, cursor=None))
        return await self._apply(before, replace(before, cursor=dumps(cursor)), commits, redacted)

    async def _tombstones_before_build(self, checkpoint: Checkpoint, after: int) -> list[StoredCommit]:
        """The next of the tombstones that a copy was given before its build began.

        Its store may have refused a redacted aggregate's rows for those, as the rows had earlier positions.
        """
        last = 0 if self.view.generation.beside_log else min(checkpoint.erased, checkpoint.position)
        tombstones = await self._log.tombstones(after, BATCH_SIZE) if after < last else ()
        return [it for it in tombstones if it.position <= last]

    async def _read_for_build(self, cursor: BuildCursor, up_to: int) -> list[StoredCommit]:
        if not self._projector.by_aggregate:
            commits = await read_batch(self._log, cursor.position, self._batch_size.commits)
            return [commit for commit in commits if commit.position <= up_to]

        async def read(last: StoredCommit | None, size: int) -> Sequence[StoredCommit]:
            after = last or cursor
            return await self._log.histories((after.tenant, after.id, after.version), up_to, size)

        return await read_in_pages(read, self._batch_size.commits)

    async def _apply(
        self,
        before: Checkpoint,
        after: Checkpoint,
        batch: Sequence[StoredCommit],
        redacted: RedactedHistories,
    ) -> Checkpoint | None:
        """Project a batch, and store its rows with the checkpoint `after`. Returns as `advance` does."""
        commits = redacted.with_batch(batch)
        if (set_aside := await self.set_aside.entries_at((it.key for it in commits), before)) is None:
            return None
        try:
            changes = await self._projector.project(commits, before.epoch, set_aside)
        except AggregateErased:
            # A retry will not meet that aggregate's commits. But with no new tombstone, the log is damaged.
            last, self._last_erased = self._last_erased, (await self._log.head()).erased
            if last == self._last_erased:
                raise
            return None
        redacted.move_to_tombstones(changes, is_copy=not self.view.generation.beside_log)
        event_bytes = sum([len(it.events) for it in commits])
        return await self._store_commits(before, after, changes, len(batch), event_bytes)


def _moved_to(checkpoint: Checkpoint, commit: StoredCommit) -> Checkpoint:
    return replace(checkpoint, position=commit.position, digest=commit_digest(commit))
