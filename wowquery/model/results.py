"""The objects that readers return: snapshots, event records, pages and counts.

A row is decoded straight from its record, so it holds times as epoch milliseconds, and its properties give
them as datetimes.
"""

from base64 import b64encode
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import Any, ClassVar, Generic, NoReturn, TypeVar
from zoneinfo import ZoneInfo

from msgspec import Struct, field

from wowquery.model.schema.class_adapters import adapter_for
from wowquery.model.schema.keys import instant_of


class ResultStruct(Struct, frozen=True):
    """The base of results, which lets a web framework turn them into JSON without knowing msgspec.

    FastAPI calls `dict()` on what it does not know, and asks pydantic about a return annotation.
    """

    _dict_keys: ClassVar[tuple[str, ...]] = ()
    """What `keys` returns, where that is not just the fields."""

    def keys(self) -> tuple[str, ...]:
        """The names of the fields that `dict(result)` has."""
        return self._dict_keys or self.__struct_fields__

    def __getitem__(self, name: str) -> Any:
        if name not in self.keys():
            raise KeyError(name)
        return _to_builtins(getattr(self, name))

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> dict[str, Any]:
        return {"type": "any", "serialization": {"type": "function-plain", "function": _to_builtins}}


def _to_builtins(value: Any) -> Any:
    """A value as the dicts, lists and scalars that a web framework can serialize."""
    if isinstance(value, ResultStruct):
        return dict(value)
    if isinstance(value, Mapping):
        return {key: _to_builtins(each) for key, each in value.items()}
    if (names := _field_names(value.__class__)) is not None:
        return {name: _to_builtins(getattr(value, name)) for name in names}
    if isinstance(value, list | tuple | set | frozenset):
        return [_to_builtins(each) for each in value]
    if isinstance(value, bytes | bytearray):
        return b64encode(value).decode()
    # FastAPI would round a decimal to a float, and knows no zones.
    return str(value) if isinstance(value, Decimal | ZoneInfo) else value


@cache
def _field_names(cls: Any) -> list[str] | None:
    """The names of a class's fields, or `None` if it is not to be taken apart.

    A pydantic model is left whole, for the framework to serialize as its author meant.
    """
    adapter = None if hasattr(cls, "model_dump") else adapter_for(cls)
    return None if adapter is None else [field.name for field in adapter.fields()]


S_co = TypeVar("S_co", covariant=True)
R = TypeVar("R")


class Operator(ResultStruct, frozen=True, gc=False):
    """Who made a commit: `id` is the `operator` that was given to the append."""

    id: str


class Snapshot(ResultStruct, Generic[S_co], frozen=True, rename="camel"):
    """An aggregate's `state` after a commit, with its id, version, scope and times.

    `version` counts its commits, and `operator` made the last of them. `deleted` is true if `evolve` returned
    `DELETED`. In a reader's answer, the state's sensitive values are masked.
    """

    tenant_id: str
    aggregate_id: str
    version: int
    owner_id: str | None
    space_id: str | None
    deleted: bool
    first_event_millis: int = field(name="firstEventTime")
    last_event_millis: int = field(name="lastEventTime")
    operator: Operator | None
    state: S_co

    _dict_keys: ClassVar[tuple[str, ...]] = (
        "tenant_id",
        "aggregate_id",
        "version",
        "owner_id",
        "space_id",
        "deleted",
        "first_event_time",
        "last_event_time",
        "operator",
        "state",
    )

    @property
    def first_event_time(self) -> datetime:
        """The time of the aggregate's first commit, in UTC."""
        return instant_of(self.first_event_millis * 1000)

    @property
    def last_event_time(self) -> datetime:
        """The time of the commit that made this version, in UTC."""
        return instant_of(self.last_event_millis * 1000)

    @property
    def refs(self) -> Mapping[str, Any]:
        """The targets of the references that the read named in `include`, by the reference's name.

        Each is a `Snapshot`, or `None` if it is missing, deleted or hidden. A list of ids gives a list of
        those. Any other name raises `KeyError`.
        """
        return IncludedTargets()


class IncludedTargets(dict[str, Any]):
    """A snapshot's `refs`: a dict whose `KeyError` says how to get a reference that was not included."""

    __slots__ = ()

    def __missing__(self, name: str) -> NoReturn:
        included = f", only {', '.join(self)}" if self else ""
        raise KeyError(f"{name!r} was not included{included}: read the row with include=[{name!r}]")


class SnapshotWithRefs(Snapshot[S_co], frozen=True):
    """A snapshot that was read with `include`. As a class of its own, it spares other rows a field.

    It prints as a `Snapshot`, and equals one with the same fields, unless a target that both have differs.
    """

    refs: Mapping[str, Any]

    _dict_keys = (*Snapshot._dict_keys, "refs")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Snapshot):
            return NotImplemented
        shared = self.refs.keys() & other.refs.keys()
        return _without_refs(self) == _without_refs(other) and all(
            self.refs[name] == other.refs[name] for name in shared
        )

    # A struct's own `!=` does not ask `__eq__`.
    __ne__ = object.__ne__

    def __hash__(self) -> int:
        return hash(_without_refs(self))

    def __repr__(self) -> str:
        return f"{repr(_without_refs(self))[:-1]}, refs={self.refs!r})"


def _without_refs(row: Snapshot[S_co]) -> Snapshot[S_co]:
    return Snapshot(*(getattr(row, name) for name in Snapshot.__struct_fields__))


class RecordedEvent(ResultStruct, frozen=True):
    """One event of a commit: its full `name`, the `revision` of its class, and the event itself as `body`."""

    name: str
    """`<context>.<aggregate>.<EventClass>`."""
    revision: int
    body: Any = None
    """The event object, or `None` for a reader who may not see it."""


class EventRecord(ResultStruct, frozen=True, rename="camel"):
    """One commit and its `events`, as a query of events returns it.

    `version`, `owner_id` and `space_id` are the aggregate's just after this commit.
    """

    tenant_id: str
    aggregate_id: str
    version: int
    commit_millis: int = field(name="commitTime")
    request_id: str | None
    owner_id: str | None
    space_id: str | None
    operator: Operator | None
    events: list[RecordedEvent]

    _dict_keys = (
        "tenant_id",
        "aggregate_id",
        "version",
        "commit_time",
        "request_id",
        "owner_id",
        "space_id",
        "operator",
        "events",
    )

    @property
    def commit_time(self) -> datetime:
        """The time of the commit, in UTC."""
        return instant_of(self.commit_millis * 1000)


class Page(ResultStruct, Generic[R], frozen=True):
    """One numbered page of rows in `items`, with the `total` number that match on all pages."""

    items: list[R]
    total: int | None
    """`None` if it was not asked for."""
    exact: bool
    """False if `total` was not asked for, or more matched than its bound."""


class CursorPage(ResultStruct, Generic[R], frozen=True):
    """One page of rows in `items`, with the cursor from which the next page is read."""

    items: list[R]
    next_cursor: str | None
    """`None` on the last page."""


class Count(ResultStruct, frozen=True):
    """How many records match, counted up to a bound."""

    count: int
    exact: bool
    """False if more matched than the bound."""
