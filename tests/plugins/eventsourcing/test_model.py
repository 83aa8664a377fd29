from dataclasses import dataclass
from decimal import Decimal
from typing import ClassVar

import pytest
from eventsourcing.application import Application
from eventsourcing.cryptography import AESCipher
from eventsourcing.domain import Aggregate, event
from pydantic import BaseModel

from tests.plugins.eventsourcing.shop import Customer, Line, Order, Shop, Status, Touched
from wowquery import F, ModelError, NotCaughtUp
from wowquery.model.versions.code_digest import library_names
from wowquery.testing import memory_plane
from wowquery_eventsourcing import follow


class Bare(Aggregate):
    @event("Made")
    def __init__(self, size):
        self.size = size


class Empty(Aggregate): ...


class Odd(Aggregate):
    KINDS: ClassVar[int] = 2
    line: Line


async def first(model, filter=None):
    async with memory_plane([model]) as plane:
        await plane.load(model, "any")
        return await plane.api.trusted().snapshots(model).first(filter)


async def test_a_state_comes_from_annotations_and_properties():
    shop = Shop()
    shop.place("x", "ann", "1.50")
    shop.save(Customer("Ann"))
    order = await first(follow(shop, Order, name="shop.order"), F.state.total > 1)
    assert (order.state.total, order.state.status, order.state.buyer) == (Decimal("1.50"), Status.OPEN, "ann")
    assert vars((await first(follow(shop, Customer, name="shop.customer"))).state) == {"name": "Ann"}


async def test_a_state_may_be_a_pydantic_model_with_fields_that_come_later():
    class Summary(BaseModel):
        total: Decimal
        coupon: str = "none"

    shop = Shop()
    shop.place("x", "ann", "2")
    assert (await first(follow(shop, Order, name="shop.order", state=Summary))).state == Summary(total=2)


async def test_keys_that_their_declared_type_refuses_come_back_as_text():
    @dataclass
    class Sizes:
        size: dict

    app, bare = Application(), Bare({})
    app.save(bare)
    model = follow(app, Bare, name="app.bare", state=Sizes)
    assert model.state_codec.encode(Sizes({1: 2, bare.id: 3}), lenient=True).copy == Sizes(
        {"1": 2, str(bare.id): 3}
    )


async def test_a_field_that_the_aggregate_lacks_is_named():
    @dataclass
    class Mistyped:
        totl: Decimal

    shop = Shop()
    shop.place()
    with pytest.raises(NotCaughtUp, match=r"state\.totl: Order has no such attribute"):
        await first(follow(shop, Order, name="shop.order", state=Mistyped))


async def test_an_aggregate_without_a_tenant_goes_to_none():
    shop = Shop()
    shop.place("x", None)
    with pytest.raises(NotCaughtUp, match="tenant: is None"):
        await first(follow(shop, Order, name="shop.order", tenant=lambda order: order.buyer))


async def test_bodies_hold_unannotated_fields_and_those_of_the_classes_given():
    @dataclass
    class Size:
        size: int

    app, bare = Application(), Bare(3)
    bare.trigger_event(Touched, reason="why")
    app.save(bare)
    model = follow(app, Bare, name="app.bare", state=Size, events=[Touched])
    async with memory_plane([model]) as plane:
        history = await plane.api.trusted().strong().snapshots(model).history(bare.id)
    assert [vars(entry.events[0].body) for entry in history] == [{"size": 3}, {"reason": "why"}]


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((Shop(), Empty), {}, "Empty has no public attributes or properties: pass state="),
        ((Shop(), Odd), {}, r"^Odd\.line: its type cannot be stored: pass state=[^;]*$"),
        ((Shop, Order), {}, "app: give an instance"),
        ((Shop(), Line), {}, "aggregate_class: give a subclass"),
        ((Shop(), Order), {"tenant": "shop"}, "tenant: give a function"),
        ((Shop(), Order), {"revision": 0}, "revision must be"),
    ],
)
def test_a_model_that_cannot_work_is_refused(arguments, keywords, message):
    with pytest.raises(ModelError, match=message):
        follow(*arguments, name="shop.order", **keywords)


async def test_encrypted_events_are_imported_only_if_plain_text_is_allowed():
    shop = Shop(
        {
            "CIPHER_TOPIC": "eventsourcing.cryptography:AESCipher",
            "CIPHER_KEY": AESCipher.create_key(32),
            "COMPRESSOR_TOPIC": "eventsourcing.compressor:ZlibCompressor",
        }
    )
    shop.place("x", "ann", "4")
    with pytest.raises(ModelError, match="allow_plaintext"):
        follow(shop, Order, name="shop.order")
    assert (await first(follow(shop, Order, name="shop.order", allow_plaintext=True))).state.total == 4


class Parcel(Aggregate):
    def __init__(self):
        self._label = "raw"

    @property
    def label(self) -> str:
        return self._carrier + self._label


async def test_a_property_without_a_value_is_null_and_not_the_attribute_behind_it():
    app = Application()
    app.save(Parcel())
    assert (await first(follow(app, Parcel, name="post.parcel"))).state.label is None


def test_the_name_by_which_stored_fingerprints_know_the_fold_stays_the_same():
    model = follow(Shop(), Customer, name="shop.customer")
    assert "wowquery_eventsourcing.mutate" in library_names(model.code_of_state)
