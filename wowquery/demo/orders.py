"""The sample shop's orders: an order's state, its events, and how they are folded."""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Annotated, Literal

from wowquery.demo.customers import customers
from wowquery.model.aggregate import AggregateType
from wowquery.model.markers import Index, Ref, Sensitive

Status = Literal["OPEN", "PAID", "SHIPPED", "CANCELLED"]


@dataclass(frozen=True)
class OrderLine:
    """A quantity of one product, at a price for each."""

    product: str
    quantity: int
    price: Decimal


@dataclass(frozen=True)
class Order:
    """The state of an order."""

    customer: Annotated[str, Ref(customers.name)]
    status: Annotated[Status, Index(then=["state.total"])]
    total: Decimal
    phone: Annotated[str, Sensitive(keep_suffix=4)]
    lines: list[OrderLine]


@dataclass(frozen=True)
class Placed:
    """A customer placed the order. It is every order's first event."""

    customer: str
    phone: str
    lines: list[OrderLine]


@dataclass(frozen=True)
class Paid:
    """The order was paid for."""


@dataclass(frozen=True)
class Shipped:
    """The order was sent to the customer."""


@dataclass(frozen=True)
class Cancelled:
    """The order was called off."""


_STATUS_AFTER: dict[type, Status] = {Paid: "PAID", Shipped: "SHIPPED", Cancelled: "CANCELLED"}


def evolve(order: Order | None, event: Placed | Paid | Shipped | Cancelled) -> Order:
    """Return an order's state after an event. `order` is `None` before the first one."""
    if isinstance(event, Placed):
        total = sum((line.price * line.quantity for line in event.lines), Decimal(0))
        return Order(event.customer, "OPEN", total, event.phone, event.lines)
    if order is None:
        raise ValueError("an order is placed first")
    return replace(order, status=_STATUS_AFTER[type(event)])


orders = AggregateType("shop.order", state=Order, events=[Placed, Paid, Shipped, Cancelled], evolve=evolve)
