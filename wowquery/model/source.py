"""A log that something else writes, and that a model follows."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, runtime_checkable

from msgspec import UNSET, UnsetType

from wowquery.errors import DecodeFailed, NotCaughtUp
from wowquery.model.commits import Committed
from wowquery.model.identifiers import Identifier

Position: TypeAlias = Any
"""Any JSON value but null, which stands for the start."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Rescoped(Committed):
    """A commit that may move its aggregate from another tenant. `None` takes its owner or space away."""

    former_tenant: Identifier | UnsetType = UNSET
    owner: Identifier | UnsetType | None = UNSET  # type: ignore[assignment]
    space: Identifier | UnsetType | None = UNSET  # type: ignore[assignment]


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassifiedCommit(Rescoped):
    """A commit of a source in which code decides, by an aggregate's `kind`, whether it is the model's."""

    kind: str
    unread: str | None = None
    """If the code could not find its scope: the kind that other code would have to take in order to."""


@dataclass(frozen=True, slots=True)
class SkippedCommit:
    """In the place of a commit that this code does not take for the model's, though other code may."""

    kind: str


@dataclass(frozen=True, slots=True)
class RawEvent:
    """A commit's one event as its source holds it. If `read` is `None` or raises, the log keeps it so."""

    name: str
    revision: int | None
    body: bytes
    read: Callable[[str, bytes], object] | None


SourceEntry: TypeAlias = tuple[Committed | SkippedCommit | None, Position]
"""What a source read, and the position after it."""


class NeverDecoded(DecodeFailed):
    """The code that copied a commit could not decode it either, so it holds up no start."""


class ScopeUnknown(NeverDecoded):
    """A commit was copied by code that could not find its tenant, owner and space."""


class SourceReplaced(NotCaughtUp):
    """A position is not one of this log's, so the log was restored or renumbered. The message says how."""


@runtime_checkable
class Source(Protocol):
    """`StorageUnavailable` and `OSError` mean that it cannot be reached. Any other error stops the model."""

    async def read(self, after: Position | None, limit: int) -> Sequence[SourceEntry]:
        """The next commits, each with the position after it, and none only if there are no more.

        `None` moves the position past something that is not this model's.
        """

    async def head(self) -> Position:
        """Where the log ends now."""

    async def reached(self, position: Position, head: Position) -> bool:
        """Whether all that was committed when `head` was taken has been read by one at `position`."""


@runtime_checkable
class ReportsLag(Protocol):
    """A source that can say how far behind a reader is. Of any other, one batch is read and counted."""

    async def lag(self, position: Position | None) -> int: ...


@runtime_checkable
class Connector(Protocol):
    """Stands for a source that holds connections, so that each plane, in each process, has its own."""

    def connect(self, model: Any) -> AbstractAsyncContextManager[Source]:
        """Given the `AggregateType`. It lasts until the plane closes. A `ModelError` refuses the start."""


@dataclass(frozen=True)
class Reading:
    """How a source's entries become commits."""

    selection: Mapping[str, str]
    """Settings, by name, any change of which gives other commits. The one for tenants is `tenant`."""
    code: str = ""
    """Changes with the code that reads them, which may give the same commits all the same."""
    finds_tenants: bool = False
    """That code decides the tenants. Ids are then unique across them."""
    is_repeatable: bool = True
    """False if old entries would no longer be read rightly, so that only the copy has their meaning."""
    takes: Callable[[str], bool | None] = lambda kind: None
    """Whether aggregates of a kind are the model's. `None` if this code does not know the kind."""


@runtime_checkable
class HasReading(Protocol):
    """A source, or its connector, that is read again when its reading changes. It must be `Rereadable`."""

    def reading(self, model: Any) -> Reading:
        """Given the `AggregateType`. It must need no connection."""


@runtime_checkable
class Rereadable(Protocol):
    """A source that several readings can follow, each at a position of its own."""

    def has_passed(self, position: Position, entry: Position) -> bool:
        """Whether a reader at `position` has read the entry that came with the position `entry`."""

    async def verify(self, position: Position) -> None:
        """Raise what `read` would if the position is not one of this log's."""

    async def has_beginning(self, position: Position) -> bool:
        """Whether it still holds the first entry that a reader at `position` read."""

    async def is_whole(self, position: Position) -> bool:
        """Whether it still holds every entry that a reader at `position` has read."""
