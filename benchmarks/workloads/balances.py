"""A projection of the orders workload: how many orders each customer has, and what is unpaid."""

from dataclasses import dataclass
from decimal import Decimal

from benchmarks.workloads.orders import Moved, Order, Placed
from wowquery import Snapshot


@dataclass(frozen=True)
class Balance:
    orders: int
    owed: Decimal


def key(event: Placed | Moved, source: Snapshot[Order]) -> str | None:
    return source.state.customer if isinstance(event, Placed) or event.status == "PAID" else None


def evolve(balance: Balance | None, event: Placed | Moved, source: Snapshot[Order]) -> Balance:
    balance = balance or Balance(0, Decimal(0))
    if isinstance(event, Placed):
        return Balance(balance.orders + 1, balance.owed + source.state.total)
    return Balance(balance.orders, balance.owed - source.state.total)
