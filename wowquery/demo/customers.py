"""The sample shop's customers, to which its orders refer."""

from dataclasses import dataclass

from wowquery.model.aggregate import AggregateType


@dataclass(frozen=True)
class Customer:
    """The state of a customer."""

    name: str
    country: str


@dataclass(frozen=True)
class Registered:
    """The customer opened an account."""

    name: str
    country: str


def evolve(customer: Customer | None, event: Registered) -> Customer:
    """Return a customer's state after its one event."""
    return Customer(event.name, event.country)


customers = AggregateType("shop.customer", state=Customer, events=[Registered], evolve=evolve)
