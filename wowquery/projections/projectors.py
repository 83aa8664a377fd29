"""An aggregate type's two projections: its snapshots, and its event records."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeAlias

from wowquery.errors import DecodeFailed, InvalidCommit, StorageFailed, StorageUnavailable, WowError
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.projections.cache import AggregateCache
from wowquery.projections.passing import Causes, UnappliedCommits, rescoped
from wowquery.projections.replay import ALL_VERSIONS, Replay
from wowquery.projections.set_aside import SetAside
from wowquery.stores.roles import Log, View
from wowquery.stores.values import Changes, StoredRow

Entries: TypeAlias = Mapping[AggregateKey, SetAside]


class Projector(Protocol):
    """Says what commits do to a generation."""

    by_aggregate: bool
    """Whether a build should take the commits aggregate by aggregate, and not by position."""

    async def project(self, commits: Sequence[StoredCommit], epoch: int, set_aside: Entries) -> Changes:
        """None is a tombstone. `epoch` and `set_aside` are from before they were read.

        A commit that it cannot apply sets its aggregate aside.
        """


def projector_for(
    model: AggregateType[Any], log: Log, view: View, cache: AggregateCache, causes: Causes
) -> Projector:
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

    async def _fold_last_good(self, replay: Replay, entry: SetAside) -> None:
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
