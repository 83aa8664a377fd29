"""One aggregate at one version, and the step to its next. Every fold of a commit goes through here."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from wowquery.model.aggregate import AggregateType
from wowquery.model.codec.side_data import Zones
from wowquery.model.codec.values import Encoded
from wowquery.model.commits import StoredCommit
from wowquery.stores.values import StoredRow

_SMALL_STATE = 2048
"""Bytes of JSON. A state up to this size is read back from its JSON after each commit, as between appends."""
_NO_STATE = Encoded[Any](b"null", None, 1, lambda json: None)
"""That of an aggregate all of whose events this code drops. It counts as deleted."""


class Aggregate(Struct):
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


def from_snapshot(model: AggregateType[Any], record: bytes) -> Aggregate:
    stored = model.snapshots.stored(record)
    state, zones = stored.state, stored.zones.get("state")
    return Aggregate(
        stored.version, stored.owner, stored.space, stored.first_time, state, zones, None, stored.deleted
    )


def step(
    model: AggregateType[Any], before: Aggregate | None, commit: StoredCommit, events: Sequence[Any]
) -> Aggregate:
    """Fold a commit. The new state is not encoded until it is needed."""
    accumulator, first_time, state, deleted = None, commit.time, _NO_STATE.json, True
    if before is not None:
        if model.fold.resumes and before.commit is not None and len(before.state) <= _SMALL_STATE:
            encode(model, before)
        accumulator, before.accumulator = before.accumulator, None
        if accumulator is None and before.state != _NO_STATE.json:
            accumulator = model.state_codec.decode(before.state, before.zones)
        first_time, state, deleted = before.first_time, before.state, before.deleted
    if events:
        accumulator, deleted = model.fold.apply(accumulator, events)
    version, owner, space = commit.version, commit.owner, commit.space
    return Aggregate(
        version, owner, space, first_time, state, None, accumulator, deleted, commit.position, commit
    )


def encode(model: AggregateType[Any], aggregate: Aggregate, *, lenient: bool = True) -> Encoded[Any]:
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


def snapshot_of(model: AggregateType[Any], aggregate: Aggregate) -> StoredRow:
    """After a step."""
    assert aggregate.commit is not None
    state = encode(model, aggregate)
    record, keys = model.snapshots.record(aggregate.commit, aggregate.first_time, aggregate.deleted, state)
    return StoredRow(record, keys, aggregate.position)
