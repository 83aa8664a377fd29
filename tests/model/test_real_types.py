import ipaddress
import sys
import traceback
from collections import defaultdict
from dataclasses import dataclass, make_dataclass
from functools import cached_property
from types import ModuleType
from typing import Annotated, LiteralString, Self
from zoneinfo import ZoneInfo

import attrs
import pydantic
import pytest
from pydantic_core import core_schema

from tests.model.models import Touched, define, model_of, record_of
from wowquery import AggregateType, Index, InvalidCommit, ModelError, Sensitive, WowError, event
from wowquery.testing import memory_plane


def back(annotation, value):
    cls = define("dataclass", it=annotation)
    model = model_of(cls)
    return model.snapshots.rows([record_of(model, cls(value))], False)[0].state.it


class Sku(str):
    def __new__(cls, text):
        return super().__new__(cls, f"sku-{text}")


class Cents(int):
    def __new__(cls, whole):
        return super().__new__(cls, whole * 100)


class Slug(str):
    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return core_schema.str_schema(to_lower=True)


@dataclass
class Chain:
    secret: Annotated[str, Sensitive()]
    next: Self | None = None


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Sku, Sku("a")),
        (Cents, Cents(3)),
        (dict[Sku, int], {Sku("a"): 1}),
        (ZoneInfo, ZoneInfo("Asia/Tokyo")),
        (LiteralString, "a"),
        (pydantic.IPvAnyAddress, ipaddress.ip_address("::1")),
        (pydantic.IPvAnyAddress, ipaddress.ip_address("192.0.2.1")),
    ],
)
def test_a_value_comes_back_as_it_was(annotation, value):
    found = back(annotation, value)
    assert (found, type(found)) == (value, type(value))


def test_a_class_of_text_takes_the_plain_text_that_pydantic_leaves_in_its_field():
    assert back(Slug, pydantic.TypeAdapter(Slug).validate_python("AB")) == "ab"
    with pytest.raises(InvalidCommit, match="declared as Sku"):
        back(Sku, "a")


def test_a_class_of_text_sees_a_value_from_outside_once():
    model = model_of(Touched, [define("dataclass", "Listed", sku=Sku)])
    assert model.event_codec.from_json("Listed", b'{"sku": "a"}').sku == "sku-a"


def test_text_with_attributes_in_slots_is_refused():
    class Tagged(str):
        __slots__ = ("tag",)

    value = Tagged("a")
    value.tag = 1
    with pytest.raises(InvalidCommit, match="holds more than a str"):
        back(Tagged, value)


def test_self_is_the_class_that_holds_it():
    assert back(Chain, Chain("a", Chain("bc"))) == Chain("*", Chain("**"))


def test_another_collection_is_told_which_to_declare():
    with pytest.raises(ModelError, match="defaultdict cannot be stored: declare it as a dict"):
        back(defaultdict[str, int], {})


@pytest.mark.parametrize("decorate", [dataclass, attrs.define(slots=False)])
def test_an_attribute_that_is_no_field_is_refused(decorate):
    @decorate
    class Order:
        total: int
        note = None

        @cached_property
        def double(self):
            return self.total * 2

    order = Order(1)
    assert order.double == 2
    assert back(Order, order) == order
    order.note = "fragile"
    with pytest.raises(InvalidCommit, match=r"state\.it\.note: is not a field"):
        back(Order, order)


def test_an_attribute_that_its_class_sets_again_is_kept():
    @dataclass
    class Order:
        total: int

        def __post_init__(self):
            self.double = self.total * 2

    assert back(Order, Order(2)).double == 4


class Profile(pydantic.BaseModel):
    name: str | None = None
    city: str | None = None


class Changed(pydantic.BaseModel):
    changes: Profile


def patched(profile, changed):
    return (profile or Profile()).model_copy(update=changed.changes.model_dump(exclude_unset=True))


async def test_evolve_can_tell_a_field_that_was_left_out_from_none():
    model = AggregateType("crm.profile", state=Profile, events=[Changed], evolve=patched)
    async with memory_plane([model]) as plane:
        for changes in (Profile(name="Ann"), Profile(city="Oslo"), Profile(name=None)):
            await plane.append(model, 1, [Changed(changes=changes)])
        expected = [Profile(name="Ann"), Profile(name="Ann", city="Oslo"), Profile(city="Oslo")]
        reader = plane.api.trusted()
        assert (await plane.load(model, 1)).state == expected[-1]
        assert [each.state for each in await reader.snapshots(model).history(1)] == expected
        await plane.rebuild(model)
        assert (await plane.load(model, 1)).state == expected[-1]
        first = await reader.events(model).query({"kind": "single"})
        assert first["events"][0]["body"] == {"changes": {"name": "Ann", "city": None}}


def classes(monkeypatch, source):
    module = ModuleType("generated")
    monkeypatch.setitem(sys.modules, "generated", module)
    module.__dict__.update(dataclass=dataclass, Annotated=Annotated, Index=Index)
    exec(f"from __future__ import annotations\nfrom typing import Literal\n{source}", module.__dict__)
    return module


def test_a_union_of_many_classes_that_each_hold_it_is_read(monkeypatch):
    union = " | ".join(f"C{n}" for n in range(20))
    source = "".join(
        f"@dataclass\nclass C{n}:\n kind: Annotated[Literal[{n}], Index()]\n parts: list[{union}]\n"
        for n in range(20)
    )
    module = classes(monkeypatch, source)
    tree = module.C0(0, [module.C7(7, [module.C19(19, [])])])
    assert back(module.C0, tree) == tree


def test_classes_with_countless_paths_are_refused(monkeypatch):
    fields = "".join(f" c{n}: C{n} | None\n" for n in range(20))
    module = classes(monkeypatch, "".join(f"@dataclass\nclass C{n}:\n{fields}" for n in range(20)))
    with pytest.raises(ModelError, match="C0 has more than 10000 paths"):
        model_of(module.C0)


def test_events_may_be_given_as_their_union():
    placed = make_dataclass("Placed", [])
    assert model_of(Touched, placed | Touched).fingerprint == model_of(Touched, [placed, Touched]).fingerprint
    assert model_of(Touched, placed).fingerprint == model_of(Touched, [placed]).fingerprint


def test_a_function_that_cannot_take_its_arguments_is_refused():
    with pytest.raises(ModelError, match="evolve must be a function of a state and an event"):
        AggregateType("shop.order", state=Touched, events=[Touched], evolve=lambda event: event)
    with pytest.raises(ModelError, match="policy must be a function of a caller"):
        model_of(Touched, policy=lambda: None)


@pytest.mark.parametrize("sensitive", [False, True])
def test_a_traceback_quotes_no_value_of_a_model_that_has_a_sensitive_one(sensitive):
    cls = define("dataclass", "Joined", phone=Annotated[str, Sensitive()] if sensitive else str)
    event(revision=2, upcast=lambda body, revision: int(body["phone"]))(cls)
    model = AggregateType("crm.user", state=cls, events=[cls], evolve=lambda _, joined: int(joined.phone))
    phone = "555-0001"
    stored = b'[{"name":"Joined","revision":1,"body":{"phone":"%b"}}]' % phone.encode()
    for fail in (lambda: model.fold.apply(None, [cls(phone)]), lambda: model.event_codec.decode(stored)):
        with pytest.raises(WowError) as caught:
            fail()
        text = "".join(traceback.format_exception(caught.value))
        assert (phone in text) is not sensitive
        assert "ValueError" in text
        assert "in <lambda>\n" in "".join(traceback.format_tb(caught.value.__cause__.__traceback__))


@dataclass
class Address:
    street: str


def test_a_class_in_a_function_names_its_neighbours_before_the_modules():
    hidden = Annotated[str, Sensitive()]

    @dataclass
    class Address:
        street: "hidden"

    @dataclass
    class Customer:
        home: "Address"

    model = model_of(Customer)
    record = record_of(model, Customer(Address("Elm")))
    assert model.snapshots.rows([record], False)[0].state == Customer(Address("***"))
    assert model.snapshots.unmasked(record).state == Customer(Address("Elm"))


@pytest.mark.parametrize("base", [object, pydantic.BaseModel])
def test_a_field_that_is_declared_again_keeps_its_mark(base):
    decorate = dataclass if base is object else lambda cls: cls

    @decorate
    class Person(base):
        phone: Annotated[str, Sensitive()] | None
        city: Annotated[str, Sensitive()]

    @decorate
    class Guest(Person):
        phone: str = "555"
        city: Annotated[str, Sensitive(keep_prefix=1)] = "Oslo"

    assert back(Guest, Guest()) == Guest(phone="***", city="O***")


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are deferred since Python 3.14")
@pytest.mark.parametrize("decorate", [dataclass, attrs.define])
def test_a_deferred_annotation_that_names_nothing_is_a_model_error(decorate):
    @decorate
    class Order:
        buyer: Missing  # noqa: F821

    with pytest.raises(ModelError, match=r"state\.buyer: the annotation 'Missing' cannot be resolved"):
        model_of(Order)
