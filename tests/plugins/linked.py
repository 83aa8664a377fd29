"""Orders that refer to customers, for the tests of the stores' joins."""

from dataclasses import dataclass, field
from typing import Annotated

from tests.planes import plane_for
from wowquery import AggregateType, Commit, F, Index, Ref

CUSTOMER = F.refs.customer.state

CustomerId = Annotated[str, Ref("shop.customer")]


@dataclass(frozen=True)
class Customer:
    name: Annotated[str | None, Index()]
    city: str | None = None
    parent_id: CustomerId | None = None


@dataclass(frozen=True)
class Order:
    customer_id: CustomerId | None
    rank: Annotated[int, Index()] = 0
    weight: float = 0.0
    agent_id: Annotated[int, Ref("shop.customer")] = 0
    status: Annotated[str, Index(then=["state.total"])] = "OPEN"
    total: int = 0
    watcher_ids: list[CustomerId] = field(default_factory=list)


customers = AggregateType("shop.customer", state=Customer, events=[Customer], evolve=lambda _, event: event)
orders = AggregateType("shop.order", state=Order, events=[Order], evolve=lambda _, event: event)


def plane_on(url, *, aggregates=None, **store):
    keys = {name.replace("_", "-"): value for name, value in store.items()}
    return plane_for(
        [customers, orders],
        stores={"main": {"url": url, **keys}},
        query={"max-wait": "60s", "count-cache": {"enabled": False}},
        aggregates=aggregates or {},
    )


async def save(plane, model, states, tenant="acme"):
    await plane.append_all(model, [Commit(id, [state], tenant=tenant) for id, state in states.items()])
