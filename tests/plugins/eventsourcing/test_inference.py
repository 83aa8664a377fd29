"""States of classes that have no annotations of their own."""

from collections import defaultdict
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import singledispatchmethod
from typing import Annotated, Any, Optional
from uuid import UUID, uuid4

import pytest
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, AggregateEvent, DomainEvent, aggregate, event

from tests.plugins.eventsourcing.shop import Money, Order, Status
from wowquery import F, InvalidQuery, ModelError, NotCaughtUp, Sensitive
from wowquery.testing import memory_plane
from wowquery_eventsourcing import follow, infer_state

Phone = Annotated[str, Sensitive(keep_suffix=2)]


class Size(Enum):
    SMALL = 1


class Animal(Aggregate):
    def __init__(self, name: str):
        self.name = name
        self._secret = "kept"


class Dog(Animal):
    @event("Registered")
    def __init__(self, name: str, age: int | None = None):
        super().__init__(name)
        self.age, self.size = age, Size.SMALL
        self.tricks = []
        self.visits: list[datetime] = []
        self.fees = 0
        self.by_trick = {}
        self.is_here = True
        self.keeper = None

    @event("Trained")
    def train(self, trick: str, fee: Decimal):
        self.tricks.append(trick)
        self.by_trick[trick] = fee
        self.fees += fee

    @event("Collected")
    def collect(self, keeper: UUID):
        self.is_here, self.keeper = False, keeper
        self.label = f"{self.name} is out"


@dataclass(frozen=True)
class Trick:
    name: str


class Explicit(Aggregate):
    class Taught(Aggregate.Event):
        trick: Trick

        def apply(self, dog):
            dog.tricks.append(self.trick)
            dog.last_lesson = self.timestamp

    def __init__(self, name: str):
        self.name = name.strip()
        self.tricks = []


@aggregate
class Decorated:
    def __init__(self, tags: list[str], weight: float):
        self.tags = set(tags)
        self.half = weight / 2
        self.count = len(tags)
        self.chip = uuid4()
        self.cost = Decimal("0.00")
        self.notes = [None if weight else "light"]


class Born(DomainEvent):
    name: str


class Dispatching:
    @singledispatchmethod
    def apply(self, event): ...

    @apply.register
    def _(self, event: Born):
        self.id, self.name = event.originator_id, event.name


class Untyped(Aggregate):
    def __init__(self, name, extra=None):
        self.name = name
        self.total = 0
        self.items = []

    @event("Added")
    def add(self, amount):
        self.total += amount


class Hidden(Aggregate):
    def __init__(self, name: str, password: str):
        self._name, self.password = name, password

    @property
    def name(self):
        return self._name


class Converting(Aggregate):
    def __init__(self, name: str, price: str, tags: list[str] | None = None):
        price = Decimal(price)
        if tags is None:
            tags = []
        self._name, self.price, self.tags, self.origin = name, price, tags, self.id

    @property
    def name(self):
        return self._name

    @event("Renamed")
    @name.setter
    def name(self, name: str):
        self._name = name

    class Closed(Aggregate.Event):
        def mutate(self, aggregate):
            aggregate.is_closed = True
            return super().mutate(aggregate)


class Surcharged(AggregateEvent):
    rate: float

    def apply(self, basket):
        basket.rate += self.rate
        basket.surcharged_at = self.timestamp


class Basket(Aggregate):
    class Opened(Aggregate.Created):
        buyer: UUID

    class Paid(Aggregate.Event):
        amount: Decimal

    def __init__(self, buyer):
        self.buyer, self.due = buyer, date(2020, 1, 1)
        self.rate = self.weight = self.largest = 0
        self.lines, self.counts = [], defaultdict(int)

    @event("Added")
    def add(self, sku: str, price):
        self.lines.append({"sku": sku, "price": price})
        self.counts[sku] += 1

    @event(Paid)
    def pay(self, amount):
        self.largest = max(self.largest, round(amount, 2))
        self.due += timedelta(days=30)

    def surcharge(self, rate):
        self.trigger_event(Surcharged, rate=rate)


class Hamper(Basket):
    @event("Wrapped")
    def wrap(self, weight: float):
        self.weight += weight
        self.ribbon = True


def types_of(state):
    return {each.name: each.type for each in fields(state)}


def optional(**types):
    return {name: Optional[it] for name, it in types.items()}  # noqa: UP045


def saved(*aggregates):
    app = Application()
    app.save(*aggregates)
    return app


async def test_the_state_is_the_repositorys_and_can_be_queried():
    dog = Dog("Fido", 3)
    dog.train("sit", Decimal("2.50"))
    dog.collect(uuid4())
    app = saved(dog, Dog("Rex"))
    async with memory_plane([dogs := follow(app, Dog, name="school.dog")]) as plane:
        [row] = await (
            plane.api.trusted()
            .strong()
            .snapshots(dogs)
            .list((F.state.fees > 2) & (F.state.keeper == dog.keeper) & (F.state.size == Size.SMALL))
        )
    assert vars(row.state) == {
        name: it for name, it in vars(app.repository.get(dog.id)).items() if name[0] != "_"
    }


@pytest.mark.parametrize(
    ("cls", "types"),
    [
        (
            Dog,
            optional(name=str, age=int, size=Size, tricks=list[str], visits=list[datetime], fees=Decimal)
            | optional(by_trick=dict[str, Decimal], is_here=bool, keeper=UUID, label=str),
        ),
        (Explicit, optional(name=str, tricks=list[Trick], last_lesson=datetime)),
        (
            Decorated,
            optional(tags=set[str], half=float, count=int, chip=UUID, cost=Decimal, notes=list[str | None]),
        ),
        (Dispatching, optional(id=UUID, name=str)),
        (Untyped, optional(name=Any, total=Decimal, items=list)),
        (Converting, optional(name=str, price=Decimal, tags=list[str], origin=UUID, is_closed=bool)),
        (
            Basket,
            optional(buyer=UUID, due=date, rate=float, weight=float, largest=Decimal, surcharged_at=datetime)
            | optional(lines=list[dict[str, Any]], counts=dict[str, int]),
        ),
        (Hidden, optional(name=str, password=str)),
        (Order, optional(shop=str, buyer=str, notes=list[str], phone=str, total=Decimal, status=Status)),
    ],
    ids=lambda it: getattr(it, "__name__", ""),
)
def test_types_come_from_parameters_literals_and_what_is_put_into_collections(cls, types):
    assert types_of(infer_state(cls)) == types


class Kennel(Aggregate):
    def __init__(self, name: str, places: int, deposit: Money | None = None):
        self.name, self.places, self.deposit = name, places, deposit

    @property
    def is_full(self) -> bool:
        return not self.places


class Login(Aggregate):
    name: str

    def __init__(self, name: str, password: str):
        self.name, self.password = name, password


class StaffLogin(Login):
    def __init__(self, name: str, password: str, desk: int):
        super().__init__(name, password)
        self.desk = desk


async def state_of(aggregate, where=None, **keywords):
    async with memory_plane(
        [model := follow(saved(aggregate), type(aggregate), name="a.b", **keywords)]
    ) as plane:
        return vars((await plane.api.trusted().strong().snapshots(model).first(where)).state)


async def test_properties_and_a_bases_annotations_do_not_end_the_inference():
    assert await state_of(Kennel("a", 2), F.state.name == "a") == {"is_full": False, "name": "a", "places": 2}
    assert await state_of(Login("a", "hunter2")) == {"name": "a"}
    assert await state_of(StaffLogin("a", "hunter2", 7)) == {"name": "a", "desk": 7}


async def test_what_is_inferred_beside_properties_refuses_neither_a_value_nor_a_class():
    assert await state_of(Kennel("a", "many")) == {"is_full": False, "name": "a", "places": "many"}
    exec("def __init__(self): self.name = ''", typed := {})
    cls = type(
        "Typed",
        (Aggregate,),
        {"__module__": __name__, "__init__": typed["__init__"], "size": property(lambda _: 1)},
    )
    assert follow(Application(), cls, name="a.b").state_codec.shape.members.keys() == {"size"}


async def test_an_attribute_may_be_left_out():
    state = infer_state(Hidden, password=None)
    assert await state_of(Hidden("Fido", "hunter2"), F.state.name == "Fido", state=state) == {"name": "Fido"}
    with pytest.raises(ModelError, match=r"Hidden\.pasword: there is no such attribute"):
        infer_state(Hidden, pasword=None)


@pytest.mark.parametrize("amount", [3, 2.1, Decimal("2.10")], ids=repr)
async def test_a_number_from_a_parameter_without_an_annotation_may_be_of_any_kind(amount):
    untyped = Untyped("a")
    untyped.add(amount)
    assert (await state_of(untyped, F.state.total > 2))["total"] == Decimal(str(amount))


async def test_standard_values_of_no_known_type_are_returned_as_json_has_them():
    id, time = uuid4(), datetime(2020, 1, 1, tzinfo=UTC)
    state = await state_of(Untyped({"by": id, "at": [time], "fee": Decimal("1.10")}))
    assert state["name"] == {"by": str(id), "at": ["2020-01-01T00:00:00Z"], "fee": "1.10"}


async def test_an_attribute_of_no_known_type_is_returned_and_a_query_of_it_is_refused():
    async with memory_plane([model := follow(saved(Untyped("a")), Untyped, name="app.it")]) as plane:
        rows = plane.api.trusted().strong().snapshots(model)
        assert vars((await rows.first()).state) == {"name": "a", "total": 0, "items": []}
        with pytest.raises(InvalidQuery, match=r"state\.name holds no value that can be compared"):
            await rows.count(F.state.name == "a")


async def test_a_value_that_is_not_of_the_inferred_type_is_named_with_the_way_out():
    with pytest.raises(NotCaughtUp, match=r"state\.age.*infer_state\(Dog, age=\.\.\.\)"):
        await state_of(Dog("Fido", "three"))
    assert (await state_of(Dog("Fido", "three"), state=infer_state(Dog, age=str)))["age"] == "three"


class Owner(Aggregate):
    def __init__(self, name: str, phone: Phone):
        self.name = name
        self.number = phone
        self.label = f"{name} {phone}"
        digits = phone[-4:]
        self.ending: str = digits
        self.known = [self.number.strip()]


async def test_what_is_made_from_a_sensitive_parameter_is_masked():
    async with memory_plane(
        [model := follow(saved(Owner("Ann", "5550001234")), Owner, name="app.it")]
    ) as plane:
        state = (await plane.api.trusted().strong().snapshots(model).first()).state
    assert (state.name, state.number) == ("Ann", "********34")
    assert "12" not in repr(state)


class Priced(Aggregate):
    def __init__(self, price: Money):
        self.price = price


def test_a_type_that_cannot_be_stored_and_code_without_source_are_refused():
    with pytest.raises(
        ModelError, match=r"Priced\.price: its type cannot be stored.*infer_state\(Priced, price="
    ):
        follow(Application(), Priced, name="app.it")
    exec("def __init__(self): self.name = ''", typed := {})
    with pytest.raises(ModelError, match="the source of __init__ cannot be found"):
        infer_state(type("Typed", (), {"__init__": typed["__init__"]}))
