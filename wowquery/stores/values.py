"""What passes between the core and a store."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from msgspec import Struct

from wowquery.model.commits import AggregateKey
from wowquery.model.schema import Schema


@dataclass(frozen=True, eq=False)
class Generation:
    """One set of a model's snapshots and event records, in the shape that one version of the code gives."""

    model: str
    id: str
    """Up to 16 lower-case letters and digits. Indexes and sensitive marks may differ under one id."""
    snapshots: Schema
    events: Schema


class Head(Struct, frozen=True):
    """The end of a log."""

    position: int = 0
    source: bytes | None = None
    """JSON that says how far a followed log has been copied."""


class Checkpoint(Struct, frozen=True):
    """How far a generation has followed its log. While it stays equal, so do the generation's rows."""

    position: int = 0
    mark: str = ""
    """Identifies the commit at that position, so that a log that was replaced is noticed."""
    epoch: int = 0
    """Raised when rows change though the position does not."""
    unkeyed: int = 0
    """How many values were stored that compare as null, because they have no key."""
    error: str | None = None


class Row(Struct, gc=False):
    record: bytes
    keys: dict[str, Any]
    """In the structure of the schema's root, system fields included."""
    position: int
    """Of the last commit that it reflects."""


class Changes(Struct):
    """What some commits do to a generation. `erased` aggregates are removed before the rows are written."""

    erased: Sequence[AggregateKey]
    snapshots: Sequence[Row]
    """At most one for an aggregate. It replaces the one before."""
    events: Sequence[Row]
    position: int
    mark: str
    unkeyed: int = 0
    """To add to the checkpoint's."""


@dataclass(frozen=True)
class GenerationInfo:
    id: str
    checkpoint: Checkpoint
    used: datetime
    """When it was created or last reported on."""


@dataclass(frozen=True)
class Explained:
    statement: str
    plan: Sequence[str]
    scans: bool
    """Whether it reads or sorts all of a tenant's records, for want of an index."""


@dataclass(frozen=True)
class Pool:
    """The connections that a store's queries draw on."""

    size: int
    shared: bool
    """With appends."""
