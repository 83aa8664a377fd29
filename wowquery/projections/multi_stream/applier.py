"""Applies the next batch of a projection's sources, or their new erasures, to one of its generations.

A generation takes no further commit while a source has a tombstone that it has not applied, since an id may
be reused. How far it has applied each log's tombstones is in that log's `LogCheckpoint.erased`.
"""

import asyncio
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

from msgspec.structs import replace

from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.model.projection import Projection
from wowquery.projections.applier import RebuildableApplier
from wowquery.projections.follower import LEASE_RETRY_PAUSE
from wowquery.projections.log_reading import tombstone_pages
from wowquery.projections.merged_log import (
    LogCheckpoint,
    MergedLog,
    NamedCommit,
    lacks_erasures,
    log_checkpoints,
    moved_past,
    positions_of,
    with_log_checkpoints,
)
from wowquery.projections.multi_stream.erasure import showing_work
from wowquery.projections.multi_stream.failures import Failures, entry_key, set_aside_record, source_of
from wowquery.projections.multi_stream.feeds import Feed, FeedIndex, SourceKey, key_of_row
from wowquery.projections.multi_stream.refold import Refold
from wowquery.projections.multi_stream.rows import RowFold
from wowquery.projections.multi_stream.sources import ProjectionSource, SourceReplay
from wowquery.projections.pending_erasures import VanishingTenants
from wowquery.projections.replay import AggregateErased
from wowquery.projections.set_aside import NONE_SET_ASIDE, SetAsideEntry, SetAsideLogger
from wowquery.stores.roles import View
from wowquery.stores.store import Store
from wowquery.stores.values import Changes, Checkpoint, Head, SetAsideRecord

_MOST_TOMBSTONES = 5000
"""The most tombstones of one log whose rows are folded again in one batch."""


class ProjectionApplier(RebuildableApplier):
    """What the appliers of a projection's generations share, in the logs' store and in others."""

    def __init__(
        self,
        model: Projection[Any],
        log_store: Store,
        sources: Mapping[str, ProjectionSource],
        store: Store,
        view: View,
    ) -> None:
        super().__init__(view)
        self.model = model
        self.sources = sources
        self.log = MergedLog(model.name, log_store.logs, {name: each.log for name, each in sources.items()})
        self._store = store
        self._start_epoch(None)

    async def head(self) -> Head:
        return await self.log.head()

    async def verify(self, checkpoint: Checkpoint, head: Head) -> None:
        await self.log.verify(checkpoint)

    def note_checkpoint(self, checkpoint: Checkpoint) -> None:
        if checkpoint.epoch != self._epoch:
            self._start_epoch(checkpoint.epoch)
        super().note_checkpoint(checkpoint)

    async def can_apply(self, entry: SetAsideEntry) -> bool:
        checkpoint = await self.view.checkpoint()
        if not await self.set_aside.entries_at([entry.key], checkpoint):
            return False
        # An erasure may have taken the cause away, and applying that needs no rebuild.
        return await self._has_passed(entry, checkpoint) and not lacks_erasures(
            checkpoint, await self.log.heads()
        )

    def note_restore(self) -> None:
        """Take note that the generation has gone back to an earlier checkpoint, perhaps of the same epoch."""
        self._start_epoch(self._epoch)

    async def create_indexes(self) -> None:
        if not self.has_indexes:
            async with showing_work(self._store, self.view.generation):
                await super().create_indexes()

    async def advance(self, before: Checkpoint, head: Head) -> Checkpoint | None:
        async with showing_work(self._store, self.view.generation):
            return await self._apply_next(before)

    async def _apply_next(self, before: Checkpoint) -> Checkpoint | None:
        """Apply the erasures that a checkpoint lacks, or if there are none, the next commits."""
        commits, heads = await self.log.read(before, self._batch_size.commits)
        if await self.set_aside.entries_at((), before) is None or before.epoch != self._epoch:
            return None
        set_aside = self.set_aside.entries if before.set_aside else NONE_SET_ASIDE
        try:
            if lacks_erasures(before, heads):
                if not await self._has_lease():
                    return None
                return await self._apply_erasures(before, heads, set_aside)
            if not commits and before.error is None:
                return None
            after, commits = moved_past(before, commits), [it for it in commits if not it[1].is_tombstone]
            return await self._apply(before, after, commits, Failures(set_aside))
        except AggregateErased:
            # A retry will not meet that aggregate's commits. But with no new tombstone, the log is damaged.
            if all(now.erased == heads[name].erased for name, now in (await self.log.heads()).items()):
                raise
            return None

    @abstractmethod
    async def _has_passed(self, entry: SetAsideEntry, checkpoint: Checkpoint) -> bool:
        """Whether a build up to a checkpoint would now be without an entry's failure."""

    @abstractmethod
    async def _apply(
        self, before: Checkpoint, after: Checkpoint, commits: list[NamedCommit], failures: Failures
    ) -> Checkpoint | None:
        """Store what some commits change, with the checkpoint `after`. Returns as `advance` does."""

    @abstractmethod
    async def _apply_erasures(
        self, before: Checkpoint, heads: Mapping[str, Head], set_aside: Mapping[AggregateKey, SetAsideEntry]
    ) -> Checkpoint | None:
        """Bring the rows in line with the sources' erasures and redactions. Returns as `advance` does."""

    def _start_epoch(self, epoch: int | None) -> None:
        """Forget what is kept in memory from before an erasure, a rebuild or a restore."""
        self._epoch = epoch
        self._replay = SourceReplay(self.model, self.sources)

    async def _has_lease(self) -> bool:
        """Take the lease, so that processes do not undo each other's work. If another has it, pause."""
        if not (is_held := await self.lease.hold()):
            await asyncio.sleep(LEASE_RETRY_PAUSE)
        return is_held

    async def _store_in_new_epoch(
        self, before: Checkpoint, after: Checkpoint, changes: Changes | None = None
    ) -> Checkpoint | None:
        """As `_store_batch`, and no batch that was read before this is stored after it."""
        return await self._store_batch(before, replace(after, epoch=before.epoch + 1), changes)

    async def _remove_rows(
        self, before: Checkpoint, keys: Collection[AggregateKey], position: int
    ) -> Checkpoint | None:
        """Erase all that is stored under these keys. Returns the checkpoint, or `None` if it has moved."""
        if not keys:
            return before
        if await self.view.checkpoint() != before:
            return None
        tombstones = [StoredCommit(position, *key, 0, 0, None, None, None, None, b"[]") for key in keys]
        await self._store.views.erase(self.view.generation.model, self.view.generation.id, tombstones)
        after = await self.view.checkpoint()
        return after if (after.digest, after.set_aside) == (before.digest, before.set_aside) else None


class FoldingApplier(ProjectionApplier):
    """Folds a projection's rows in the store of its sources' logs.

    That store writes a batch and its checkpoint in one transaction, so each commit is applied once.
    """

    def __init__(
        self,
        model: Projection[Any],
        store: Store,
        sources: Mapping[str, ProjectionSource],
        view: View,
        set_aside_logger: SetAsideLogger,
    ) -> None:
        super().__init__(model, store, sources, store, view)
        self._set_aside_logger = set_aside_logger
        self._vanishing = VanishingTenants(store.logs, self.log.logs)

    def for_staged(self, view: View) -> Self:
        return type(self)(self.model, self._store, self.sources, view, self._set_aside_logger)

    async def _has_passed(self, entry: SetAsideEntry, checkpoint: Checkpoint) -> bool:
        fold = self._refold([] if entry.is_source else [entry.key])
        if entry.is_source:
            await fold.replay([source_of(entry)], checkpoint)
        else:
            await fold.up_to(self.view, checkpoint)
        return entry.key not in fold.failures

    def _start_epoch(self, epoch: int | None) -> None:
        super()._start_epoch(epoch)
        self._feeds = FeedIndex(self.view)

    async def _apply(
        self, before: Checkpoint, after: Checkpoint, commits: list[NamedCommit], failures: Failures
    ) -> Checkpoint | None:
        rows, index, feeds = RowFold(self.model, failures), self._feeds, dict[Feed, None]()
        async for keyed in self._replay.keyed(commits, failures):
            new = [((each.log, each.commit.key), id) for each in keyed for id in each.events]
            feeds |= dict.fromkeys(new)
            if before.position and (keys := {(source[1][0], id) for source, id in new} - rows.rows.keys()):
                rows.start_from(await self.view.load(keys))
            await rows.apply(keyed)
        changes = rows.changes(after.erased_up_to)
        changes.history = index.entries_for(feeds, after.position)
        changes.set_aside = self._set_aside_records(failures, (), after.erased_up_to)
        size = sum([len(commit.events) for _, commit in commits])
        if stored := await self._store_commits(before, after, changes, len(commits), size):
            index.note_stored(feeds)
        return stored

    async def _apply_erasures(
        self, before: Checkpoint, heads: Mapping[str, Head], set_aside: Mapping[AggregateKey, SetAsideEntry]
    ) -> Checkpoint | None:
        """Fold again, as of the checkpoint, the rows that the tombstones' aggregates fed or now feed.

        The rows of a tenant that is being erased are just removed.
        """
        tombstones, after = await self._next_tombstones(before, heads)
        if (fenced := await self._store_in_new_epoch(before, before)) is None:
            return None
        erased = {(log, it.key) for log, it in tombstones}
        redacted = {(log, it.key) for log, it in tombstones if it.is_redaction}
        former = await self._feeds.feeds_of(erased)
        await (keying := self._refold(())).replay(redacted, before)
        keys = {(source[1][0], id) for (source, id), _ in former} | keying.keyed_rows
        vanishing = await self._vanishing.among({tenant for tenant, _ in keys}, positions_of(before))
        fold = self._refold([key for key in keys if key[0] not in vanishing])
        await fold.up_to(self.view, before, [it for it in redacted if it[1][0] not in vanishing])
        gone = keys - fold.rows.keys()
        # A row that is fed but has no state is removed too, but its entries are needed to fold it again.
        unindexed = {key_of_row(key) for key in keys - fold.keyed_rows}
        added = await self._feeds_with_tombstones(fold.feeds, before)
        entries = await self._feeds.entries_replacing(former, added, before.position, unindexed)
        if (current := await self._remove_rows(fenced, gone | unindexed, after.erased)) is None:
            return None
        mended = {*keys, *(entry_key(*each) for each in erased)} - gone - fold.failures.new.keys()
        changes = fold.changes(after.erased)
        changes.history = entries
        changes.set_aside = self._set_aside_records(
            fold.failures, [set_aside[key] for key in mended if key in set_aside], after.erased
        )
        return await self._store_in_new_epoch(current, after, changes)

    async def _feeds_with_tombstones(
        self, feeds: Mapping[SourceKey, Collection[str]], before: Checkpoint
    ) -> list[Feed]:
        """Those of a fold's feeds that the index may lack, as their aggregates may have been redacted.

        That includes redactions which are yet to be applied, since the fold has read their commits too.
        """
        places = log_checkpoints(before) if feeds else {}
        return [
            ((log, it.key), id)
            for log, place in places.items()
            async for page in tombstone_pages(self.sources[log].log, place.erased_up_to)
            for it in page
            for id in feeds.get((log, it.key), ())
        ]

    async def _next_tombstones(
        self, before: Checkpoint, heads: Mapping[str, Head]
    ) -> tuple[list[NamedCommit], Checkpoint]:
        """The next tombstones, and the checkpoint once those are applied."""
        erased, places = list[NamedCommit](), log_checkpoints(before)
        for name, head in heads.items():
            place, last = places.get(name, LogCheckpoint()), head.erased
            if last <= place.erased_up_to:
                continue
            if place.position:
                tombstones = await self.sources[name].log.tombstones(place.erased_up_to, _MOST_TOMBSTONES)
                erased += [(name, each) for each in tombstones]
                last = tombstones[-1].position if tombstones else last
            places[name] = replace(place, erased=last)
        position = sum([each.erased_up_to for each in places.values()])
        return erased, replace(with_log_checkpoints(before, places), erased=position)

    def _refold(self, wanted: Collection[AggregateKey]) -> Refold:
        return Refold(self.model, self._store.logs, self.sources, wanted)

    def _set_aside_records(
        self, failures: Failures, mended: Iterable[SetAsideEntry], position: int
    ) -> list[SetAsideRecord]:
        for entry, error in failures.new.values():
            self._set_aside_logger.log(entry, error)
        entries = [*(entry for entry, _ in failures.new.values()), *(each.cleared() for each in mended)]
        return [set_aside_record(entry, position) for entry in entries]
