"""Customers, and the orders workload with a reference to them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import Annotated

from benchmarks.workloads import orders
from wowquery import AggregateType, Commit, Index, Ref

_ORDERS_FOR_EACH = 20
_COUNTRIES = "NO", "PE", "IN", "PL", "CA"


@dataclass(frozen=True)
class Customer:
    name: Annotated[str, Index()]
    country: str
    email: str


@dataclass(frozen=True)
class ReferringOrder(orders.Order):
    customer: Annotated[str, Ref("bench.customers")]


def customer_commits(order_count: int) -> Iterator[Commit]:
    """Each tenant's customers, whose names are in another order than their ids."""
    chance = Random(1)
    for tenant in dict.fromkeys(orders.TENANTS):
        for number in range(order_count // _ORDERS_FOR_EACH):
            name = "".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=12)).title()
            customer = Customer(name, chance.choice(_COUNTRIES), f"{name.lower()}@example.com")
            yield Commit(f"customer-{number}", [customer], tenant=tenant)


def _order_commits(count: int) -> Iterator[Commit]:
    chance = Random(1)
    for commit in orders.commits(count):
        first, *rest = commit.events
        assert isinstance(first, orders.Placed)
        customer = f"customer-{chance.randrange(count // _ORDERS_FOR_EACH)}"
        yield replace(commit, events=[replace(first, customer=customer), *rest])


def _evolve(order: orders.Order | None, event: orders.Placed | orders.Moved) -> ReferringOrder:
    return ReferringOrder(**vars(orders.evolve(order, event)))


REFERRING_ORDERS = replace(orders.ORDERS, commits=_order_commits, evolve=_evolve, state=ReferringOrder)

customers = AggregateType("bench.customers", state=Customer, events=[Customer], evolve=lambda _, event: event)
