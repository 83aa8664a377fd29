"""The application's one aggregate type."""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Annotated, Literal

from wowquery import AggregateType, Index, Sensitive


@dataclass(frozen=True)
class Order:
    status: Annotated[Literal["OPEN", "PAID"], Index(then=["state.total"])]
    total: Decimal
    phone: Annotated[str, Sensitive(keep_suffix=4)]


@dataclass(frozen=True)
class Placed:
    total: Decimal
    phone: str


@dataclass(frozen=True)
class Paid: ...


def evolve(order: Order | None, event: Placed | Paid) -> Order:
    if isinstance(event, Placed):
        return Order("OPEN", event.total, event.phone)
    assert order is not None
    return replace(order, status="PAID")


orders = AggregateType("shop.order", state=Order, events=[Placed, Paid], evolve=evolve)
