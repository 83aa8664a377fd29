"""Lets a web framework turn rows and pages into JSON, though it does not know msgspec Structs.

What readers return.

A row is decoded straight from its record, so it holds times as epoch milliseconds and gives datetimes
when asked.
"""

from base64 import b64encode
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import Any, ClassVar, Generic, TypeVar
from zoneinfo import ZoneInfo

from msgspec import Struct, field

from wowquery.model.schema.class_adapters import adapter_for
from wowquery.model.schema.keys import instant_of


class ResultStruct(Struct, frozen=True):
    """FastAPI calls `dict()` on what it does not know, and asks pydantic about a return annotation."""

    _shown: ClassVar[tuple[str, ...]] = ()

    def keys(self) -> tuple[str, ...]:
        return self._shown or self.__struct_fields__

    def __getitem__(self, name: str) -> Any:
        if name not in self.keys():
            raise KeyError(name)
        return _plain(getattr(self, name))

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> dict[str, Any]:
        return {"type": "any", "serialization": {"type": "function-plain", "function": _plain}}


def _plain(value: Any) -> Any:
    if isinstance(value, ResultStruct):
        return dict(value)
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if (names := _field_names(value.__class__)) is not None:
        return {name: _plain(getattr(value, name)) for name in names}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(each) for each in value]
    if isinstance(value, bytes | bytearray):
        return b64encode(value).decode()
    # FastAPI would round a decimal to a float, and knows no zones.
    return str(value) if isinstance(value, Decimal | ZoneInfo) else value


@cache
def _field_names(cls: Any) -> list[str] | None:
    """`None` for a pydantic model too, which the framework serializes as its author meant."""
    adapter = None if hasattr(cls, "model_dump") else adapter_for(cls)
    return None if adapter is None else [field.name for field in adapter.fields()]


S_co = TypeVar("S_co", covariant=True)
R = TypeVar("R")


class Operator(ResultStruct, frozen=True, gc=False):
    """Who made a commit."""

    id: str


class Snapshot(ResultStruct, Generic[S_co], frozen=True, rename="camel"):
    """An aggregate as it is after a commit."""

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

    _shown = (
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
        return instant_of(self.first_event_millis * 1000)

    @property
    def last_event_time(self) -> datetime:
        return instant_of(self.last_event_millis * 1000)


class RecordedEvent(ResultStruct, frozen=True):
    name: str
    """`<context>.<aggregate>.<EventClass>`."""
    revision: int
    body: Any = None
    """The event object, or `None` for a reader who may not see it."""


class EventRecord(ResultStruct, frozen=True, rename="camel"):
    """One commit. `owner_id` and `space_id` are the aggregate's just after it."""

    tenant_id: str
    aggregate_id: str
    version: int
    commit_millis: int = field(name="commitTime")
    request_id: str | None
    owner_id: str | None
    space_id: str | None
    operator: Operator | None
    events: list[RecordedEvent]

    _shown = (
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
        return instant_of(self.commit_millis * 1000)


class Page(ResultStruct, Generic[R], frozen=True):
    items: list[R]
    total: int | None
    """`None` if it was not asked for."""
    exact: bool


class CursorPage(ResultStruct, Generic[R], frozen=True):
    items: list[R]
    next_cursor: str | None
    """`None` on the last page."""


class Count(ResultStruct, frozen=True):
    count: int
    exact: bool
    """False if more matched than the bound."""
