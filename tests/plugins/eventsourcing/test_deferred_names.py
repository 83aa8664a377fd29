"""Annotations whose names only a type checker sees."""

from __future__ import annotations

import decimal
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

import pytest
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

from wowquery import AggregateType, F, ModelError, NotCaughtUp, Sensitive
from wowquery.testing import memory_plane
from wowquery_eventsourcing import follow, infer_state

if TYPE_CHECKING:
    import datetime as dt
    from decimal import Decimal

    from only_stubs import Missing

    Card = Annotated[str, Sensitive(keep_suffix=2)]
    Amounts = list[Decimal]


@dataclass(frozen=True)
class Sale:
    amount: Decimal
    card: Card = "1234"


@dataclass(frozen=True)
class Refund:
    amount: Missing


class Till(Aggregate):
    shared: ClassVar[Missing]
    total: Decimal
    amounts: Amounts

    @event("Rang")
    def ring(self, amount: Decimal, card: Card, day: dt.date | None = None, sale: Sale | None = None):
        self.total += amount
        self.amounts = [*self.amounts, amount]


class Drawer(Aggregate):
    def __init__(self) -> None:
        self.cash: Missing = 0


class Kiosk(Aggregate):
    name: str

    @event("Sold")
    def sell(self, amount: Missing): ...


class Counter(Aggregate):
    name: str

    @event("Refunded")
    def refund(self, refund: Refund): ...


class Audited(Aggregate.Event):
    auditor: Missing


async def test_they_are_resolved_in_states_and_events_with_their_markers():
    app, till, amount = Application(), Till(decimal.Decimal(0), []), decimal.Decimal("2.50")
    till.ring(amount, "1234")
    app.save(till)
    async with memory_plane([tills := follow(app, Till, name="shop.till")]) as plane:
        rows = plane.api.trusted().strong().snapshots(tills)
        assert vars((await rows.first(F.state.total > 2)).state) == {"total": amount, "amounts": [amount]}
        [rang] = (await rows.history(till.id))[-1].events
        assert vars(rang.body) == {"amount": amount, "card": "**34", "day": None, "sale": None}
    assert "Decimal" not in globals()


@pytest.mark.parametrize(
    ("cls", "field"),
    [
        (Drawer, r"Drawer\.cash"),
        (Kiosk, r"Kiosk\.Sold\.amount"),
        (Counter, r"Counter\.Refunded\.refund\.amount"),
    ],
)
def test_one_that_cannot_be_imported_is_named(cls, field):
    with pytest.raises(
        ModelError, match=rf"^{field}: the annotation 'Missing' .*No module named 'only_stubs'"
    ):
        follow(Application(), cls, name="shop.till")


def test_an_attribute_of_such_a_type_may_be_given_another():
    follow(Application(), Drawer, name="shop.drawer", state=infer_state(Drawer, cash=int))


async def test_an_event_of_no_aggregate_is_named_only_if_it_occurs():
    app, till = Application(), Till(decimal.Decimal(0), [])
    tills = follow(app, Till, name="shop.till")
    till.trigger_event(Audited, auditor="ann")
    app.save(till)
    async with memory_plane([tills]) as plane:
        with pytest.raises(NotCaughtUp, match=r"Audited\.auditor: the annotation 'Missing'"):
            await plane.load(tills, till.id)


async def test_a_plain_model_resolves_them_too_and_keeps_the_marker_of_a_base():
    @dataclass(frozen=True)
    class LastSale(Sale):
        card: str = ""

    @dataclass(frozen=True)
    class Sold:
        amount: Decimal

    def evolve(state, sold):
        return LastSale(sold.amount, "1234")

    sales = AggregateType("shop.sale", state=LastSale, events=[Sold], evolve=evolve)
    async with memory_plane([sales]) as plane:
        await plane.append(sales, "s", [Sold(decimal.Decimal("2.50"))])
        row = await plane.api.trusted().snapshots(sales).first(F.state.amount > 2)
    assert row.state == LastSale(decimal.Decimal("2.50"), "**34")
