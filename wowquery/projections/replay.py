"""Folds commits into aggregates' states, and those into snapshot rows.

Every fold goes through `fold_commit`, whether for an append, a follower or a read of the past, so all give
the same state. `Replay` does it for a batch of commits of many aggregates.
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
from wowquery.model.unique import Claims
from wowquery.projections.spilling_lru import SpillingLru
from wowquery.stores.values import Changes, HistorySnapshot, StoredRow

SMALL_STATE = 2048
"""Bytes of JSON. A state up to this size is read back from its JSON after each commit, as between appends."""
_NO_STATE = Encoded[Any](b"null", None, 1, lambda json: None)
"""The state of an aggregate all of whose events this code drops. It counts as deleted."""
_CACHED_PER_AGGREGATE = 2
"""One for the writer and one for queries, so that the two do not make each other replay again and again."""
HISTORY_INTERVAL = 64
"""Commits between the history snapshots of a small state."""
_LONGEST_INTERVAL = 4096
_BYTES_FOR_EACH_COMMIT = 64
"""A larger state is kept less often, so that history snapshots take about this much room at most."""

ReadHistory: TypeAlias = Callable[[AggregateKey], Awaitable[Sequence[StoredCommit]]]
"""Reads all of an aggregate's commits."""


class FoldedAggregate(Struct):
    """One aggregate in memory, at one version."""

    version: int
    owner: str | None
    space: str | None
    first_time: int
    """The time of its first commit, which tells it from an erased aggregate with the same id."""
    state: bytes
    """The JSON of the last state that was encoded, which in a replay may be of an earlier version."""
    zones: Zones
    """The time zones that go with `state`."""
    accumulator: Any = None
    """What the fold works on: the decoded state, or a run's coroutine. It is private to this object, and the
    next fold uses it up. Without one, a fold resumes from `state`."""
    deleted: bool = False
    position: int = 0
    """That of its last commit, or 0 if it came from a snapshot."""
    commit: StoredCommit | None = None
    """The commit that was just folded."""
    encoded: Encoded[Any] | None = None
    """This version's state, once `encode_state` has run."""
    claims: Claims | None = None
    """This version's claims, once `claims_of` has run."""


def aggregate_from_snapshot(model: AggregateType[Any], record: bytes) -> FoldedAggregate:
    """The aggregate that a stored snapshot record holds. Its state is not decoded yet."""
    stored = model.snapshots.stored(record)
    state, zones = stored.state, stored.zones.get("state")
    return FoldedAggregate(
        stored.version, stored.owner, stored.space, stored.first_time, state, zones, None, stored.deleted
    )


def fold_commit(
    model: AggregateType[Any], before: FoldedAggregate | None, commit: StoredCommit, events: Sequence[Any]
) -> FoldedAggregate:
    """Apply a commit's events to the aggregate `before`, and return its next version.

    This uses up the accumulator of `before`. The new state is not encoded until it is needed.
    """
    accumulator, first_time, state, deleted = None, commit.time, _NO_STATE.json, True
    if before is not None:
        if model.fold.resumes and before.commit is not None and len(before.state) <= SMALL_STATE:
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
    """Encode, once, the state of an aggregate that `fold_commit` returned.

    It is `lenient` with values by default, since a commit that is in a log cannot be refused.
    """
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
    """The snapshot row of an aggregate that `fold_commit` returned."""
    assert aggregate.commit is not None
    state = encode_state(model, aggregate)
    record, keys = model.snapshots.record(aggregate.commit, aggregate.first_time, aggregate.deleted, state)
    return StoredRow(record, keys, aggregate.position)


def claims_of(model: AggregateType[Any], key: AggregateKey, aggregate: FoldedAggregate | None) -> Claims:
    """The claims to unique values that an aggregate makes, whether it was just folded or was loaded."""
    if model.unique is None or aggregate is None or aggregate.deleted:
        return {}
    if aggregate.claims is None:
        if aggregate.commit is None:
            codec = model.state_codec
            state = codec.encode(codec.decode(aggregate.state, aggregate.zones), lenient=True)
        else:
            state = encode_state(model, aggregate)
        aggregate.claims = model.unique.claims(key[0], aggregate.owner, aggregate.space, state.keys)
    return aggregate.claims


class AggregateCache:
    """Keeps aggregates in memory for a model whose fold cannot resume from a snapshot, such as a workflow.

    Without it, each commit would replay its aggregate's whole history. Whoever takes an aggregate has it
    alone, on any thread, and puts it back only if it is still sound.
    """

    def __init__(self, *, spills: bool) -> None:
        self.epoch: int | None = None
        """The generation's epoch when it was last seen. An erasure raises it."""
        self._spills = spills
        self._cached = SpillingLru[AggregateKey, list[FoldedAggregate]](spills=spills)

    def take(self, key: AggregateKey, fits: Callable[[FoldedAggregate], bool]) -> FoldedAggregate | None:
        """Remove and return the newest cached version of an aggregate that `fits`."""
        versions = self._cached.take(key) or []
        found = next((cached for cached in versions if fits(cached)), None)
        self._store(key, [cached for cached in versions if cached is not found])
        return found

    def put(self, key: AggregateKey, aggregate: FoldedAggregate, epoch: int | None) -> None:
        """Cache an aggregate, unless there was an erasure since its commits were read.

        `epoch` is the one from before that read.
        """
        if epoch == self.epoch:
            versions = [replace(aggregate, commit=None, encoded=None), *(self._cached.take(key) or ())]
            self._store(key, sorted(versions, key=lambda cached: -cached.position)[:_CACHED_PER_AGGREGATE])

    def set_epoch(self, epoch: int, erased: Iterable[AggregateKey] | None = None) -> None:
        """Take the generation's epoch. A new one empties the cache, or drops just `erased` if given."""
        if erased is None and epoch != self.epoch:
            self._cached = SpillingLru(spills=self._spills)
        for key in erased or ():
            self._cached.take(key)
        self.epoch = epoch

    def _store(self, key: AggregateKey, versions: list[FoldedAggregate]) -> None:
        if versions:
            self._cached.put(
                key, versions, sum(len(cached.state) for cached in versions), versions[0].version
            )


class AggregateErased(StorageUnavailable):
    """An aggregate was erased between two reads that a replay needed. The work can be tried again."""


class Replay:
    """Folds a batch of commits, of any aggregates, into changes to a generation of snapshots.

    A new commit that is refused leaves it as it was. After any other failure, `forget` that aggregate.
    """

    def __init__(
        self,
        model: AggregateType[Any],
        history: ReadHistory,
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
        self._is_beside_log = keeps_history
        self._keeps_history = keeps_history and self._resumes

    def start_from(self, snapshots: Mapping[AggregateKey, bytes]) -> None:
        """Take these snapshot records as their aggregates' current states."""
        for key, record in snapshots.items():
            self.aggregates[key] = aggregate_from_snapshot(self._model, record)

    def version(self, key: AggregateKey) -> int:
        """An aggregate's version so far, or 0 if it is not known here."""
        aggregate = self.aggregates.get(key)
        return aggregate.version if aggregate else 0

    async def apply(
        self, commit: StoredCommit, events: Sequence[Any], new: EncodedEvents | None = None
    ) -> None:
        """Apply an aggregate's next commit. An append gives its events as `new`, to have them checked."""
        model, key, version = self._model, commit.key, commit.version
        before = self.aggregates.get(key) if version > 1 else None
        if version > 1 and not (
            before and before.version == version - 1 and (self._resumes or before.accumulator is not None)
        ):
            before = self.aggregates[key] = await self._restore(key, before, version - 1)
        if new is not None:
            model.check_new_commit(commit.id, version - 1, before and before.accumulator, new)
        after = fold_commit(model, before, commit, events)
        if new is not None:
            model.refuse_masked_values(new, encode_state(model, after, lenient=False))
        self.aggregates[key] = after
        history_snapshots = self.changed.setdefault(key, [])
        if (
            version % HISTORY_INTERVAL == 0
            and self._keeps_history
            and _is_history_snapshot_due(version, after.state)
        ):
            record = snapshot_row(model, after).record
            # Again, since only now is `state` that of this version, which may be larger.
            if _is_history_snapshot_due(version, after.state):
                history_snapshots.append(HistorySnapshot(key, version, record))

    async def apply_or_roll_back(self, commit: StoredCommit) -> None:
        """Apply a stored commit and encode the state. If that fails, restore the last good one and raise."""
        key = commit.key
        before, history_snapshots = self.aggregates.get(key), self.changed.get(key)
        try:
            await self.apply(commit, self._model.event_codec.events(commit.events))
            encode_state(self._model, self.aggregates[key])
        except WowError:
            self.forget(key)
            if before is not None:
                self.aggregates[key] = replace(before, accumulator=None)
            if history_snapshots is not None:
                self.changed[key] = history_snapshots
            raise

    def encode_changed(self, excluding: Collection[AggregateKey]) -> set[AggregateKey]:
        """Encode the states that have changed, and return the aggregates for which that fails."""
        failed = set()
        for key in self.changed:
            try:
                if key not in excluding:
                    encode_state(self._model, self.aggregates[key])
            except WowError:
                failed.add(key)
        return failed

    def forget(self, key: AggregateKey) -> None:
        """Drop an aggregate that was erased, or whose fold has failed."""
        self.aggregates.pop(key, None)
        self.changed.pop(key, None)

    def changes(self) -> Changes:
        """The snapshot rows of the aggregates that have changed, with their history snapshots and claims."""
        rows, history, unkeyed = [], [], 0
        for key, history_snapshots in self.changed.items():
            rows.append(snapshot_row(self._model, aggregate := self.aggregates[key]))
            history += history_snapshots
            unkeyed += encode_state(self._model, aggregate).unkeyed
        changes = Changes(rows, history, unkeyed)
        if self._model.unique is not None and self._is_beside_log:
            changes.claims = {key: claims_of(self._model, key, self.aggregates[key]) for key in self.changed}
        return changes

    def cache_accumulators(self, offset: int | None) -> None:
        """Put the aggregates into the cache, if the model's fold cannot resume from a snapshot.

        `offset` turns the commits' positions here into those in the log. `None` says that they were not
        stored, so only unchanged aggregates are cached.
        """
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


def _is_history_snapshot_due(version: int, state: bytes) -> bool:
    """Whether to keep a history snapshot at this version. The interval doubles with the state's size."""
    doublings = (len(state) // (HISTORY_INTERVAL * _BYTES_FOR_EACH_COMMIT)).bit_length()
    return version % min(HISTORY_INTERVAL << doublings, _LONGEST_INTERVAL) == 0
