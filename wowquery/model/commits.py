"""Commits as applications give them and as a log keeps them, and what an append returns."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Final, Generic, NamedTuple, TypeAlias, final

from msgspec import UNSET, Struct, UnsetType
from typing_extensions import TypeVar

from wowquery.model.identifiers import Identifier, Nobody
from wowquery.model.schema.keys import instant_of

E_co = TypeVar("E_co", covariant=True, default=Any)

AggregateKey: TypeAlias = tuple[str, str]
"""Tenant, then id."""

REDACTION: Final = -1
"""The version of the tombstone that records a redaction. That of an erasure is 0."""


@final
class _Deferred(Generic[E_co]):
    """A type that has no values. See `FromModel`."""


FromModel: TypeAlias = _Deferred[Callable[[], E_co]]
"""In a union with an argument's type, it has mypy take the event type from the model, and then check that
argument. Otherwise a list of two kinds of event would be a `list[object]`, which no model takes."""


@dataclass(frozen=True, slots=True)
class Commit(Generic[E_co]):
    """Events of one aggregate that are stored together or not at all, for `append_all` and commands.

    - `id`, `tenant`: the aggregate. A type that has no tenants may leave `tenant` out. `None`,
      which a `Caller` without a tenant has, is refused.
    - `events`: one or more instances of the model's event classes.
    - `owner`, `space`: the user that the aggregate belongs to, and its part of the tenant, such as a team.
      They decide who may see it, and stay as they were unless given. `NOBODY` takes one away.
    - `expected_version`: the version that the aggregate must be at, or else `VersionConflict`. 0 requires
      a new one.
    - `time`: when it happened. Now, unless given.
    - `request_id`: makes it safe to repeat, as a commit with the same one is stored only once.
    - `operator`: the user or service that made the commit.
    """

    id: Identifier
    events: Sequence[E_co]
    _: KW_ONLY
    tenant: Identifier | UnsetType = UNSET
    owner: Identifier | Nobody | UnsetType = UNSET
    space: Identifier | Nobody | UnsetType = UNSET
    expected_version: int | None = None
    time: datetime | None = None
    request_id: Identifier | None = None
    operator: Identifier | None = None

    if not TYPE_CHECKING:
        # With `Generic`'s own, `Commit[Paid](...)` of a frozen class with slots fails in some Pythons.
        __class_getitem__ = classmethod(GenericAlias)


@dataclass(frozen=True, slots=True, kw_only=True)
class Committed(Commit):
    """A commit that is in a log, as a subscription or `plane.commits` gets it, and as a `Source` gives it.

    `version` is the aggregate's after this commit. An erasure has version 0 and no events, and a redaction
    version -1 and none. `model` is the name of its aggregate type, which a `Source` leaves out.
    """

    version: int
    model: str = field(default="", compare=False)
    moved_to: str | None = field(default=None, compare=False, repr=False)
    """If it is `erased` only because its source has moved it: the tenant in which its history comes again."""

    if TYPE_CHECKING:
        # What a commit from a log has. A `Source` may still give the constructor what `Commit` takes.
        @property  # type: ignore[misc]
        def id(self) -> str: ...
        @property  # type: ignore[misc]
        def tenant(self) -> str: ...
        @property  # type: ignore[misc]
        def time(self) -> datetime: ...

    @property
    def erased(self) -> bool:
        """Whether the aggregate is gone from this tenant: it was erased, or its source moved it."""
        return self.version == 0

    @property
    def redacted(self) -> bool:
        """Whether this is the notice that the aggregate's earlier events have been rewritten."""
        return self.version == REDACTION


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
        """Whether this commit records that the aggregate was erased, moved to another tenant, or redacted."""
        return self.version <= 0

    @property
    def is_redaction(self) -> bool:
        """Whether it is a tombstone whose aggregate is still in the log, with its events rewritten."""
        return self.version == REDACTION


class CommitHeader(Struct, frozen=True, gc=False):
    """The first fields of a `StoredCommit`, which say which commit it is, without its events."""

    position: int
    tenant: str
    id: str
    version: int
    time: int


class _UnfrozenCommitted(Committed):
    """A `Committed` while its fields are set, which takes a third of the time of a frozen constructor."""

    __slots__ = ()
    __init__ = object.__init__
    __setattr__ = object.__setattr__
    __delattr__ = object.__delattr__


def as_committed(commit: StoredCommit, model: str, decode_events: Callable[[bytes], list[Any]]) -> Committed:
    """A stored commit as applications get it, unmasked. `decode_events` may raise `DecodeFailed`."""
    it: Any = _UnfrozenCommitted()
    it.model, it.tenant, it.id, it.version = model, commit.tenant, commit.id, commit.version
    it.time, it.expected_version = instant_of(commit.time * 1000), None
    it.owner, it.space = commit.owner or UNSET, commit.space or UNSET
    if commit.version > 0:
        it.moved_to = None
        it.events, it.request_id, it.operator = (
            decode_events(commit.events),
            commit.request_id,
            commit.operator,
        )
    else:
        it.events, it.request_id, it.operator, it.moved_to = (), None, None, commit.operator
    it.__class__ = Committed
    committed: Committed = it
    return committed
