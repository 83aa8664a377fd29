"""The models that the tests of references share: invoices, which name customers and tags, and balances."""

from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated

from tests.gateway.shop import NOW, PHONE
from wowquery import DELETED, AggregateType, Commit, Projection, Ref, Sensitive
from wowquery.testing import memory_plane


@dataclass(frozen=True)
class Customer:
    name: str
    rank: int = 0
    phone: Annotated[str, Sensitive(keep_suffix=4)] = PHONE
    parent_id: Annotated[str | None, Ref("crm.customer")] = None


@dataclass(frozen=True)
class Tag:
    label: str


@dataclass(frozen=True)
class Invoice:
    customer_id: Annotated[str | None, Ref("crm.customer")] = None
    total: int = 0
    tag_ids: Annotated[list[str], Ref("crm.tag")] = field(default_factory=list)
    due: date = date(2025, 1, 31)


@dataclass(frozen=True)
class Closed: ...


def _type(name, state, **options):
    def evolve(_, event):
        return DELETED if isinstance(event, Closed) else event

    return AggregateType(name, state=state, **{"events": [state, Closed], "evolve": evolve, **options})


def customer_type(**options):
    return _type("crm.customer", Customer, **options)


customers, tags, invoices = customer_type(), _type("crm.tag", Tag), _type("billing.invoice", Invoice)


@dataclass(frozen=True)
class Balance:
    customer_id: Annotated[str, Ref("crm.customer")]
    owed: int


balances = Projection(
    "billing.balance",
    state=Balance,
    sources=[invoices],
    key=lambda _, source: source.state.customer_id,
    evolve=lambda balance, event, _: Balance(
        event.customer_id, (balance.owed if balance else 0) + event.total
    ),
)


@balances.query()
def owes_more(balance: Balance, than: int) -> bool:
    return balance.owed > than


ROWS = {
    "crm.customer": {"ann": Customer("Ann", 1), "bob": Customer("Bob", 2, parent_id="ann")},
    "crm.tag": {"new": Tag("New"), "big": Tag("Big")},
    "billing.invoice": {
        "i1": Invoice("bob", 10, ["big", "lost", "new", "big"]),
        "i2": Invoice("ann", 20, ["new"]),
        "i3": Invoice("nobody", 30),
        "i4": Invoice(None, 40),
    },
}
NAMES = ["Bob", "Ann", None, None]
"""The name of each invoice's customer."""
WITH_CUSTOMER = {"kind": "list", "include": ["customer"]}


async def store(plane, model, states, tenant="acme", **scope):
    await plane.append_all(model, [Commit(id, [it], tenant=tenant, **scope) for id, it in states.items()])


def billing_plane(customers=customers, *, budget=None, query=None, **wow):
    query = {**(query or {}), **({"budgets": {"in-process": budget, "http": budget}} if budget else {})}
    return memory_plane(
        [customers, tags, invoices], clock=lambda: NOW, overrides={"wow": {"query": query, **wow}}
    )


@asynccontextmanager
async def billing(*models, **settings):
    """An open plane with `ROWS` in the tenant acme."""
    async with billing_plane(*models, **settings) as plane:
        for model, states in ROWS.items():
            await store(plane, model, states)
        yield plane


def acme(plane, model=invoices):
    return plane.api.trusted(tenant="acme").snapshots(model)


def names(rows):
    """The name of each typed or JSON row's included customer."""
    found = [row["refs"]["customer"] for row in rows]
    return [each and each["state"]["name"] for each in found]
