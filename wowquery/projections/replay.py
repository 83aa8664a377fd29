"""Folds a run of commits, of any aggregates, into changes to a generation of snapshots."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

from msgspec.structs import replace

from wowquery.errors import StorageUnavailable, WowError
from wowquery.model.aggregate import AggregateType
from wowquery.model.codec.events import EncodedEvents
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.projections.aggregate import Aggregate, encode, from_snapshot, snapshot_of, step
from wowquery.projections.cache import AggregateCache
from wowquery.stores.values import Changes, HistorySnapshot

History: TypeAlias = Callable[[AggregateKey], Awaitable[Sequence[StoredCommit]]]

ALL_VERSIONS = 2**31 - 1
HISTORY_INTERVAL = 64
"""Commits between the history snapshots of a small state."""
_LONGEST_INTERVAL = 4096
_BYTES_FOR_EACH_COMMIT = 64
"""A larger state is kept less often, so that history snapshots take about this much room at most."""


class Erased(StorageUnavailable):
    """An aggregate left the log after its snapshot or its commits were read, and before its history was."""


class Replay:
    """After a new commit is refused it is as it was. After any other failure, `forget` that aggregate."""

    def __init__(
        self,
        model: AggregateType[Any],
        history: History,
        cache: AggregateCache,
        epoch: int,
        *,
        keeps_history: bool,
    ) -> None:
        self.aggregates: dict[AggregateKey, Aggregate] = {}
        self.changed: dict[AggregateKey, list[HistorySnapshot]] = {}
        """The aggregates that have taken a commit, each with its new history snapshots."""
        self._model = model
        self._resumes = model.fold.resumes
        self._history = history
        self._cache = cache
        self._epoch = epoch
        self._keeps_history = keeps_history and self._resumes

    def start_from(self, snapshots: Mapping[AggregateKey, bytes]) -> None:
        for key, record in snapshots.items():
            self.aggregates[key] = from_snapshot(self._model, record)

    def version(self, key: AggregateKey) -> int:
        aggregate = self.aggregates.get(key)
        return aggregate.version if aggregate else 0

    async def apply(
        self, commit: StoredCommit, events: Sequence[Any], new: EncodedEvents | None = None
    ) -> None:
        """Apply an aggregate's next commit. One that is `new` is checked, and may be refused."""
        model, key, version = self._model, commit.key, commit.version
        before = self.aggregates.get(key) if version > 1 else None
        if version > 1 and not (
            before and before.version == version - 1 and (self._resumes or before.accumulator is not None)
        ):
            before = self.aggregates[key] = await self._restore(key, before, version - 1)
        if new is not None:
            model.admit(commit.id, before and before.accumulator, new)
        after = step(model, before, commit, events)
        if new is not None:
            model.refuse_masks(new, encode(model, after, lenient=False))
        self.aggregates[key] = after
        kept = self.changed.setdefault(key, [])
        if version % HISTORY_INTERVAL == 0 and self._keeps_history and _is_due(version, after.state):
            record = snapshot_of(model, after).record
            if _is_due(version, after.state):
                kept.append(HistorySnapshot(key, version, record))

    async def apply_or_keep(self, commit: StoredCommit) -> None:
        """Apply a stored commit and encode the state, or else keep what the last such call left."""
        key = commit.key
        before, kept = self.aggregates.get(key), self.changed.get(key)
        try:
            await self.apply(commit, self._model.event_codec.events(commit.events))
            encode(self._model, self.aggregates[key])
        except WowError:
            self.forget(key)
            if before is not None:
                self.aggregates[key] = replace(before, accumulator=None)
            if kept is not None:
                self.changed[key] = kept
            raise

    def unencodable(self, but: Collection[AggregateKey]) -> set[AggregateKey]:
        """Encode the states that have changed, but for these, and give the aggregates of those that fail."""
        failed = set()
        for key in self.changed:
            try:
                if key not in but:
                    encode(self._model, self.aggregates[key])
            except WowError:
                failed.add(key)
        return failed

    def forget(self, key: AggregateKey) -> None:
        """For an aggregate that is erased, or has failed."""
        self.aggregates.pop(key, None)
        self.changed.pop(key, None)

    def changes(self) -> Changes:
        aggregates = [self.aggregates[key] for key in self.changed]
        rows = [snapshot_of(self._model, aggregate) for aggregate in aggregates]
        unkeyed = sum([encode(self._model, aggregate).unkeyed for aggregate in aggregates])
        return Changes(rows, [each for kept in self.changed.values() for each in kept], unkeyed)

    def cache_accumulators(self, offset: int | None) -> None:
        """The commits' positions in the log are `offset` above those here. `None` if they are not stored."""
        for key, aggregate in () if self._resumes else self.aggregates.items():
            shift = offset if key in self.changed else 0
            if aggregate.accumulator is not None and shift is not None:
                self._cache.keep(key, replace(aggregate, position=aggregate.position + shift), self._epoch)

    async def _restore(self, key: AggregateKey, known: Aggregate | None, version: int) -> Aggregate:
        """The aggregate at a version, where no snapshot will do: from the cache, or else from its commits."""
        cached = known and self._cache.take(
            key, lambda it: it.first_time == known.first_time and it.version <= version
        )
        if cached and known and (cached.version, cached.state) == (version, known.state):
            return cached
        commits = [commit for commit in await self._history(key) if 0 < commit.version <= version]
        if len(commits) != version or (known and known.first_time != commits[0].time):
            raise Erased(f"an aggregate of {self._model.name} was erased while it was replayed")
        fits = cached and cached.version < version and commits[cached.version - 1].position == cached.position
        aggregate = cached if fits else None
        for commit in commits[aggregate.version if aggregate else 0 :]:
            aggregate = step(self._model, aggregate, commit, self._model.event_codec.events(commit.events))
        assert aggregate is not None
        encode(self._model, aggregate)
        return aggregate


def _is_due(version: int, state: bytes) -> bool:
    doublings = (len(state) // (HISTORY_INTERVAL * _BYTES_FOR_EACH_COMMIT)).bit_length()
    return version % min(HISTORY_INTERVAL << doublings, _LONGEST_INTERVAL) == 0
