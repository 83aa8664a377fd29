"""The private names of other libraries that the model package reads. A test here fails when one moves."""

import dataclasses
from typing import ClassVar

import attrs
import msgspec
import pytest

from tests.model.models import model_of
from wowquery.model.schema.class_adapters import adapter_for
from wowquery.model.versions.inspection import fields_of


def test_a_struct_s_default_factory_is_found():
    def first():
        return [1]

    class Basket(msgspec.Struct):
        items: list[int] = msgspec.field(default_factory=first)

    assert adapter_for(Basket).fields()[0].factory is first
    assert first in fields_of(Basket)


def test_a_class_variable_is_told_from_a_dataclass_s_field():
    @dataclasses.dataclass
    class Basket:
        limit: ClassVar[int] = 3
        size: int

    assert "size" in fields_of(Basket)
    assert "limit" not in fields_of(Basket)


@pytest.mark.parametrize("slots", [True, False])
@pytest.mark.parametrize("frozen", [True, False])
def test_an_attrs_class_that_caches_its_hash_can_be_hashed_once_decoded(frozen, slots):
    @attrs.define(frozen=frozen, slots=slots, unsafe_hash=True, cache_hash=True)
    class Point:
        x: int

    assert hash(model_of(Point).state_codec.encode(Point(1)).copy) == hash(Point(1))
