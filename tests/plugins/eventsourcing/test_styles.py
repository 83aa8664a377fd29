"""Applications in the less usual of the library's styles, against their own repositories."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import ClassVar
from uuid import UUID, uuid4

import pytest
from eventsourcing.application import Application
from eventsourcing.domain import (
    Aggregate,
    AggregateEvent,
    BaseAggregate,
    CanInitAggregate,
    CanMutateAggregate,
    event,
)
from eventsourcing.persistence import Mapper, StoredEvent
from eventsourcing.utils import get_topic, resolve_topic
from pydantic import BaseModel, Field

from wowquery import Caller, F, ModelError, NotCaughtUp
from wowquery.projections import spilling_lru
from wowquery.testing import memory_plane
from wowquery_eventsourcing import follow


class Heading(BaseModel, frozen=True):
    originator_id: UUID
    originator_version: int
    timestamp: datetime = datetime(2025, 1, 1, tzinfo=UTC)


class Registered(Heading):
    kennel: str


class Taught(Heading):
    trick: str


class Chipped(Heading):
    kennel: str = Field("none", exclude=True)


class Hatched(Heading): ...


class Dog(BaseModel, frozen=True):
    kennel: str
    tricks: tuple[str, ...] = ()


def project(dog, events):
    for each in events:
        is_first = isinstance(each, Registered)
        dog = (
            Dog(kennel=each.kennel) if is_first else Dog(kennel=dog.kennel, tricks=(*dog.tricks, each.trick))
        )
    return dog


class PydanticMapper(Mapper):
    def to_stored_event(self, it):
        state = it.model_dump_json().encode()
        return StoredEvent(it.originator_id, it.originator_version, get_topic(type(it)), state)

    def to_domain_event(self, stored):
        return resolve_topic(stored.topic).model_validate_json(stored.state)


@dataclass(frozen=True)
class Reset(AggregateEvent):
    to: int

    def apply(self, meter):
        meter.reading = self.to


class Meter(Aggregate):
    reading: int
    ticks = 0

    @event("Ticked")
    def tick(self):
        Meter.ticks += 1
        self.reading += 1


async def test_an_immutable_aggregate_is_followed_through_its_projector():
    app, id = Application({"MAPPER_TOPIC": get_topic(PydanticMapper)}), uuid4()
    app.save(Registered(originator_id=id, originator_version=1, kennel="north"))
    app.save(Hatched(originator_id=uuid4(), originator_version=1))
    app.save(Taught(originator_id=id, originator_version=2, trick="sit"))
    keywords = {"name": "school.dog", "state": Dog, "events": [Registered, Taught]}
    with pytest.raises(ModelError, match="projector"):
        follow(app, Dog, **keywords)
    dogs = follow(app, Dog, projector=project, tenant=lambda dog: dog.kennel, **keywords)
    async with memory_plane([dogs]) as plane:
        [row] = await plane.api.of(Caller(tenant="north")).strong().snapshots(dogs).list()
    assert row.state == app.repository.get(id, projector_func=project)


async def test_what_a_pydantic_event_excludes_is_confidential_in_the_state():
    app = Application({"MAPPER_TOPIC": get_topic(PydanticMapper)})
    app.save(Registered(originator_id=uuid4(), originator_version=1, kennel="north"))
    dogs = follow(app, Dog, name="school.dog", state=Dog, events=[Registered, Chipped], projector=project)
    async with memory_plane([dogs]) as plane:
        [row] = await plane.api.trusted().revealed().strong().snapshots(dogs).list()
    assert row.state.kennel == "*****"


async def test_an_event_class_outside_the_aggregate_is_found_or_named(monkeypatch):
    app, meter = Application(), Meter(1)
    meter.trigger_event(Reset, to=7)
    app.save(meter)
    meters = follow(app, Meter, name="grid.meter")
    async with memory_plane([meters]) as plane:
        reader = plane.api.trusted().strong()
        assert await reader.events(meters).count(F.events.element_match(F.body.to == 7)) == 1
        late = type("Late", (Aggregate.Event,), {"__module__": __name__, "__annotations__": {"why": str}})
        monkeypatch.setattr(resolve_topic(__name__), "Late", late, raising=False)
        meter.trigger_event(late, why="so")
        app.save(meter)
        with pytest.raises(NotCaughtUp, match=r"Late was not known.*events="):
            await reader.events(meters).count()


async def test_more_aggregates_than_memory_holds_are_not_replayed_at_each_event(monkeypatch):
    monkeypatch.setattr(spilling_lru, "_ROOM", 1)
    monkeypatch.setattr("wowquery.sources.importer.BATCH_SIZE", 3)
    app, all_meters = Application(), [Meter(0) for _ in range(6)]
    for meter in all_meters * 100:
        meter.tick()
        app.save(meter)
    Meter.ticks = 0
    meters = follow(app, Meter, name="grid.meter", tenant=lambda meter: "grid")
    async with memory_plane([meters]) as plane:
        assert (await plane.load(meters, all_meters[0].id, tenant="grid")).state.reading == 100
    assert Meter.ticks < 4 * 600


class Diary(Aggregate):
    def __init__(self):
        self._pages = []

    @property
    def pages(self) -> list[str]:
        Diary.reads += 1
        return [str.upper(page) for page in self._pages]

    @event("Written")
    def write(self, page: str | None):
        self._pages.append(page)


async def test_a_state_that_grows_is_not_made_again_at_each_event():
    app, diary, Diary.reads = Application(), Diary(), 0
    for number in range(600):
        diary.write(f"{number:100}")
    app.save(diary)
    diaries = follow(app, Diary, name="desk.diary")
    async with memory_plane([diaries]) as plane:
        await plane.rebuild(diaries)
        row = await plane.load(diaries, diary.id)
        assert Diary.reads < 100
        assert (row.version, row.state.pages) == (601, diary.pages)

        for page in ("good", "good", None, "good"):
            diary.write(page)
        app.save(diary)
        with pytest.raises(NotCaughtUp, match="version 604"):
            await plane.load(diaries, diary.id)
        assert (await plane.api.trusted().stale().snapshots(diaries).get(diary.id)).version == 603


class ValidatedEvent(BaseModel, frozen=True):
    originator_id: UUID
    originator_version: int
    timestamp: datetime


class Meal(BaseModel):
    grams: int


class Cat(BaseAggregate[UUID]):
    class Event(ValidatedEvent, CanMutateAggregate[UUID]):
        originator_id_type: ClassVar = UUID

    class Created(Event, CanInitAggregate[UUID]):
        originator_topic: str
        born: date

    create_id = staticmethod(uuid4)

    def __init__(self, born: date):
        self.born = born
        self.meals = []

    @event("Fed")
    def feed(self, meal: Meal):
        self.meals.append(meal)


async def test_a_mutable_aggregate_with_pydantic_events_needs_no_state():
    app, cat = Application({"MAPPER_TOPIC": get_topic(PydanticMapper)}), Cat(date(2020, 1, 1))
    cat.feed(Meal(grams=80))
    app.save(cat)
    async with memory_plane([cats := follow(app, Cat, name="home.cat")]) as plane:
        row = await plane.api.trusted().strong().snapshots(cats).first(F.state.born < date(2021, 1, 1))
    assert row.state.meals == app.repository.get(cat.id).meals
