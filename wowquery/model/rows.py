"""What readers return.

A row is decoded straight from its record, so it holds times as epoch milliseconds and gives datetimes
when asked.
"""

from datetime import datetime
from typing import Any, Generic, TypeVar

from msgspec import field

from wowquery.model.keys import instant_of
from wowquery.model.plain import Returnable

S_co = TypeVar("S_co", covariant=True)
R = TypeVar("R")


class Operator(Returnable, frozen=True, gc=False):
    """Who made a commit."""

    id: str


class Snapshot(Returnable, Generic[S_co], frozen=True, rename="camel"):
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


class RecordedEvent(Returnable, frozen=True):
    name: str
    """`<context>.<aggregate>.<EventClass>`."""
    revision: int
    body: Any = None
    """The event object, or `None` for a reader who may not see it."""


class EventRecord(Returnable, frozen=True, rename="camel"):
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


class Page(Returnable, Generic[R], frozen=True):
    items: list[R]
    total: int | None
    """`None` if it was not asked for."""
    exact: bool


class CursorPage(Returnable, Generic[R], frozen=True):
    items: list[R]
    next_cursor: str | None
    """`None` on the last page."""


class Count(Returnable, frozen=True):
    count: int
    exact: bool
    """False if more matched than the bound."""
