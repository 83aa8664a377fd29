"""An aggregate type's two projections: its snapshots, and its event records."""

from collections.abc import Sequence
from typing import Any, Protocol

from wowquery.errors import StorageFailed, StorageUnavailable, WowError
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import StoredCommit
from wowquery.projections.aggregate import encode
from wowquery.projections.backlog import BadCommit
from wowquery.projections.cache import AggregateCache
from wowquery.projections.replay import ALL_VERSIONS, Replay
from wowquery.stores.roles import Log, View
from wowquery.stores.values import Changes, Row


class Projector(Protocol):
    """Says what commits do to a generation."""

    by_aggregate: bool
    """Whether a build should take the commits aggregate by aggregate, and not by position."""

    async def project(self, commits: Sequence[StoredCommit], epoch: int) -> Changes:
        """None is a tombstone, and `epoch` is the one from before they were read. Raises `BadCommit`."""


def projector_for(model: AggregateType[Any], log: Log, view: View, cache: AggregateCache) -> Projector:
    if view.generation.schema.kind == "events":
        return EventProjector(model, view)
    return SnapshotProjector(model, log, view, cache)


class SnapshotProjector:
    by_aggregate = True

    def __init__(self, model: AggregateType[Any], log: Log, view: View, cache: AggregateCache) -> None:
        self._model = model
        self._log = log
        self._view = view
        self._cache = cache

    async def project(self, commits: Sequence[StoredCommit], epoch: int) -> Changes:
        model, events = self._model, self._model.event_codec.events
        replay = Replay(
            model,
            lambda key: self._log.history(key, 0, ALL_VERSIONS),
            self._cache,
            epoch,
            keeps_history=self._view.generation.beside_log,
        )
        firsts = {commit.key: commit.version for commit in reversed(commits)}
        if begun := [key for key, version in firsts.items() if version > 1]:
            replay.start_from(await self._view.load(begun))
        try:
            for commit in commits:
                # A store with no transactions can be left with snapshots that are ahead of its checkpoint.
                if commit.version > replay.version(commit.key):
                    await replay.apply(commit, events(commit.events))
            for aggregate in map(replay.aggregates.__getitem__, replay.changed):
                commit = aggregate.commit or commit
                encode(model, aggregate)
        except (StorageUnavailable, StorageFailed):
            raise
        except WowError as error:
            raise BadCommit.of(model.name, commit, error) from error
        changes = replay.changes()
        replay.cache_accumulators(0)
        return changes


class EventProjector:
    by_aggregate = False

    def __init__(self, model: AggregateType[Any], view: View) -> None:
        self._model = model
        self._shares_bodies = view.shares_bodies

    async def project(self, commits: Sequence[StoredCommit], epoch: int) -> Changes:
        record, decode, rows = self._model.events.record, self._model.event_codec.decode, []
        try:
            for commit in commits:
                rows.append(Row(*record(commit, decode(commit.events), self._shares_bodies), commit.position))
        except WowError as error:
            raise BadCommit.of(self._model.name, commit, error) from error
        return Changes(rows)
