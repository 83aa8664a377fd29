"""The protocols of a source, which is another library's log that a model follows, and what it returns.

Only `Source` is required. `wowquery.sources` imports a source's entries into the model's own log.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, runtime_checkable

from msgspec import UNSET, UnsetType

from wowquery.errors import DecodeFailed, NotCaughtUp
from wowquery.model.commits import Commit, Committed
from wowquery.model.identifiers import Identifier, Nobody

Position: TypeAlias = Any
"""A place in a source: any JSON value but null, which stands for the start."""


@runtime_checkable
class Source(Protocol):
    """Another library's log, from which `AggregateType(..., source=...)` imports its commits.

    A position is any JSON value but null, and only the source gives it a meaning.

    If a method raises `StorageUnavailable` or `OSError`, the source cannot be reached, and is tried again.
    Any other error stops the follower.
    """

    async def read(self, after: Position | None, limit: int) -> Sequence["SourceEntry"]:
        """Read up to `limit` commits after a position, or from the start if that is `None`.

        Return each with the position after it, and return none only if there are no more. `None` in place of
        a commit moves the position past something that is not this model's, and a list is stored as a whole.
        A `Committed` has its version. A plain `Commit` becomes its aggregate's next one, unless that has its
        request id already.
        """

    async def head(self) -> Position:
        """The position at which the log ends now."""

    async def reached(self, position: Position, head: Position) -> bool:
        """Whether a follower at `position` has read all that was committed when `head` was taken."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Rescoped(Committed):
    """A commit from a `Source` that also changes its aggregate's scope.

    With `former_tenant`, the aggregate moves from that tenant with its history, so its id must be unique
    across tenants. `owner=None` or `space=None` takes the owner or the space away. If `version` is left out,
    the follower gives it the next.
    """

    version: int | UnsetType = UNSET  # type: ignore[assignment]
    former_tenant: Identifier | UnsetType = UNSET
    owner: Identifier | Nobody | UnsetType | None = UNSET  # type: ignore[assignment]
    space: Identifier | Nobody | UnsetType | None = UNSET  # type: ignore[assignment]


@dataclass(frozen=True, slots=True, kw_only=True)
class Removed(Committed):
    """A commit from a `Source`, with no events, that erases its aggregate but leaves the id free.

    A later commit of the id begins a new aggregate.
    """

    version: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassifiedCommit(Rescoped):
    """A commit from a source that holds several kinds of aggregate, of which the model takes only some.

    Code decides which, so the `kind` is recorded, to tell when other code would decide otherwise.
    """

    kind: str
    unread: str | None = None
    """Set if the scope could not be found, as this event or an earlier one could not be applied. It is the
    kind that other code would have to take in order to find it."""
    has_final_tenant: bool = False
    """Set on a late commit whose `tenant` follows from later ones too, so it may move its aggregate."""


@dataclass(frozen=True, slots=True)
class SkippedCommit:
    """Stands for a commit of a `kind` that this code does not take for the model's, though other code may."""

    kind: str


@dataclass(frozen=True, slots=True)
class RawEvent:
    """One of a commit's events, undecoded, as its source holds it.

    `read` decodes it from its name and body. If `read` is `None` or raises, the log keeps it undecoded.
    """

    name: str
    revision: int | None
    body: bytes
    read: Callable[[str, bytes], object] | None


EntryCommits: TypeAlias = Commit | list[Commit] | SkippedCommit | None
"""What a source makes of one of its entries."""

SourceEntry: TypeAlias = tuple[EntryCommits, Position]
"""What a source read, and the position after it."""


def commits_in(given: EntryCommits) -> Sequence[Commit]:
    """The commits that a source has made of one entry."""
    if given is None or isinstance(given, SkippedCommit):
        return ()
    return given if isinstance(given, list) else (given,)


class NeverDecoded(DecodeFailed):
    """Raised for a commit that the code which imported it could not decode either, so it refuses no start."""


class ScopeUnknown(NeverDecoded):
    """Raised for a commit that was imported by code that could not find its tenant, owner and space."""


class SourceReplaced(NotCaughtUp):
    """Raised by a `Source` when a position is not one of its log's, as the log was restored or renumbered.

    The message says how. The follower stops until a rebuild, which reads from the start.
    """


@runtime_checkable
class ReportsLag(Protocol):
    """A source that can say how far behind a follower is. For any other, one batch is read and counted."""

    async def lag(self, position: Position | None) -> int:
        """How many entries come after a position."""


@runtime_checkable
class Connector(Protocol):
    """Given in place of a source that holds connections, so that each plane opens its own."""

    def connect(self, model: Any) -> AbstractAsyncContextManager[Source]:
        """Open the source for an `AggregateType`, until the plane closes.

        Raise `ModelError` to refuse the start.
        """


@dataclass(frozen=True)
class Reading:
    """The settings and the code that decide how a source's entries become commits.

    A source returns it from `reading(model)`. When it changes, the source is read again.
    """

    selection: Mapping[str, str]
    """The settings, by name, any change of which gives other commits. The one for tenants is `tenant`."""
    code: str = ""
    """A digest of the code that reads the entries. Other code may or may not give the same commits."""
    finds_tenants: bool = False
    """Whether that code decides the tenants. Ids are then unique across them."""
    is_repeatable: bool = True
    """False if old entries would no longer be read rightly, so only the imported commits have their
    meaning."""
    takes: Callable[[str], bool | None] = lambda kind: None
    """Whether aggregates of a kind are the model's. `None` if this code does not know the kind."""
    picks_entries: bool = False
    """Whether that code decides which commits each entry has, and all that is in them. The source must be a
    `NumberedSource` whose log makes an entry's commits from that entry alone."""
    spells_uuids: bool = False
    """Whether its identifiers may be UUIDs in another spelling, in which a reader's are then looked for."""


@runtime_checkable
class HasReading(Protocol):
    """A source, or its connector, that is read again when its `Reading` changes.

    The source must also be `Rereadable`.
    """

    def reading(self, model: Any) -> Reading:
        """How the source is read for an `AggregateType`. It must need no connection."""


@runtime_checkable
class Rereadable(Protocol):
    """A source that can be read again, so that several `Reading`s follow it, each at its own position."""

    def has_passed(self, position: Position, entry: Position) -> bool:
        """Whether a follower at `position` has read the entry that came with the position `entry`."""

    async def verify(self, position: Position) -> None:
        """Raise what `read` would if the position is not one of this log's."""

    async def has_beginning(self, position: Position) -> bool:
        """Whether the source still holds the first entry that a follower at `position` read."""

    async def is_whole(self, position: Position) -> bool:
        """Whether the source still holds every entry that a follower at `position` has read."""
