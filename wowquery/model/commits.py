"""Commits, as applications give them and as a log keeps them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import NamedTuple, TypeAlias

from msgspec import UNSET, Struct, UnsetType

from wowquery.model.identifiers import Identifier

AggregateKey: TypeAlias = tuple[str, str]
"""Tenant, then id."""


@dataclass(frozen=True, slots=True)
class Commit:
    """Events of one aggregate that are stored together or not at all."""

    id: Identifier
    events: Sequence[object]
    _: KW_ONLY
    tenant: Identifier | UnsetType = UNSET
    owner: Identifier | UnsetType = UNSET
    space: Identifier | UnsetType = UNSET
    expected_version: int | None = None
    time: datetime | None = None
    request_id: Identifier | None = None
    operator: Identifier | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Committed(Commit):
    """A commit that is in a log. An erasure is one with version 0 and no events."""

    version: int

    @property
    def erased(self) -> bool:
        return self.version == 0


@dataclass(frozen=True, slots=True)
class Receipt:
    version: int
    position: int


class Appended(NamedTuple):
    """`skipped` commits repeated a request id, so they were there already."""

    stored: int
    skipped: int


class StoredCommit(Struct, frozen=True, gc=False):
    """A commit in the log. `owner` and `space` are the aggregate's after it."""

    position: int
    tenant: str
    id: str
    version: int
    time: int
    """Epoch milliseconds."""
    owner: str | None
    space: str | None
    operator: str | None
    request_id: str | None
    events: bytes
    """A JSON array of `{name, revision, body}`."""
    sequence: int = 0
    """Its write's place in the store's order. Commits of one write go by model, then by position."""

    @property
    def key(self) -> AggregateKey:
        return self.tenant, self.id

    @property
    def is_tombstone(self) -> bool:
        """Whether this is all that an erasure left of the aggregate."""
        return self.version == 0
