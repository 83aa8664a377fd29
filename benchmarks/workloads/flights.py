"""The flights workload: real flights, as examples/flights declares them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, get_args

from pydantic import AfterValidator, BaseModel

from benchmarks.workloads.workload import Workload, last_four
from examples.flights import records
from examples.flights.model import Event, Flight, Status, evolve
from wowquery import Commit, Sensitive


@dataclass(frozen=True)
class MaskedFlight(Flight):
    aircraft: Annotated[str | None, Sensitive(keep_suffix=4)]


class FlightModel(BaseModel):
    number: int
    aircraft: str | None
    origin: str
    destination: str
    due: datetime
    miles: float
    status: Status
    departure_delay: int | None
    arrival_delay: int | None
    air_time: int | None


class MaskedFlightModel(FlightModel):
    aircraft: Annotated[str | None, AfterValidator(last_four)]


def commits(count: int) -> Iterator[Commit]:
    for line in records.lines(count):
        story = list(records.commits(line))
        yield replace(story[-1], events=[commit.events[0] for commit in story], request_id=None)


FLIGHTS = Workload(
    name="flights",
    commits=commits,
    events=get_args(Event),
    evolve=evolve,
    state=Flight,
    masked_state=MaskedFlight,
    masked_field="aircraft",
    pydantic_state=FlightModel,
    masked_pydantic_state=MaskedFlightModel,
    key="origin",
    rank="due",
    rank_type=datetime,
    amount="miles",
)
