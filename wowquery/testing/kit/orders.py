"""A small model, for the cases that are about commits and not about values."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from wowquery import DELETED, AggregateType, Index


@dataclass(frozen=True)
class Order:
    status: Annotated[str, Index(then=["state.total"])]
    total: int
    note: str | None = None


@dataclass(frozen=True)
class Placed:
    total: int
    note: str | None = None


@dataclass(frozen=True)
class Added:
    amount: int


@dataclass(frozen=True)
class Paid: ...


@dataclass(frozen=True)
class Cancelled: ...


@dataclass(frozen=True)
class Botched:
    """`evolve` raises for it, or else forgets to return."""

    loudly: bool


def evolve(order: Any, event: object) -> Any:
    match event:
        case Placed(total, note):
            return Order("OPEN", total, note)
        case Added(amount):
            return replace(order, total=order.total + amount)
        case Paid():
            return replace(order, status="PAID")
        case Cancelled():
            return DELETED
        case Botched(loudly=True):
            raise ValueError("botched")
    return None


def order_type(**changes: Any) -> AggregateType[Any]:
    """The model, as another version of the code has it."""
    declared = {"state": Order, "events": [Placed, Added, Paid, Cancelled, Botched], "evolve": evolve}
    return AggregateType("kit.order", **{**declared, **changes})


orders = order_type()
