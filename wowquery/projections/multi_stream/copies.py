"""Keeps a copy of a projection, a generation in another store than its sources' logs.

Such a store may write rows before their checkpoint, so a fold there could apply a commit twice. A copy
therefore folds no row: it works out which rows a batch feeds, and takes them from the logs' store.
"""

from collections.abc import AsyncIterator, Collection, Mapping
from typing import Self

from msgspec.structs import replace

from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.projections.log_reading import tombstone_pages
from wowquery.projections.merged_log import (
    LogCheckpoint,
    NamedCommit,
    log_checkpoints,
    merged_head,
    positions_of,
    with_log_checkpoints,
)
from wowquery.projections.multi_stream.applier import FoldingApplier, ProjectionApplier
from wowquery.projections.multi_stream.failures import Failures, entry_key, set_aside_record
from wowquery.projections.multi_stream.follower import ProjectionFollower
from wowquery.projections.multi_stream.rows import stored_rows
from wowquery.projections.set_aside import SetAsideEntry
from wowquery.stores.roles import View
from wowquery.stores.store import Store
from wowquery.stores.values import Changes, Checkpoint, Head, StoredRow


class CopyingApplier(ProjectionApplier):
    """Copies rows, and what is set aside, from the generation that `original` follows.

    It works only under the lease, so that an erasure finds every row that has been written.
    """

    def __init__(self, original: ProjectionFollower[FoldingApplier], store: Store, view: View) -> None:
        super().__init__(original.applier.model, original.store, original.applier.sources, store, view)
        self._original = original

    def for_staged(self, view: View) -> Self:
        return type(self)(self._original, self._store, view)

    async def _has_passed(self, entry: SetAsideEntry, checkpoint: Checkpoint) -> bool:
        await self._original.refresh()
        return entry.key not in await self._set_aside_in_original(positions_of(checkpoint))

    async def _apply(
        self, before: Checkpoint, after: Checkpoint, commits: list[NamedCommit], failures: Failures
    ) -> Checkpoint | None:
        if not await self._has_lease():
            return None
        keys = set[AggregateKey]()
        async for keyed in self._replay.keyed(commits, failures):
            keys.update((each.commit.tenant, id) for each in keyed for id in each.events)
        set_aside = await self._set_aside_in_original(positions_of(after))
        changes = self._copied(await self._load(keys), after.erased_up_to)
        keys.update(entry_key(log, commit.key) for log, commit in commits)
        entries = {key: entry for key, (entry, _) in failures.new.items()}
        entries |= {key: set_aside[key] for key in keys if key in set_aside and key not in failures}
        changes.set_aside = [set_aside_record(each, after.erased_up_to) for each in entries.values()]
        size = sum([len(commit.events) for _, commit in commits])
        after = with_log_checkpoints(after, self._places(after))
        return await self._store_commits(before, after, changes, len(commits), size)

    async def _apply_erasures(
        self, before: Checkpoint, heads: Mapping[str, Head], set_aside: Mapping[AggregateKey, SetAsideEntry]
    ) -> Checkpoint | None:
        """Compare the rows in the tombstones' tenants with the original's, which has applied them."""
        places = self._places(before)
        tenants = {
            each.tenant
            for name, place in places.items()
            async for page in tombstone_pages(self.sources[name].log, place.erased_up_to)
            for each in page
        }
        in_original = await self._set_aside_in_original({name: head.position for name, head in heads.items()})
        position, gone = merged_head(heads.values()).position, list[AggregateKey]()
        if (current := await self._store_in_new_epoch(before, before)) is None:
            return None
        async for differing, extra in self._differences(tenants, is_new=not before.position):
            gone += extra
            if differing:
                changes = self._copied(differing, position)
                if (current := await self._store_in_new_epoch(current, current, changes)) is None:
                    return None
        changes, without_rows = await self._set_aside_as_in_original(
            [entry for entry in set_aside.values() if entry.tenant in tenants],
            [entry for entry in in_original.values() if entry.tenant in tenants],
            position,
        )
        if (current := await self._remove_rows(current, {*gone, *without_rows}, position)) is None:
            return None
        after = with_log_checkpoints(
            before, {it: replace(places[it], erased=heads[it].erased) for it in heads}
        )
        return await self._store_in_new_epoch(current, replace(after, erased=position), changes)

    async def _set_aside_as_in_original(
        self, own: list[SetAsideEntry], in_original: list[SetAsideEntry], position: int
    ) -> tuple[Changes, list[AggregateKey]]:
        """The changes that give it the original's entries, and the keys of its own that have no row left."""
        kept = {entry.key for entry in in_original}
        mended = [entry for entry in own if entry.key not in kept]
        records = await self._load([entry.key for entry in mended if not entry.is_source])
        cleared = [entry.cleared() for entry in mended if entry.is_source or entry.key in records]
        changes = self._copied(records, position)
        changes.set_aside = [set_aside_record(entry, position) for entry in (*in_original, *cleared)]
        return changes, [entry.key for entry in mended if not (entry.is_source or entry.key in records)]

    async def _differences(
        self, tenants: Collection[str], *, is_new: bool
    ) -> AsyncIterator[tuple[dict[AggregateKey, bytes], Collection[AggregateKey]]]:
        """Yield, a page at a time, the original's records that it lacks, and the keys that only it has."""
        seen = set[AggregateKey]()
        async for own in stored_rows(self.view, tenants):
            originals = await self._load(own.keys())
            seen.update(own)
            yield {key: it for key, it in originals.items() if it != own[key]}, own.keys() - originals.keys()
        if not is_new:
            # One erasure may take a row away just as it is to be copied, and the next bring it back.
            async for originals in stored_rows(self._original.view, tenants):
                yield {key: it for key, it in originals.items() if key not in seen}, ()

    def _places(self, checkpoint: Checkpoint) -> dict[str, LogCheckpoint]:
        """A checkpoint's place in every log, as the rows may be ahead of it, with commits of any of them."""
        return dict.fromkeys(self.sources, LogCheckpoint()) | log_checkpoints(checkpoint)

    async def _set_aside_in_original(self, positions: Mapping[str, int]) -> dict[AggregateKey, SetAsideEntry]:
        """Wait until the original has reached these positions, and return what it has set aside."""
        await self._original.wait_for_positions(positions)
        await self._original.set_aside.update()
        return dict(self._original.set_aside.entries)

    async def _load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        return await self._original.view.load(keys) if keys else {}

    def _copied(self, records: Mapping[AggregateKey, bytes], position: int) -> Changes:
        """The changes that store these records, whose comparison keys have to be made again."""
        codec, rows, unkeyed = self.model.snapshots, [], 0
        for key, record in records.items():
            it = codec.unmasked(record)
            commit = StoredCommit(
                0, *key, it.version, it.last_event_millis, it.owner_id, it.space_id, None, None, b""
            )
            state = self.model.state_codec.encode(it.state, lenient=True)
            rows.append(
                StoredRow(record, codec.record(commit, it.first_event_millis, it.deleted, state)[1], position)
            )
            unkeyed += state.unkeyed
        return Changes(rows, unkeyed=unkeyed)
