"""Commits as applications give them and as a log keeps them, and what an append returns."""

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
    """Events of one aggregate that are stored together or not at all, for `plane.append_all`.

    - `id`, `tenant`: the aggregate. A type that has no tenants may leave `tenant` out.
    - `events`: one or more instances of the model's event classes.
    - `owner`, `space`: the user that the aggregate belongs to, and its part of the tenant, such as a team.
      They decide who may see it, and stay as they were unless given.
    - `expected_version`: the version that the aggregate must be at, or else `VersionConflict`. 0 requires
      a new one.
    - `time`: when it happened. Now, unless given.
    - `request_id`: makes it safe to repeat, as a commit with the same one is stored only once.
    - `operator`: the user or service that made the commit.
    """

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
    """A commit that is in a log, as `plane.commits` yields it and as a `Source` gives it.

    `version` is the aggregate's after this commit. An erasure has version 0 and no events.
    """

    version: int

    @property
    def erased(self) -> bool:
        """Whether the aggregate is gone from this tenant: it was erased, or its source moved it."""
        return self.version == 0


@dataclass(frozen=True, slots=True)
class Receipt:
    """What an append returns: the aggregate's new `version`, and the commit's `position` in the log."""

    version: int
    position: int


class Appended(NamedTuple):
    """What `append_all` returns: how many commits were `stored`, and how many `skipped`.

    A commit is skipped if it repeats a request id, and so is in the log already.
    """

    stored: int
    skipped: int


class StoredCommit(Struct, frozen=True, gc=False):
    """A commit as a store keeps it, with its events as JSON.

    `owner` and `space` are the aggregate's after this commit.
    """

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
    """The store-wide number of the write that stored it. The commits of one write are ordered by model, then
    by position."""

    @property
    def key(self) -> AggregateKey:
        """The tenant and id of its aggregate."""
        return self.tenant, self.id

    @property
    def is_tombstone(self) -> bool:
        """Whether this commit records that the aggregate was erased, or was moved to another tenant."""
        return self.version == 0
