from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar
from uuid import UUID

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typing_extensions import TypeAliasType

from tests.model.models import KINDS, define, model_of, record_of

T = TypeVar("T")
Colour = Enum("Colour", {"RED": "r", "BLUE": "b"})
INTEGERS = st.integers(-(2**63), 2**63 - 1)
DECIMALS = st.builds(
    lambda d, e: Decimal(f"{d}E{e}"), st.integers(1 - 10**34, 10**34 - 1), st.integers(-6176, 6111)
)
FIELDS = {
    "some_text": (str, st.text()),
    "whole": (int | None, st.none() | INTEGERS),
    "ratio": (float, st.floats(allow_nan=False, allow_infinity=False)),
    "money": (Decimal, DECIMALS),
    "at": (datetime, st.datetimes(timezones=st.sampled_from([None, UTC]))),
    "day": (date, st.dates()),
    "clock": (time, st.times()),
    "span": (timedelta, st.timedeltas(timedelta(days=-(10**6)), timedelta(days=10**6))),
    "uid": (UUID, st.uuids()),
    "colour": (Colour, st.sampled_from(Colour)),
    "blob": (bytes, st.binary()),
    "tags": (set[str], st.sets(st.text(), max_size=3)),
    "pair": (tuple[int, bool], st.tuples(INTEGERS, st.booleans())),
    "prices": (dict[str, Decimal], st.dictionaries(st.text(), DECIMALS, max_size=2)),
    "either": (int | str, INTEGERS | st.text()),
}


@cache
def nested(kind):
    inner = define(kind, "Inner", **{name: annotation for name, (annotation, _) in FIELDS.items()})
    outer = define(kind, items=list[inner])
    return inner, outer, model_of(outer)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.fixed_dictionaries({name: each for name, (_, each) in FIELDS.items()}), max_size=2))
def test_generated_values_come_back_equal(kind, items):
    inner, outer, model = nested(kind)
    state = outer(items=[inner(**each) for each in items])
    back = model.snapshots.rows([record_of(model, state)], False)[0].state
    assert back == state == model.state_codec.encode(state).copy
    assert [str(each.money) for each in back.items] == [str(each["money"]) for each in items]


@dataclass
class Tree(Generic[T]):
    value: T
    children: "list[Tree[T]]"


@dataclass
class IntTree(Tree[int]): ...


class Point(NamedTuple):
    x: int


class Extra(TypedDict):
    a: int
    b: NotRequired[str]


class Card(msgspec.Struct, tag=True):
    number: str


class Cash(msgspec.Struct, tag=True): ...


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    full_name: str = pydantic.Field(alias="name")


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    friend: "Dog | None" = None


@pytest.mark.parametrize(
    ("annotation", "value", "key"),
    [
        (Tree[date], Tree(date(1970, 1, 2), []), {"value": 1, "children": []}),
        (IntTree, IntTree(1, [Tree(2, [])]), {"value": 1, "children": [{"value": 2, "children": []}]}),
        (Point, Point(1), {"x": 1}),
        (Extra, {"a": 1}, {"a": 1}),
        (Card | Cash, Card("1"), {"type": "Card", "number": "1"}),
        (Cat | Dog, Cat(name="Tom"), {"kind": "cat", "full_name": "Tom"}),
        (Cat | Dog, Dog(friend=Dog()), {"kind": "dog", "friend": {"kind": "dog", "friend": None}}),
        (NewType("Sku", str), "a", "a"),
        (TypeAliasType("Many", list[T], type_params=(T,))[int], [1], [1]),
        (int | float, 1.0, {"float": 1.0}),
        (float, -0.0, 0.0),
        (float, 3, 3.0),
        (Decimal, 3, Decimal(3)),
        (datetime, datetime(1970, 1, 1, 0, 0, 1), 1_000_000),
        (set[int], {9, 10, -1}, [-1, 9, 10]),
        (dict[int, str], {1: "a"}, {"1": "a"}),
        (Any, {"a": [1, None]}, True),
    ],
)
def test_a_value_has_its_key_and_comes_back(annotation, value, key):
    state = define("dataclass", it=annotation)
    encoded = model_of(state).state_codec.encode(state(value))
    assert repr(encoded.keys["it"]) == repr(key)
    assert encoded.copy == state(value)
