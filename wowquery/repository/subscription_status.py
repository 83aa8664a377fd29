"""What `plane.subscriptions()` and `wowquery subscriptions` report: how far each subscription has got."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ParkedAggregate:
    """An aggregate that a subscription has parked. `version` is that of its first undelivered commit."""

    model: str
    tenant: str
    id: str
    version: int
    reason: str


@dataclass(frozen=True)
class SubscriptionStatus:
    """One subscription's status, as its store has it."""

    name: str
    store: str
    positions: dict[str, int]
    """How far it is in the log of each of its models, by the model's name."""
    lag: int
    """How many positions that is behind the logs' heads. The commits of parked aggregates do not count."""
    error: str | None = None
    """Why it does not go on."""
    parked: tuple[ParkedAggregate, ...] = ()
    """The first 100 aggregates that are parked."""
    parked_total: int = 0
