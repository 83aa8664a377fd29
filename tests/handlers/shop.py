"""An aggregate type for each test to put its own handlers on."""

import threading
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated

from wowquery import DELETED, AggregateType, Sensitive
from wowquery.testing import memory_plane

PHONE, PIN = "5550001234", "pin-9876"


@dataclass
class Order:
    total: Decimal
    lines: list[str] = field(default_factory=list)
    phone: Annotated[str, Sensitive(keep_suffix=4)] = PHONE
    pin: Annotated[str, Sensitive("confidential")] = PIN


@dataclass
class Placed:
    order: Order


@dataclass
class Cancelled: ...


def evolve(_, event):
    return event.order if isinstance(event, Placed) else DELETED


def new_orders(**keywords):
    return AggregateType("shop.order", state=Order, events=[Placed, Cancelled], evolve=evolve, **keywords)


def placed():
    return [Placed(Order(Decimal("120.50"), ["tea"]))]


def plane_of(*models, timeout="30s", **query):
    budgets = {"in-process": {"timeout": timeout}}
    return memory_plane(models, overrides={"wow": {"query": {"budgets": budgets, **query}}})


@asynccontextmanager
async def shop(orders, **query):
    """It has the order o-1."""
    async with plane_of(orders, **query) as plane:
        await plane.append(orders, "o-1", placed())
        yield plane


async def commits(plane):
    return sum(status.commits for status in (await plane.status()).values())


class Gate:
    """Holds handlers until it is opened."""

    def __init__(self):
        self.waiting = []
        self._open = threading.Event()

    def wait(self):
        self.waiting.append(threading.current_thread())
        self._open.wait(60)

    def open(self):
        self._open.set()
