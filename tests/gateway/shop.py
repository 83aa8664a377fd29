"""The models that the tests of reading share."""

import asyncio
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any
from uuid import UUID

import pytest

from wowquery import DELETED, AggregateType, Epoch, FormerNames, Index, InvalidQuery, Sensitive, Text
from wowquery.stores.memory.records import MemoryRecords
from wowquery.testing import memory_plane

NO_POLLS = {"watch": {"poll-interval": "1h"}}
QUICK = {"watch": {"poll-interval": "2ms"}}
NOW = datetime(2025, 3, 12, 2, 30, tzinfo=UTC)
"""A Wednesday, and still Tuesday in New York."""
PHONE, PIN = "5550001234", "pin-9876"


class Status(Enum):
    OPEN = "OPEN"
    PAID = "PAID"


@dataclass(frozen=True)
class Line:
    sku: Annotated[str, FormerNames("code")]
    quantity: int = 1
    card: Annotated[str | None, Sensitive()] = None


@dataclass(frozen=True)
class Address:
    city: Annotated[str, FormerNames("state.town")]


@dataclass(frozen=True)
class Home:
    city: str


@dataclass(frozen=True)
class Order:
    status: Annotated[Status, Index(then=["state.total"])] = Status.OPEN
    total: Annotated[Decimal, FormerNames("amount")] = Decimal(0)
    items: int | None = None
    weight: float | None = None
    note: Annotated[str | None, Text()] = None
    gift: bool = False
    token: UUID | None = None
    placed: datetime | None = None
    due: date | None = None
    opens: time | None = None
    takes: timedelta | None = None
    seen: Annotated[int | None, Epoch("seconds")] = None
    reference: int | str | None = None
    address: Annotated[Address | None, FormerNames("addr")] = None
    tags: list[str] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    labels: dict[str, str | None] = field(default_factory=dict)
    extra: Any = None
    phone: Annotated[str | None, Sensitive(keep_suffix=4)] = None
    pin: Annotated[str | None, Sensitive("confidential")] = None
    home: Annotated[Home | None, Sensitive()] = None
    aliases: list[Annotated[str, Sensitive()]] = field(default_factory=list)


@dataclass(frozen=True)
class Placed:
    order: Order


@dataclass(frozen=True)
class Paid:
    remark: Annotated[str, Text()] = ""


@dataclass(frozen=True)
class PhoneChanged:
    number: str


@dataclass(frozen=True)
class Removed: ...


def evolve(order, event):
    match event:
        case Placed():
            return event.order
        case Paid():
            return replace(order, status=Status.PAID)
        case PhoneChanged():
            return replace(order, phone=event.number)
    return DELETED


def order_type(name="shop.order", **options):
    events = [Placed, Paid, PhoneChanged, Removed]
    return AggregateType(name, state=Order, events=events, **{"evolve": evolve, **options})


orders = order_type()


@asynccontextmanager
async def shop(states=(), model=orders, *, query=None, budget=None, wow=None, clock=lambda: NOW):
    """A plane with these states in the default tenant. A list of them gets the ids o00, o01 and so on."""
    query = {**(query or {}), **({"budgets": {"in-process": budget}} if budget else {})}
    async with memory_plane(
        [model], clock=clock, overrides={"wow": {"query": query, **(wow or {})}}
    ) as plane:
        named = states if isinstance(states, dict) else {f"o{n:02}": each for n, each in enumerate(states)}
        for id, state in named.items():
            await plane.append(model, id, [Placed(state)])
        yield plane


def everything(plane):
    return plane.api.trusted().snapshots("shop.order")


def ids(rows):
    return [row.aggregate_id for row in rows]


@contextmanager
def refused(*codes, saying=""):
    with pytest.raises(InvalidQuery) as caught:
        yield caught
    assert [violation.code for violation in caught.value.violations] == list(codes), caught.value
    assert saying in str(caught.value)


class Tap:
    """Watches one method of the store in memory, and can hold its calls or make them fail."""

    def __init__(self, monkeypatch, name, owner=MemoryRecords):
        self.calls = []
        self.cancelled = 0
        self.failure = None
        self.gate = asyncio.Event()
        self.gate.set()
        real = getattr(owner, name)

        async def tapped(records, *arguments):
            answer = await real(records, *arguments)
            self.calls.append(arguments)
            try:
                await self.gate.wait()
            except asyncio.CancelledError:
                self.cancelled += 1
                raise
            if self.failure:
                raise self.failure
            return answer

        monkeypatch.setattr(owner, name, tapped)


def coming(answers):
    return asyncio.ensure_future(asyncio.wait_for(anext(answers), 20))


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.001)
