"""Makes up the sample shop's customers and orders, and opens a temporary plane that holds them."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from wowquery.demo.customers import Registered, customers
from wowquery.demo.orders import Cancelled, OrderLine, Paid, Placed, Shipped, orders
from wowquery.demo.spending import spending
from wowquery.model.commits import Commit
from wowquery.plane import QueryPlane
from wowquery.settings import load_settings

TENANTS = ("acme", "globex")

_ORDERS = 300
_PLACES = ("Harbour", "Station", "Market", "Garden", "Bridge", "Castle", "Meadow", "Corner")
_TRADES = ("Bakery", "Bistro", "Canteen", "Hotel", "Tearoom")
_NAMES = [f"{place} {trade}" for trade in _TRADES for place in _PLACES]
_COUNTRIES = ("Norway", "Peru", "Japan", "Kenya", "Norway")
_OPENING = datetime(2025, 1, 6, 10, tzinfo=UTC)
_PRICES = {"kettle": "39.90", "teapot": "24.50", "mug": "8.25", "grinder": "89.00", "scale": "31.75"}
_SHIPPED: tuple[object, ...] = (Paid(), Shipped())
_LATER_EVENTS = (*[_SHIPPED] * 5, *[(Paid(),)] * 3, (), (), (Cancelled(),))
"""What may follow `Placed`. Each is listed as often as it is likely."""


@asynccontextmanager
async def open_shop() -> AsyncIterator[QueryPlane]:
    """Open a plane on a temporary SQLite file, and fill it with the customers and their orders.

    No setting is read from the working directory or the environment.
    """
    with TemporaryDirectory(prefix="wowquery-demo-") as folder:
        wow = {
            "stores": {"main": {"url": f"sqlite:///{Path(folder) / 'shop.db'}"}},
            "query": {"dataset": {"config-directory": folder}},
            "http": {"console": {"enabled": True}},
            "catalog": {"directory": folder},
        }
        settings = load_settings([], environ={}, overrides={"wow": wow})
        async with QueryPlane([orders, customers, spending], settings=settings) as plane:
            await plane.append_all(customers, registrations())
            await plane.append_all(orders, commits())
            yield plane


def registrations() -> Iterator[Commit]:
    """Make up the customers' commits. Each customer owns its own record, as it does its orders."""
    for person, name in enumerate(_NAMES, 1):
        tenant, customer = _tenant_and_id(person)
        event = Registered(name, _COUNTRIES[person % len(_COUNTRIES)])
        yield Commit(customer, [event], tenant=tenant, owner=customer, time=_OPENING)


def commits() -> Iterator[Commit]:
    """Make up the orders' commits, which are the same every time."""
    random = Random(1)
    for number in range(1, _ORDERS + 1):
        person = 1 if number == 1 else random.randint(1, len(_NAMES))
        tenant, customer = _tenant_and_id(person)
        products = random.sample(list(_PRICES), random.randint(1, 3))
        lines = [OrderLine(product, random.randint(1, 4), Decimal(_PRICES[product])) for product in products]
        placed = _OPENING + timedelta(hours=14 * (number - 1))
        later = _SHIPPED if number == 1 else random.choice(_LATER_EVENTS)
        for day, event in enumerate((Placed(customer, f"20255501{person:02}", lines), *later)):
            time = placed + timedelta(days=day)
            yield Commit(f"order-{number}", [event], tenant=tenant, owner=customer, time=time)


def _tenant_and_id(person: int) -> tuple[str, str]:
    return TENANTS[person % 3 == 0], f"customer-{person}"
