"""The sample shop's projection: what each customer has paid, folded from the events of all its orders."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from wowquery.demo.customers import customers
from wowquery.demo.orders import Order, Paid, orders
from wowquery.model.markers import Ref
from wowquery.model.projection import Projection
from wowquery.model.results import Snapshot


@dataclass(frozen=True)
class Spending:
    """The number and the total of one customer's paid orders."""

    customer: Annotated[str, Ref(customers.name)]
    orders: int
    total: Decimal


def key(event: object, order: Snapshot[Order]) -> str | None:
    """Return the id of the row that an order's event feeds. Only `Paid` feeds one."""
    return order.state.customer if isinstance(event, Paid) else None


def evolve(spent: Spending | None, event: Paid, order: Snapshot[Order]) -> Spending:
    """Return a customer's spending after one more order is paid. `spent` is `None` before the first."""
    spent = spent or Spending(order.state.customer, 0, Decimal(0))
    return Spending(spent.customer, spent.orders + 1, spent.total + order.state.total)


spending = Projection(
    "shop.spending", state=Spending, sources=[orders], key=key, evolve=evolve, owner=lambda it: it.customer
)
