"""The values that pass between the core and a store: generations, checkpoints, rows and changes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from wowquery.model.commits import AggregateKey
from wowquery.model.schema.shapes import Schema


@dataclass(frozen=True, eq=False)
class Generation:
    """A model's snapshots or its event records, as one version of the code makes them."""

    model: str
    """The model's stored name, which stays when it is renamed. `schema.model` is the one that users know."""
    id: str
    """Up to 16 lower-case letters and digits. It stays when only indexes or `Sensitive` marks change."""
    schema: Schema
    snapshots: "Generation | None" = None
    """For event records: the generation of snapshots in the same store, whose owner and space decide who may
    see each event. It is opened first."""
    beside_log: bool = False
    """Whether the store also holds the model's log. If not, the generation is a copy."""
    has_claims: bool = False
    """Whether its changes may have `Changes.claims`. It is the same for all code that shares its id."""


class Head(Struct, frozen=True):
    """The end of a log: its last position, and what else a poll needs to know of it."""

    position: int = 0
    erased: int = 0
    """The position of its last tombstone."""
    source: bytes | None = None
    """JSON that says how far a followed log has been imported."""


class Checkpoint(Struct, frozen=True):
    """How far a generation has followed its log. Its rows never change unless this does."""

    position: int = 0
    digest: str = ""
    """Identifies the commit at that position, so that a log that was replaced is noticed."""
    epoch: int = 0
    """Starts at a random number below 2**48, and is raised by each erasure and each promotion."""
    erased: int = 0
    """The position up to which tombstones have been applied, where that is ahead of `position`."""
    unkeyed: int = 0
    """How many stored values did not fit their type, and so have no comparison key and compare as null."""
    cursor: str | None = None
    """While the generation is being built up to `position`: where the build goes on. It is ASCII."""
    error: str | None = None
    """Why it cannot follow the log any further."""
    set_aside: int = 0
    """The version of the generation's `SetAsideRecord`s: 0 while it has had none, and then a new number
    below 2**63 with each batch that has one."""

    @property
    def erased_up_to(self) -> int:
        """The position up to which every tombstone has been applied."""
        return max(self.position, self.erased)

    def can_replace(self, live: "Checkpoint") -> bool:
        """Whether a staged generation with this checkpoint may be promoted in the place of the live one.

        A live one that has stopped is replaced whatever its position, since its log may have been replaced.
        """
        caught_up = self.position >= live.position and self.erased_up_to >= live.erased_up_to
        return self.cursor is None and self.error is None and (caught_up or live.error is not None)


class StoredRow(Struct, gc=False):
    """A snapshot or an event record as a store keeps it: the JSON that is returned, and the keys that are
    compared.
    """

    record: bytes
    """The JSON. With `View.shares_bodies` it may be empty, and the store makes it from the log's commit."""
    keys: dict[str, Any]
    """Each value's comparison key, in the structure of the schema's root, system fields included."""
    position: int
    """The position of the last commit that it reflects. In a copy that may be a redaction's tombstone."""
    commit_position: int = 0
    """For an event record that a copy is given again at such a tombstone: its own commit's position."""


class HistorySnapshot(Struct, gc=False):
    """An aggregate's snapshot record at an earlier version, from which a replay can start.

    A projection keeps its feed index in these. So a tenant may be empty, a version may be any number below
    2**62, and the record is opaque to the store.
    """

    key: AggregateKey
    version: int
    record: bytes


class SetAsideRecord(Struct, gc=False):
    """A note that a generation has passed over commits of an aggregate, which its code could not apply.

    It is stored, erased, promoted and dropped with the generation's rows. No query sees it.
    """

    key: AggregateKey
    position: int
    """The position of the last of those commits."""
    record: bytes
    """JSON, which is opaque to the store."""


class Changes(Struct):
    """What a batch of commits does to a generation. Each item replaces the stored one with its identity."""

    rows: Sequence[StoredRow] = ()
    """At most one for each record."""
    history: Sequence[HistorySnapshot] = ()
    """Only for snapshots that are beside their log."""
    unkeyed: int = 0
    """How many values of the rows have no comparison key. It is added to `Checkpoint.unkeyed`."""
    set_aside: Sequence[SetAsideRecord] = ()
    """At most one for each aggregate. Changes that are written together with an append have none."""
    claims: Mapping[AggregateKey, Collection[str]] = {}
    """All the claims that each of these aggregates now has. With none, it gives up those that it had.

    A claim is the digest of a unique value and its tenant: up to 64 ASCII characters. Two aggregates may have
    the same one. They are only for snapshots that are beside their log and say `Generation.has_claims`, and
    are stored, erased, scrubbed, promoted and dropped with the generation's rows.
    """


class Loaded(Struct):
    """What is read before an append: the log's head, and the aggregates' snapshots with their checkpoint.

    The checkpoint was read no later than the records were, and those no later than the head.
    """

    head: Head
    checkpoint: Checkpoint
    records: dict[AggregateKey, bytes]


@dataclass(frozen=True)
class GenerationInfo:
    """A generation that a store holds, as `Views.generations` lists it."""

    id: str
    checkpoint: Checkpoint
    idle: float
    """Seconds since it was created or last passed to `Views.touch`, by the store's clock."""


@dataclass(frozen=True)
class StoreExplanation:
    """How a store would run a statement: its text in the store's language, and the lines of its plan."""

    statement: str
    plan: Sequence[str]
    scans: bool
    """Whether it reads or sorts all of a tenant's records, for want of an index."""


@dataclass(frozen=True)
class PoolSize:
    """How many connections a store's queries draw on."""

    size: int
    shared: bool
    """Whether appends draw on the same connections."""
