"""One aggregate at one version, and the step to its next. Every fold of a commit goes through here.

Aggregates that are kept in memory, because their fold would otherwise replay the log.

Folds a run of commits, of any aggregates, into changes to a generation of snapshots.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from wowquery.errors import StorageUnavailable, WowError
from wowquery.model.aggregate import AggregateType
from wowquery.model.codec.events import EncodedEvents
from wowquery.model.codec.side_data import Zones
from wowquery.model.codec.values import Encoded
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.projections.spilling_lru import SpillingLru
from wowquery.stores.values import Changes, HistorySnapshot, StoredRow

_SMALL_STATE = 2048
"""Bytes of JSON. A state up to this size is read back from its JSON after each commit, as between appends."""
_NO_STATE = Encoded[Any](b"null", None, 1, lambda json: None)
"""That of an aggregate all of whose events this code drops. It counts as deleted."""


class FoldedAggregate(Struct):
    version: int
    owner: str | None
    space: str | None
    first_time: int
    state: bytes
    """The JSON of the last state that was encoded, which in a replay may be of an earlier version."""
    zones: Zones
    accumulator: Any = None
    """Private to this object, and used up by the next step. Without one, a fold resumes from `state`."""
    deleted: bool = False
    position: int = 0
    """Of its last commit, unless it came from a snapshot."""
    commit: StoredCommit | None = None
    encoded: Encoded[Any] | None = None
    """This version's state, once that was needed."""


def aggregate_from_snapshot(model: AggregateType[Any], record: bytes) -> FoldedAggregate:
    stored = model.snapshots.stored(record)
    state, zones = stored.state, stored.zones.get("state")
    return FoldedAggregate(
        stored.version, stored.owner, stored.space, stored.first_time, state, zones, None, stored.deleted
    )


def fold_commit(
    model: AggregateType[Any], before: FoldedAggregate | None, commit: StoredCommit, events: Sequence[Any]
) -> FoldedAggregate:
    """Fold a commit. The new state is not encoded until it is needed."""
    accumulator, first_time, state, deleted = None, commit.time, _NO_STATE.json, True
    if before is not None:
        if model.fold.resumes and before.commit is not None and len(before.state) <= _SMALL_STATE:
            encode_state(model, before)
        accumulator, before.accumulator = before.accumulator, None
        if accumulator is None and before.state != _NO_STATE.json:
            accumulator = model.state_codec.decode(before.state, before.zones)
        first_time, state, deleted = before.first_time, before.state, before.deleted
    if events:
        accumulator, deleted = model.fold.apply(accumulator, events)
    version, owner, space = commit.version, commit.owner, commit.space
    return FoldedAggregate(
        version, owner, space, first_time, state, None, accumulator, deleted, commit.position, commit
    )


def encode_state(
    model: AggregateType[Any], aggregate: FoldedAggregate, *, lenient: bool = True
) -> Encoded[Any]:
    """The state after a step. A commit in a log cannot be refused, so its values are held leniently."""
    if aggregate.encoded is None:
        if aggregate.accumulator is None and aggregate.state == _NO_STATE.json:
            encoded = _NO_STATE
        else:
            encoded = model.state_codec.encode(model.fold.state(aggregate.accumulator), lenient)
        aggregate.encoded, aggregate.state, aggregate.zones = encoded, encoded.json, encoded.zones
        if model.fold.resumes:
            aggregate.accumulator = None
    return aggregate.encoded


def snapshot_row(model: AggregateType[Any], aggregate: FoldedAggregate) -> StoredRow:
    """After a step."""
    assert aggregate.commit is not None
    state = encode_state(model, aggregate)
    record, keys = model.snapshots.record(aggregate.commit, aggregate.first_time, aggregate.deleted, state)
    return StoredRow(record, keys, aggregate.position)


_COPIES = 2
"""One for the writer and one for queries, so that the two do not make each other replay again and again."""


class AggregateCache:
    """Whoever takes a copy has it alone, on any thread, and gives it back only if it is still sound."""

    def __init__(self, *, spills: bool) -> None:
        self.epoch: int | None = None
        """That of the generation when it was last seen. An erasure raises it."""
        self._spills = spills
        self._copies = SpillingLru[AggregateKey, list[FoldedAggregate]](spills=spills)

    def take(self, key: AggregateKey, fits: Callable[[FoldedAggregate], bool]) -> FoldedAggregate | None:
        """The newest copy that fits."""
        copies = self._copies.take(key) or []
        found = next((copy for copy in copies if fits(copy)), None)
        self._put(key, [copy for copy in copies if copy is not found])
        return found

    def put(self, key: AggregateKey, aggregate: FoldedAggregate, epoch: int | None) -> None:
        """`epoch` is the one from before the aggregate's commits were read, as it may be erased since."""
        if epoch == self.epoch:
            copies = [replace(aggregate, commit=None, encoded=None), *(self._copies.take(key) or ())]
            self._put(key, sorted(copies, key=lambda copy: -copy.position)[:_COPIES])

    def observe(self, epoch: int, erased: Iterable[AggregateKey] | None = None) -> None:
        """A new epoch empties the cache, unless it is known to come from erasing just these aggregates."""
        if erased is None and epoch != self.epoch:
            self._copies = SpillingLru(spills=self._spills)
        for key in erased or ():
            self._copies.take(key)
        self.epoch = epoch

    def _put(self, key: AggregateKey, copies: list[FoldedAggregate]) -> None:
        if copies:
            self._copies.put(key, copies, sum(len(copy.state) for copy in copies), copies[0].version)


History: TypeAlias = Callable[[AggregateKey], Awaitable[Sequence[StoredCommit]]]

HISTORY_INTERVAL = 64
"""Commits between the history snapshots of a small state."""
_LONGEST_INTERVAL = 4096
_BYTES_FOR_EACH_COMMIT = 64
"""A larger state is kept less often, so that history snapshots take about this much room at most."""


class AggregateErased(StorageUnavailable):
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
        self.aggregates: dict[AggregateKey, FoldedAggregate] = {}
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
            self.aggregates[key] = aggregate_from_snapshot(self._model, record)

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
            model.check_new_commit(commit.id, before and before.accumulator, new)
        after = fold_commit(model, before, commit, events)
        if new is not None:
            model.refuse_masked_values(new, encode_state(model, after, lenient=False))
        self.aggregates[key] = after
        kept = self.changed.setdefault(key, [])
        if version % HISTORY_INTERVAL == 0 and self._keeps_history and _is_due(version, after.state):
            record = snapshot_row(model, after).record
            if _is_due(version, after.state):
                kept.append(HistorySnapshot(key, version, record))

    async def apply_or_keep(self, commit: StoredCommit) -> None:
        """Apply a stored commit and encode the state, or else keep what the last such call left."""
        key = commit.key
        before, kept = self.aggregates.get(key), self.changed.get(key)
        try:
            await self.apply(commit, self._model.event_codec.events(commit.events))
            encode_state(self._model, self.aggregates[key])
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
                    encode_state(self._model, self.aggregates[key])
            except WowError:
                failed.add(key)
        return failed

    def forget(self, key: AggregateKey) -> None:
        """For an aggregate that is erased, or has failed."""
        self.aggregates.pop(key, None)
        self.changed.pop(key, None)

    def changes(self) -> Changes:
        aggregates = [self.aggregates[key] for key in self.changed]
        rows = [snapshot_row(self._model, aggregate) for aggregate in aggregates]
        unkeyed = sum([encode_state(self._model, aggregate).unkeyed for aggregate in aggregates])
        return Changes(rows, [each for kept in self.changed.values() for each in kept], unkeyed)

    def cache_accumulators(self, offset: int | None) -> None:
        """The commits' positions in the log are `offset` above those here. `None` if they are not stored."""
        for key, aggregate in () if self._resumes else self.aggregates.items():
            shift = offset if key in self.changed else 0
            if aggregate.accumulator is not None and shift is not None:
                self._cache.put(key, replace(aggregate, position=aggregate.position + shift), self._epoch)

    async def _restore(
        self, key: AggregateKey, known: FoldedAggregate | None, version: int
    ) -> FoldedAggregate:
        """The aggregate at a version, where no snapshot will do: from the cache, or else from its commits."""
        cached = known and self._cache.take(
            key, lambda it: it.first_time == known.first_time and it.version <= version
        )
        if cached and known and (cached.version, cached.state) == (version, known.state):
            return cached
        commits = [commit for commit in await self._history(key) if 0 < commit.version <= version]
        if len(commits) != version or (known and known.first_time != commits[0].time):
            raise AggregateErased(f"an aggregate of {self._model.name} was erased while it was replayed")
        fits = cached and cached.version < version and commits[cached.version - 1].position == cached.position
        aggregate = cached if fits else None
        for commit in commits[aggregate.version if aggregate else 0 :]:
            aggregate = fold_commit(
                self._model, aggregate, commit, self._model.event_codec.events(commit.events)
            )
        assert aggregate is not None
        encode_state(self._model, aggregate)
        return aggregate


def _is_due(version: int, state: bytes) -> bool:
    doublings = (len(state) // (HISTORY_INTERVAL * _BYTES_FOR_EACH_COMMIT)).bit_length()
    return version % min(HISTORY_INTERVAL << doublings, _LONGEST_INTERVAL) == 0
