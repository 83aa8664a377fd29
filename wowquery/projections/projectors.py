"""What a batch does with the commits that it cannot apply, and with the later ones of their aggregates.

An aggregate type's two projections: its snapshots, and its event records.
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
from wowquery.projections.polling import log_stop
from wowquery.projections.replay import AggregateCache, Replay
from wowquery.projections.set_aside import SetAsideEntry
from wowquery.stores.roles import Log, View
from wowquery.stores.values import Changes, SetAsideRecord, StoredRow

_LONGEST_REASON = 500
_MOST_CAUSES = 100


class Causes:
    """Logs each reason for which a model's aggregates are set aside, once."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._logged: set[str] = set()

    def note(self, entry: SetAsideEntry, error: WowError) -> None:
        if entry.reason not in self._logged and len(self._logged) < _MOST_CAUSES:
            self._logged.add(entry.reason)
            log_stop(f"{entry.describe(self._model)}. `wowquery status` lists any others", error)


class UnappliedCommits:
    """The aggregates of which one batch passes over commits."""

    def __init__(self, earlier: Mapping[AggregateKey, SetAsideEntry], causes: Causes) -> None:
        self.entries: dict[AggregateKey, SetAsideEntry] = {}
        self._earlier = earlier
        self._causes = causes

    def without(self, commits: Sequence[StoredCommit]) -> Sequence[StoredCommit]:
        """It takes the commits of aggregates that were set aside before the batch, and gives the others."""
        return [commit for commit in commits if not self.takes(commit)] if self._earlier else commits

    def takes(self, commit: StoredCommit) -> bool:
        """Whether the commit is passed over."""
        entry = self.entries.get(commit.key) or self._earlier.get(commit.key)
        # A store with no transactions can be left with an entry that is ahead of its checkpoint.
        if entry is None or commit.version < entry.failed_version:
            return False
        self._put(commit, entry.failed_version, entry.reason)
        return True

    def fail(self, commit: StoredCommit, error: WowError) -> None:
        reason = str(error).encode(errors="backslashreplace").decode()[:_LONGEST_REASON]
        self._causes.note(self._put(commit, commit.version, reason), error)

    def stored(self) -> list[SetAsideRecord]:
        return [entry.stored() for entry in self.entries.values()]

    def _put(self, commit: StoredCommit, failed_version: int, reason: str) -> SetAsideEntry:
        entry, later = SetAsideEntry.after(commit, failed_version, reason), self.entries.get(commit.key)
        if later is not None and later.position > commit.position:
            entry = replace(later, failed_version=failed_version, reason=reason)
        self.entries[commit.key] = entry
        return entry


class _LastCommit(Struct, rename="camel"):
    """What a snapshot record says of it."""

    last_event_time: int
    operator: Operator | None


_decode_last = msgspec.json.Decoder(_LastCommit).decode


def rescoped(model: AggregateType[Any], record: bytes, entry: SetAsideEntry) -> StoredRow | None:
    """A snapshot's row with the entry's owner and space, unless it has them."""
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


Entries: TypeAlias = Mapping[AggregateKey, SetAsideEntry]


class CommitProjector(Protocol):
    """Says what commits do to a generation."""

    by_aggregate: bool
    """Whether a build should take the commits aggregate by aggregate, and not by position."""

    async def project(self, commits: Sequence[StoredCommit], epoch: int, set_aside: Entries) -> Changes:
        """None is a tombstone. `epoch` and `set_aside` are from before they were read.

        A commit that it cannot apply sets its aggregate aside.
        """


def projector_for(
    model: AggregateType[Any], log: Log, view: View, cache: AggregateCache, causes: Causes
) -> CommitProjector:
    if view.generation.schema.kind == "events":
        return EventProjector(model, view, causes)
    return SnapshotProjector(model, log, view, cache, causes)


class SnapshotProjector:
    by_aggregate = True

    def __init__(
        self, model: AggregateType[Any], log: Log, view: View, cache: AggregateCache, causes: Causes
    ) -> None:
        self._model = model
        self._log = log
        self._view = view
        self._cache = cache
        self._causes = causes

    async def project(self, commits: Sequence[StoredCommit], epoch: int, set_aside: Entries) -> Changes:
        replay = Replay(
            self._model,
            lambda key: self._log.history(key, 0, ALL_VERSIONS),
            self._cache,
            epoch,
            keeps_history=self._view.generation.beside_log,
        )
        firsts = {commit.key: commit.version for commit in reversed(commits)}
        begun = [key for key, version in firsts.items() if version > 1]
        records = await self._view.load(begun) if begun else {}
        replay.start_from(records)
        passed = UnappliedCommits(set_aside, self._causes)
        commits = passed.without(commits)
        if failed := await self._fold(replay, commits):
            # A failure may have spoilt the state before it, which was not encoded.
            for key in failed:
                replay.forget(key)
            replay.start_from({key: records[key] for key in failed if key in records})
            await self._fold_carefully(replay, [it for it in commits if it.key in failed], passed)
        for entry in passed.entries.values():
            if entry.failed_version > 1 and entry.key not in replay.aggregates:
                await self._fold_last_good(replay, entry)
        changes = replay.changes()
        replay.cache_accumulators(0)
        if passed.entries:
            changes.rows = self._with_scopes(changes.rows, records, passed.entries)
            changes.set_aside = passed.stored()
        return changes

    async def _fold(self, replay: Replay, commits: Sequence[StoredCommit]) -> set[AggregateKey]:
        """Gives the aggregates that failed."""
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
        return failed | replay.unencodable(but=failed)

    async def _fold_carefully(
        self, replay: Replay, commits: Sequence[StoredCommit], passed: UnappliedCommits
    ) -> None:
        for commit in commits:
            if commit.version > replay.version(commit.key) and not passed.takes(commit):
                try:
                    await replay.apply_or_keep(commit)
                except (StorageUnavailable, StorageFailed):
                    raise
                except WowError as error:
                    passed.fail(commit, error)

    async def _fold_last_good(self, replay: Replay, entry: SetAsideEntry) -> None:
        """For a copy that has a row but cannot give its record back, as the row may need another owner."""
        for commit in await self._log.history(entry.key, entry.failed_version - 2, 1):
            with suppress(DecodeFailed, InvalidCommit):
                await replay.apply_or_keep(commit)

    def _with_scopes(
        self, rows: Sequence[StoredRow], records: Mapping[AggregateKey, bytes], entries: Entries
    ) -> list[StoredRow]:
        """The rows, and those of set-aside aggregates with the owner and space that the log has."""
        by_key = {(row.keys["tenantId"], row.keys["aggregateId"]): row for row in rows}
        for key, entry in entries.items():
            record = by_key[key].record if key in by_key else records.get(key)
            if record is not None and (row := rescoped(self._model, record, entry)):
                by_key[key] = row
        return list(by_key.values())


class EventProjector:
    by_aggregate = False

    def __init__(self, model: AggregateType[Any], view: View, causes: Causes) -> None:
        self._model = model
        self._shares_bodies = view.shares_bodies
        self._causes = causes

    async def project(self, commits: Sequence[StoredCommit], epoch: int, set_aside: Entries) -> Changes:
        record, decode, rows = self._model.events.record, self._model.event_codec.decode, []
        passed = UnappliedCommits(set_aside, self._causes)
        for commit in passed.without(commits):
            if passed.entries and passed.takes(commit):
                continue
            try:
                rows.append(
                    StoredRow(*record(commit, decode(commit.events), self._shares_bodies), commit.position)
                )
            except WowError as error:
                passed.fail(commit, error)
        return Changes(rows, set_aside=passed.stored())
