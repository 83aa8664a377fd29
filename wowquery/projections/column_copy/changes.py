"""Finds the snapshots that have changed since a column copy last looked, as they were at one checkpoint.

The logs say which rows were written, and the generation beside them has those rows. It may move on between
the two reads, so its checkpoint is read before and after.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

from msgspec.structs import replace

from wowquery.errors import WowError
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.projections.log_reading import (
    BATCH_SIZE,
    FollowerStopped,
    commit_digest,
    read_after_checkpoint,
    tombstone_pages,
)
from wowquery.projections.merged_log import (
    MergedLog,
    has_taken,
    lacks_erasures,
    log_checkpoints,
    moved_past,
    positions_of,
)
from wowquery.projections.multi_stream.applier import FoldingApplier
from wowquery.projections.multi_stream.failures import Failures
from wowquery.projections.multi_stream.sources import ProjectionSource, SourceReplay, replay_to_version
from wowquery.projections.replay import AggregateErased, fold_commit, snapshot_row
from wowquery.stores.roles import Log, Logs, View
from wowquery.stores.values import Checkpoint, Head

ChangedRecords: TypeAlias = dict[AggregateKey, bytes | None]
"""Snapshot records by their keys, with `None` for one that is gone."""

_MOST_TOMBSTONES = 50_000
"""After more erasures than this at once, the copy is filled again."""
_MOST_REPLAYED = 250


class Outdated(Exception):
    """The snapshots have changed in a way that no log tells, so the copy has to be filled again."""


class RowChanges(NamedTuple):
    """The next changed records."""

    records: ChangedRecords
    is_level: bool
    """Whether these and all before them give just the state at a checkpoint that was read for this call.

    If not, some are missing or ahead, and later calls give those again.
    """


def why_not_copied(checkpoint: Checkpoint) -> str | None:
    """Why no copy can be made of a generation at this checkpoint, if none can."""
    if checkpoint.cursor is not None or checkpoint.error is not None:
        return "the snapshots are being built, or their follower has stopped"
    if checkpoint.unkeyed:
        return "some stored values do not fit their types"
    return None


class ChangeReader(ABC):
    """Reads the changes to one generation of snapshots, which is in the store of its logs."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.checkpoint = Checkpoint()
        """Up to where the changes have been read."""

    @abstractmethod
    async def begin(self) -> bool:
        """Go to the generation's checkpoint, before a fill. False says to try again later."""

    async def read(self) -> RowChanges:
        """The changes after `checkpoint`, which it moves past them. Raises `Outdated`."""
        now = await self.view.checkpoint()
        if now == self.checkpoint:
            return RowChanges({}, True)
        if why_not_copied(now):
            raise Outdated
        try:
            return await self._read_up_to(now)
        except FollowerStopped:
            raise Outdated from None

    @abstractmethod
    async def _read_up_to(self, now: Checkpoint) -> RowChanges:
        """As `read`, given the generation's checkpoint."""

    async def _load(self, keys: Collection[AggregateKey]) -> ChangedRecords:
        records: ChangedRecords = dict.fromkeys(keys)
        wanted = list(records)
        for start in range(0, len(wanted), BATCH_SIZE):
            records |= await self.view.load(wanted[start : start + BATCH_SIZE])
        return records


class AggregateChanges(ChangeReader):
    """The changes to an aggregate type's snapshots.

    A snapshot that a later write has moved on is replayed to the version that it had at the checkpoint. So
    the copy gets level however fast its aggregates are written.
    """

    def __init__(self, model: AggregateType[Any], log: Log, view: View) -> None:
        super().__init__(view)
        self._source = ProjectionSource(model, log, view)
        self._erased = 0
        """The position of the last tombstone that has been read."""

    async def begin(self) -> bool:
        self.checkpoint = await self.view.checkpoint()
        self._erased = (await self._source.log.head()).erased
        is_steady = (await self.view.checkpoint()).epoch == self.checkpoint.epoch
        return is_steady and not why_not_copied(self.checkpoint)

    async def _read_up_to(self, now: Checkpoint) -> RowChanges:
        before = self.checkpoint
        tombstones = await self._new_tombstones() if now.epoch != before.epoch else []
        commits, after = await self._commits_up_to(now)
        last_commits = {commit.key: commit for commit in (*tombstones, *commits)}
        records = await self._load(last_commits)
        if (later := await self.view.checkpoint()).epoch != now.epoch:
            return RowChanges({}, False)
        # Each write with tombstones raises the epoch by one. Any more is a rebuild, or a restore.
        if now.epoch - before.epoch != len({each.sequence for each in tombstones}):
            raise Outdated
        is_level = after == now
        if is_level and later != now:
            has_tombstones = bool(tombstones) or any(each.is_tombstone for each in commits)
            is_level = not has_tombstones and await self._rewind(records, list(last_commits.values()))
        self.checkpoint, self._erased = after, tombstones[-1].position if tombstones else self._erased
        return RowChanges(records, is_level)

    async def _new_tombstones(self) -> list[StoredCommit]:
        found: list[StoredCommit] = []
        async for page in tombstone_pages(self._source.log, self._erased):
            found += page
            if len(found) > _MOST_TOMBSTONES:
                raise Outdated
        return found

    async def _commits_up_to(self, now: Checkpoint) -> tuple[list[StoredCommit], Checkpoint]:
        """The next batch of the commits up to a checkpoint, and the checkpoint after that batch."""
        model, log, _ = self._source
        size = min(now.position - self.checkpoint.position, BATCH_SIZE)
        commits = await read_after_checkpoint(model.name, log, self.checkpoint, Head(now.position), size)
        if commits and commits[-1].position < now.position:
            return commits, replace(now, position=commits[-1].position, digest=commit_digest(commits[-1]))
        return [each for each in commits if each.position <= now.position], now

    async def _rewind(self, records: ChangedRecords, commits: Sequence[StoredCommit]) -> bool:
        """Take each record that is past its commit back to that. Returns whether it could."""
        model = self._source.model
        ahead = [
            each
            for each in commits
            if (record := records[each.key]) and model.snapshots.stored(record).version > each.version
        ]
        if len(ahead) > _MOST_REPLAYED:
            return False
        try:
            for commit in ahead:
                version = commit.version - 1
                before = await replay_to_version(self._source, commit.key, version, None) if version else None
                after = fold_commit(model, before, commit, model.event_codec.events(commit.events))
                records[commit.key] = snapshot_row(model, after).record
        except WowError:
            return False
        return True


class ProjectionChanges(ChangeReader):
    """The changes to a projection's rows. An erasure folds rows again that no log names, so it is `Outdated`.

    A row cannot be replayed cheaply. So the copy is level only if no row was written while it was loaded.
    """

    def __init__(self, applier: FoldingApplier, store: Logs) -> None:
        super().__init__(applier.view)
        self._applier = applier
        self._store = store
        self._forget()

    async def begin(self) -> bool:
        self._forget()
        self.checkpoint = await self.view.checkpoint()
        return not (
            why_not_copied(self.checkpoint) or lacks_erasures(self.checkpoint, await self._log.heads())
        )

    def _forget(self) -> None:
        model, sources = self._applier.model, self._applier.sources
        self._log = MergedLog(model.name, self._store, self._applier.log.logs)
        self._replay = SourceReplay(model, sources, may_spill=False)

    async def _read_up_to(self, now: Checkpoint) -> RowChanges:
        keys, after = await self._rows_fed(self.checkpoint, now)
        records, is_level = await self._load(keys), after == now
        if is_level and keys and (later := await self.view.checkpoint()) != now:
            meanwhile, reached = await self._rows_fed(now, later)
            is_level = reached == later and keys.isdisjoint(meanwhile)
        self.checkpoint = after
        return RowChanges(records, is_level)

    async def _rows_fed(self, before: Checkpoint, up_to: Checkpoint) -> tuple[set[AggregateKey], Checkpoint]:
        """The rows that the next batch of commits between two checkpoints feeds, and the checkpoint then."""
        ends = positions_of(up_to)
        if up_to.epoch != before.epoch or not has_taken(ends, positions_of(before)):
            raise Outdated
        size = min(max(up_to.position - before.position, 1), BATCH_SIZE)
        batch = await self._log.read(before, size)
        commits = [(log, each) for log, each in batch.commits if each.position <= ends.get(log, 0)]
        keys = set[AggregateKey]()
        try:
            async for keyed in self._replay.keyed(
                [it for it in commits if not it[1].is_tombstone], Failures()
            ):
                keys.update((each.commit.tenant, id) for each in keyed for id in each.events)
        except AggregateErased:
            raise Outdated from None
        # An erasure takes commits out of the log which have fed rows.
        if lacks_erasures(before, await self._log.heads()):
            raise Outdated
        after = moved_past(before, commits)
        if not has_taken(positions_of(after), ends):
            return keys, after
        if log_checkpoints(after) != log_checkpoints(up_to):
            raise Outdated
        return keys, up_to
