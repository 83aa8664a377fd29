"""An application, with the habits that real ones have."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum
from typing import Annotated
from urllib.parse import urlsplit
from uuid import UUID

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, DomainEvent, event
from eventsourcing.persistence import Transcoding

from wowquery import Sensitive


class Status(StrEnum):
    OPEN = "open"
    PAID = "paid"


class Money:
    """Only the application's transcoder knows how to store it."""

    def __init__(self, amount):
        self.amount = amount


class MoneyAsText(Transcoding):
    type, name = Money, "money"

    def encode(self, obj):
        return str(obj.amount)

    def decode(self, data):
        return Money(Decimal(data))


class Line:
    """No event holds one."""

    def __init__(self, sku, price):
        self.sku, self.price = sku, price


class Order(Aggregate):
    @event("Placed")
    def __init__(self, shop: str, buyer: str | None, notes: list[str], phone: str = "5550001234"):
        self.shop, self.buyer, self.notes, self.phone = shop, buyer, notes, phone
        self._lines = []
        self._status = Status.OPEN

    @property
    def total(self) -> Decimal:
        return sum((line.price for line in self._lines), Decimal(0))

    @property
    def status(self) -> Status:
        return self._status

    @event("LineAdded")
    def add(self, sku: str, price: Money):
        self._lines.append(Line(sku, price.amount))
        self.notes.append(sku)

    @event("Marked")
    def mark(self, status: Status):
        self._status = status

    @event("Transferred")
    def transfer(self, shop: str, buyer: str | None):
        self.shop, self.buyer = shop, buyer

    class Discarded(Aggregate.Event):
        def mutate(self, aggregate):
            super().mutate(aggregate)


class RushOrder(Order):
    INITIAL_VERSION = 0


class Customer(Aggregate):
    name: str

    @event("Renamed")
    def rename(self, name: str):
        self.name = name


class Logged(DomainEvent):
    order: UUID


class Touched(Aggregate.Event):
    """Any aggregate may trigger it."""

    reason: str


class Shop(Application[UUID]):
    def register_transcodings(self, transcoder):
        super().register_transcodings(transcoder)
        transcoder.register(MoneyAsText())

    def place(self, shop="x", buyer="ann", *prices, cls=Order):
        order = cls(shop, buyer, ["new"], "5550001234")
        self.save(order)
        for price in prices:
            order.add(f"sku-{price}", Money(Decimal(price)))
        self.save(order)
        return order


@dataclass(frozen=True)
class LineState:
    sku: str
    price: Decimal


@dataclass(frozen=True)
class OrderState:
    status: Status
    total: Decimal
    lines: tuple[LineState, ...]
    notes: list[str]
    phone: Annotated[str, Sensitive(keep_suffix=4)]


def on_sqlite(path):
    return {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(path)}


def on_postgres(url):
    parts = urlsplit(url)
    return {
        "PERSISTENCE_MODULE": "eventsourcing.postgres",
        "POSTGRES_DBNAME": parts.path[1:],
        "POSTGRES_HOST": parts.hostname,
        "POSTGRES_PORT": str(parts.port),
        "POSTGRES_USER": parts.username,
        "POSTGRES_PASSWORD": parts.password or "unused",
    }
