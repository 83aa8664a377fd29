"""Works out the rows that a batch of commits gives: snapshots, or event records. `BatchApplier` stores them.

A commit that this code cannot apply does not stop the batch. Its aggregate is set aside, and the aggregate's
later commits are skipped too.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wowquery.errors import DecodeFailed, InvalidCommit, StorageFailed, StorageUnavailable, WowError
from wowquery.model.aggregate import AggregateType
from wowquery.model.codec.values import Encoded
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.model.results import Operator
from wowquery.projections.log_reading import ALL_VERSIONS
from wowquery.projections.replay import AggregateCache, Replay
from wowquery.projections.set_aside import SetAsideEntry, SetAsideLogger, reason_of
from wowquery.stores.roles import Log, View
from wowquery.stores.values import Changes, SetAsideRecord, StoredRow

_SetAsideEntries: TypeAlias = Mapping[AggregateKey, SetAsideEntry]


class CommitProjector(Protocol):
    """Turns commits into changes to one generation."""

    by_aggregate: bool
    """Whether a build should take the commits aggregate by aggregate, and not by position."""

    async def project(
        self, commits: Sequence[StoredCommit], epoch: int, set_aside: _SetAsideEntries
    ) -> Changes:
        """The changes that these commits make, with the aggregates that they set aside.

        There is no tombstone among them. `epoch` and `set_aside` are from before they were read.
        """


def projector_for(
    model: AggregateType[Any], log: Log, view: View, cache: AggregateCache, set_aside_logger: SetAsideLogger
) -> CommitProjector:
    """The projector for the kind of record that a view holds."""
    if view.generation.schema.kind == "events":
        return EventProjector(model, view, set_aside_logger)
    return SnapshotProjector(model, log, view, cache, set_aside_logger)


class SnapshotProjector:
    """Folds commits into one snapshot row for each aggregate."""

    by_aggregate = True

    def __init__(
        self,
        model: AggregateType[Any],
        log: Log,
        view: View,
        cache: AggregateCache,
        set_aside_logger: SetAsideLogger,
    ) -> None:
        self._model = model
        self._log = log
        self._view = view
        self._cache = cache
        self._set_aside_logger = set_aside_logger

    async def project(
        self, commits: Sequence[StoredCommit], epoch: int, set_aside: _SetAsideEntries
    ) -> Changes:
        replay = Replay(
            self._model,
            lambda key: self._log.history(key, 0, ALL_VERSIONS),
            self._cache,
            epoch,
            keeps_history=self._view.generation.beside_log,
        )
        first_versions = {commit.key: commit.version for commit in reversed(commits)}
        existing = [key for key, version in first_versions.items() if version > 1]
        records = await self._view.load(existing) if existing else {}
        replay.start_from(records)
        skipped = _SkippedCommits(set_aside, self._set_aside_logger)
        commits = skipped.filter(commits)
        if failed := await self._fold(replay, commits):
            # A failure may have spoilt the state before it, which was not encoded.
            for key in failed:
                replay.forget(key)
            replay.start_from({key: records[key] for key in failed if key in records})
            await self._fold_one_by_one(replay, [it for it in commits if it.key in failed], skipped)
        for entry in skipped.entries.values():
            if entry.failed_version > 1 and entry.key not in replay.aggregates:
                await self._fold_last_good(replay, entry)
        changes = replay.changes()
        replay.cache_accumulators(0)
        if skipped.entries:
            changes.rows = self._with_scopes(changes.rows, records, skipped.entries)
            changes.set_aside = skipped.records()
        return changes

    async def _fold(self, replay: Replay, commits: Sequence[StoredCommit]) -> set[AggregateKey]:
        """Fold commits and encode only each aggregate's last state. Returns the aggregates that failed."""
        events, failed = self._model.event_codec.events, set[AggregateKey]()
        for commit in commits:
            # A store with no transactions can be left with snapshots that are ahead of its checkpoint.
            if commit.version > replay.version(key := commit.key) and key not in failed:
                try:
                    await replay.apply(commit, events(commit.events))
                except (StorageUnavailable, StorageFailed):
                    raise
                except WowError:
                    failed.add(key)
        return failed | replay.encode_changed(excluding=failed)

    async def _fold_one_by_one(
        self, replay: Replay, commits: Sequence[StoredCommit], skipped: "_SkippedCommits"
    ) -> None:
        """Fold again, encoding every state, to find the commit that fails and keep the state before it."""
        for commit in commits:
            if commit.version > replay.version(commit.key) and not skipped.skips(commit):
                try:
                    await replay.apply_or_roll_back(commit)
                except (StorageUnavailable, StorageFailed):
                    raise
                except WowError as error:
                    skipped.fail(commit, error)

    async def _fold_last_good(self, replay: Replay, entry: SetAsideEntry) -> None:
        """Replay a set-aside aggregate up to its last good version.

        This is for a copy that has its row but cannot give the record back, as the row may need another
        owner.
        """
        for commit in await self._log.history(entry.key, entry.failed_version - 2, 1):
            with suppress(DecodeFailed, InvalidCommit):
                await replay.apply_or_roll_back(commit)

    def _with_scopes(
        self, rows: Sequence[StoredRow], records: Mapping[AggregateKey, bytes], entries: _SetAsideEntries
    ) -> list[StoredRow]:
        """The rows, with each set-aside aggregate's owner and space brought up to its last commit."""
        by_key = {(row.keys["tenantId"], row.keys["aggregateId"]): row for row in rows}
        for key, entry in entries.items():
            record = by_key[key].record if key in by_key else records.get(key)
            if record is not None and (row := _with_scope_of(self._model, record, entry)):
                by_key[key] = row
        return list(by_key.values())


class EventProjector:
    """Turns each commit into one event record."""

    by_aggregate = False

    def __init__(self, model: AggregateType[Any], view: View, set_aside_logger: SetAsideLogger) -> None:
        self._model = model
        self._shares_bodies = view.shares_bodies
        self._set_aside_logger = set_aside_logger

    async def project(
        self, commits: Sequence[StoredCommit], epoch: int, set_aside: _SetAsideEntries
    ) -> Changes:
        record, decode, rows = self._model.events.record, self._model.event_codec.decode, []
        skipped = _SkippedCommits(set_aside, self._set_aside_logger)
        for commit in skipped.filter(commits):
            if skipped.entries and skipped.skips(commit):
                continue
            try:
                rows.append(
                    StoredRow(*record(commit, decode(commit.events), self._shares_bodies), commit.position)
                )
            except WowError as error:
                skipped.fail(commit, error)
        return Changes(rows, set_aside=skipped.records())


class _SkippedCommits:
    """Tracks the commits that one batch skips, and makes the set-aside entries of their aggregates."""

    def __init__(
        self, earlier: Mapping[AggregateKey, SetAsideEntry], set_aside_logger: SetAsideLogger
    ) -> None:
        self.entries: dict[AggregateKey, SetAsideEntry] = {}
        self._earlier = earlier
        self._set_aside_logger = set_aside_logger

    def filter(self, commits: Sequence[StoredCommit]) -> Sequence[StoredCommit]:
        """Skip the commits of aggregates that were set aside before this batch, and return the others."""
        return [commit for commit in commits if not self.skips(commit)] if self._earlier else commits

    def skips(self, commit: StoredCommit) -> bool:
        """Whether a commit is skipped, as its aggregate is set aside. If so, the entry moves on to it."""
        entry = self.entries.get(commit.key) or self._earlier.get(commit.key)
        # A store with no transactions can be left with an entry that is ahead of its checkpoint.
        if entry is None or commit.version < entry.failed_version:
            return False
        self._put(commit, entry.failed_version, entry.reason)
        return True

    def fail(self, commit: StoredCommit, error: WowError) -> None:
        """Set an aggregate aside at a commit that could not be applied."""
        self._set_aside_logger.log(self._put(commit, commit.version, reason_of(error)), error)

    def records(self) -> list[SetAsideRecord]:
        return [entry.to_record() for entry in self.entries.values()]

    def _put(self, commit: StoredCommit, failed_version: int, reason: str) -> SetAsideEntry:
        entry, later = SetAsideEntry.at_commit(commit, failed_version, reason), self.entries.get(commit.key)
        if later is not None and later.position > commit.position:
            entry = replace(later, failed_version=failed_version, reason=reason)
        self.entries[commit.key] = entry
        return entry


class _LastCommitFields(Struct, rename="camel"):
    """The fields of a snapshot record that come from its last commit."""

    last_event_time: int
    operator: Operator | None


_decode_last = msgspec.json.Decoder(_LastCommitFields).decode


def _with_scope_of(model: AggregateType[Any], record: bytes, entry: SetAsideEntry) -> StoredRow | None:
    """A snapshot's row with a set-aside entry's owner and space, or `None` if it has them already.

    The state stays behind, but a former owner must no longer see it.
    """
    stored, codec = model.snapshots.stored(record), model.state_codec
    if (stored.owner, stored.space) == (entry.owner, entry.space):
        return None
    last, zones, keys = _decode_last(record), stored.zones.get("state"), None
    # A state that this code cannot read back compares as null.
    with suppress(WowError):
        keys = codec.encode(codec.decode(stored.state, zones), lenient=True).keys
    time, operator = last.last_event_time, last.operator.id if last.operator else None
    commit = StoredCommit(0, *entry.key, stored.version, time, entry.owner, entry.space, operator, None, b"")
    state = Encoded(stored.state, keys, 0, codec.decode, zones)
    return StoredRow(
        *model.snapshots.record(commit, stored.first_time, stored.deleted, state), entry.position
    )
