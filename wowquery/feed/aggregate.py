"""One aggregate at one version, and the step to its next."""

from typing import Any

from msgspec import Struct

from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import StoredCommit
from wowquery.model.events import EncodedEvents
from wowquery.model.zones import Zones
from wowquery.stores.values import Row


class Aggregate(Struct):
    version: int
    owner: str | None
    space: str | None
    first_time: int
    state: bytes
    zones: Zones
    accumulator: Any = None
    """Private to this object, and used up by the next step. A fold that resumes decodes `state` instead."""
    row: Row | None = None
    """Its snapshot, unless that is where it came from."""
    unkeyed: int = 0
    position: int = 0
    """Of its last commit, once it has an accumulator."""


def from_snapshot(model: AggregateType[Any], record: bytes) -> Aggregate:
    stored = model.snapshots.stored(record)
    return Aggregate(
        stored.version, stored.owner, stored.space, stored.first_time, stored.state, stored.zones.get("state")
    )


def step(
    model: AggregateType[Any],
    before: Aggregate | None,
    commit: StoredCommit,
    events: EncodedEvents,
    *,
    lenient: bool,
) -> Aggregate:
    """Fold a commit. One that is in a log already cannot be refused, so its values are held leniently."""
    fold, accumulator = model.fold, None
    if before is not None:
        accumulator, before.accumulator = before.accumulator, None
        if accumulator is None:
            accumulator = model.state_codec.decode(before.state, before.zones)
    folded = fold.apply(accumulator, events.events)
    state = model.state_codec.encode(folded.state, lenient)
    if not lenient:
        model.refuse_masks(events, state)
    first_time = commit.time if before is None else before.first_time
    record, keys = model.snapshots.record(commit, first_time, folded.deleted, state)
    return Aggregate(
        commit.version,
        commit.owner,
        commit.space,
        first_time,
        state.json,
        state.zones,
        None if fold.resumes else folded.accumulator,
        Row(record, keys, commit.position),
        state.unkeyed,
        commit.position,
    )


class Replay:
    """Folds one aggregate's commits from its first, or on from `start`, for reads."""

    def __init__(self, model: AggregateType[Any], start: Aggregate | None = None) -> None:
        self._model = model
        self.aggregate = start

    def apply(self, commit: StoredCommit) -> tuple[bytes, bytes]:
        """The commit's event record, and the snapshot record after it. Neither is masked."""
        events = self._model.event_codec.decode(commit.events)
        event_record, _ = self._model.events.record(commit, events)
        self.aggregate = step(self._model, self.aggregate, commit, events, lenient=True)
        assert self.aggregate.row is not None
        return event_record, self.aggregate.row.record
