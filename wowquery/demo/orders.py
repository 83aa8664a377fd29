"""The shop's model."""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Annotated, Literal

from wowquery.model.aggregate import AggregateType
from wowquery.model.markers import Index, Sensitive

Status = Literal["OPEN", "PAID", "SHIPPED", "CANCELLED"]


@dataclass(frozen=True)
class OrderLine:
    product: str
    quantity: int
    price: Decimal


@dataclass(frozen=True)
class Order:
    customer: str
    status: Annotated[Status, Index(then=["state.total"])]
    total: Decimal
    phone: Annotated[str, Sensitive(keep_suffix=4)]
    lines: list[OrderLine]


@dataclass(frozen=True)
class Placed:
    customer: str
    phone: str
    lines: list[OrderLine]


@dataclass(frozen=True)
class Paid: ...


@dataclass(frozen=True)
class Shipped: ...


@dataclass(frozen=True)
class Cancelled: ...


_STATUS_AFTER: dict[type, Status] = {Paid: "PAID", Shipped: "SHIPPED", Cancelled: "CANCELLED"}


def evolve(order: Order | None, event: Placed | Paid | Shipped | Cancelled) -> Order:
    if isinstance(event, Placed):
        total = sum((line.price * line.quantity for line in event.lines), Decimal(0))
        return Order(event.customer, "OPEN", total, event.phone, event.lines)
    if order is None:
        raise ValueError("an order is placed first")
    return replace(order, status=_STATUS_AFTER[type(event)])


orders = AggregateType("shop.order", state=Order, events=[Placed, Paid, Shipped, Cancelled], evolve=evolve)
