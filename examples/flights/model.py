"""A flight is scheduled. Then it is cancelled, or it departs and either arrives or is diverted."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, Literal, assert_never

from wowquery import AggregateType, Index

Status = Literal["scheduled", "departed", "arrived", "diverted", "cancelled"]


@dataclass(frozen=True)
class Flight:
    """Delays and air time are in minutes. A negative delay is early."""

    number: int
    aircraft: str | None
    origin: Annotated[str, Index(then=["state.due"])]
    destination: str
    due: datetime
    miles: float
    status: Status = "scheduled"
    departure_delay: int | None = None
    arrival_delay: int | None = None
    air_time: int | None = None


@dataclass(frozen=True)
class Scheduled:
    number: int
    aircraft: str | None
    origin: str
    destination: str
    due: datetime
    miles: float


@dataclass(frozen=True)
class Departed:
    delay: int


@dataclass(frozen=True)
class Arrived:
    delay: int
    air_time: int


@dataclass(frozen=True)
class Diverted: ...


@dataclass(frozen=True)
class Cancelled: ...


Event = Scheduled | Departed | Arrived | Diverted | Cancelled


def evolve(flight: Flight | None, event: Event) -> Flight:
    if isinstance(event, Scheduled):
        return Flight(event.number, event.aircraft, event.origin, event.destination, event.due, event.miles)
    if flight is None:
        raise ValueError("a flight is scheduled first")
    match event:
        case Departed(delay):
            return replace(flight, status="departed", departure_delay=delay)
        case Arrived(delay, air_time):
            return replace(flight, status="arrived", arrival_delay=delay, air_time=air_time)
        case Diverted():
            return replace(flight, status="diverted")
        case Cancelled():
            return replace(flight, status="cancelled")
        case _:
            assert_never(event)


flights = AggregateType(
    "nyc.flight", state=Flight, events=[Scheduled, Departed, Arrived, Diverted, Cancelled], evolve=evolve
)
