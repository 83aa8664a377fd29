"""Replays a projection's source aggregates, to give each event its `source` and find the rows it feeds."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from wowquery.errors import StorageFailed, StorageUnavailable, WowError
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.model.projection import KeyedEvent, Projection
from wowquery.model.results import Operator, Snapshot
from wowquery.projections.log_reading import BATCH_BYTES, history_pages
from wowquery.projections.merged_log import NamedCommit
from wowquery.projections.multi_stream.failures import Failures
from wowquery.projections.multi_stream.feeds import SourceKey
from wowquery.projections.replay import (
    HISTORY_INTERVAL,
    AggregateErased,
    FoldedAggregate,
    aggregate_from_snapshot,
    encode_state,
    fold_commit,
)
from wowquery.projections.spilling_lru import SpillingLru
from wowquery.stores.roles import Log, View

COMMITS_BETWEEN_YIELDS = 16
"""Commits that are folded before other tasks, such as appends, get their turn."""


class ProjectionSource(NamedTuple):
    """One source of a projection: its model, its log, and the snapshots beside that log, if any."""

    model: AggregateType[Any]
    log: Log
    snapshots: View | None


class KeyedCommit(Struct):
    """A source's commit, with its events by the id of each row that they feed."""

    log: str
    commit: StoredCommit
    events: dict[str, list[KeyedEvent]]


class SourceReplay:
    """Keys the commits of a projection's sources, which it is given in the store's order.

    It keeps recent aggregates in memory, so it serves for one epoch: after an erasure an id may be reused.
    `sources` are by the stored names of their logs. Unless it `may_spill`, it keeps no aggregate on disk.
    """

    def __init__(
        self, model: Projection[Any], sources: Mapping[str, ProjectionSource], *, may_spill: bool = True
    ) -> None:
        self._model = model
        self._sources = sources
        spills = may_spill and any(each.model.source is not None for each in sources.values())
        self._recent = SpillingLru[SourceKey, FoldedAggregate](spills=spills)

    async def keyed(
        self, commits: Sequence[NamedCommit], failures: Failures
    ) -> AsyncIterator[list[KeyedCommit]]:
        """Yield those of the commits that feed a row, in as many lists as keep their snapshots small.

        There is no tombstone among them. An aggregate that fails is added to `failures`.
        """
        latest, found, size = await self._load_latest(commits), [], 0
        for count, (log, commit) in enumerate(commits, 1):
            if failures and failures.skips(log, commit):
                continue
            try:
                aggregate, events = await self._after(log, commit, latest)
                if by_row := self._by_row(self._sources[log].model, aggregate, commit, events):
                    found.append(KeyedCommit(log, commit, by_row))
                    size += len(aggregate.state)
            except (StorageUnavailable, StorageFailed):
                raise
            except WowError as error:
                failures.add_source(log, commit, error)
            if size > BATCH_BYTES:
                yield found
                found, size = [], 0
            if count % COMMITS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
        yield found

    def _by_row(
        self, model: AggregateType[Any], aggregate: FoldedAggregate, commit: StoredCommit, events: list[Any]
    ) -> dict[str, list[KeyedEvent]]:
        if not events:
            return {}
        source = Snapshot(
            commit.tenant,
            commit.id,
            commit.version,
            commit.owner,
            commit.space,
            aggregate.deleted,
            aggregate.first_time,
            commit.time,
            None if commit.operator is None else Operator(commit.operator),
            model.state_codec.decode(aggregate.state, aggregate.zones),
        )
        by_row: dict[str, list[KeyedEvent]] = {}
        for event in events:
            for id in self._model.ids_of(event, source):
                by_row.setdefault(id, []).append((event, source, id))
        return by_row

    async def _load_latest(self, commits: Sequence[NamedCommit]) -> dict[SourceKey, bytes]:
        """The stored snapshots of the aggregates that are not in memory at the version before their commit.

        A projection is seldom far behind, so such a snapshot is mostly the very one that the commit gave.
        """
        wanted: dict[str, list[AggregateKey]] = {}
        for (log, key), version in {(log, it.key): it.version for log, it in reversed(commits)}.items():
            if version > 1 and (
                (known := self._recent.get((log, key))) is None or known.version != version - 1
            ):
                wanted.setdefault(log, []).append(key)
        return {
            (log, key): record
            for log, keys in wanted.items()
            if (snapshots := self._sources[log].snapshots) is not None
            for key, record in (await snapshots.load(keys)).items()
        }

    async def _after(
        self, log: str, commit: StoredCommit, latest: Mapping[SourceKey, bytes]
    ) -> tuple[FoldedAggregate, list[Any]]:
        """The aggregate just after a commit, with its state encoded, and the commit's events."""
        source, name, version = self._sources[log], (log, commit.key), commit.version
        model, before = source.model, self._recent.take(name)
        events = model.event_codec.events(commit.events)
        if version == 1:
            before = None
        elif before is None or before.version != version - 1:
            stored = aggregate_from_snapshot(model, latest[name]) if name in latest else None
            if stored and stored.version == version:
                if model.fold.resumes:
                    self._recent.put(name, stored, len(stored.state), version)
                return stored, events
            before = await replay_to_version(source, commit.key, version - 1, before)
        after = fold_commit(model, before, commit, events)
        encode_state(model, after)
        after.commit = after.encoded = None
        self._recent.put(name, after, len(after.state), version)
        if len(events) > 1 or not model.fold.resumes:
            # The aggregate's own fold may have kept a part of an event, and may change it.
            events = model.event_codec.events(commit.events)
        return after, events


async def replay_to_version(
    source: ProjectionSource, key: AggregateKey, version: int, known: FoldedAggregate | None
) -> FoldedAggregate:
    """An aggregate at a version, replayed from an earlier one that is `known`, or from a history snapshot."""
    model, aggregate = source.model, known if known and known.version < version else None
    is_far = version - (aggregate.version if aggregate else 0) >= HISTORY_INTERVAL
    if is_far and model.fold.resumes and source.snapshots is not None:
        record = await source.snapshots.history_snapshot(key, version)
        aggregate = aggregate if record is None else aggregate_from_snapshot(model, record)
    async for page in history_pages(source.log, key, aggregate.version if aggregate else 0, version):
        for commit in page:
            aggregate = fold_commit(model, aggregate, commit, model.event_codec.events(commit.events))
    if aggregate is None or aggregate.version != version:
        raise AggregateErased(f"an aggregate of {model.name} was erased while it was replayed")
    return aggregate
