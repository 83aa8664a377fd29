"""A small model of orders, for the tests that are about commits and not about values."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from wowquery import DELETED, AggregateType, Index


@dataclass(frozen=True)
class Order:
    """The state."""

    status: Annotated[str, Index(then=["state.total"])]
    total: int
    note: str | None = None


@dataclass(frozen=True)
class Placed:
    """Starts an order."""

    total: int
    note: str | None = None


@dataclass(frozen=True)
class Added:
    """Raises the total."""

    amount: int


@dataclass(frozen=True)
class Paid:
    """Changes the status."""


@dataclass(frozen=True)
class Cancelled:
    """Deletes the order."""


@dataclass(frozen=True)
class Broken:
    """An event for which `evolve` raises, or else forgets to return."""

    raises: bool


def evolve(order: Any, event: object) -> Any:
    """The state after an event."""
    match event:
        case Placed(total, note):
            return Order("OPEN", total, note)
        case Added(amount):
            return replace(order, total=order.total + amount)
        case Paid():
            return replace(order, status="PAID")
        case Cancelled():
            return DELETED
        case Broken(raises=True):
            raise ValueError("broken")
    return None


def order_type(**changes: Any) -> AggregateType[Any]:
    """The model with some of its declaration changed, as another version of the code would have it."""
    declared = {"state": Order, "events": [Placed, Added, Paid, Cancelled, Broken], "evolve": evolve}
    return AggregateType("kit.order", **{**declared, **changes})


orders = order_type()
