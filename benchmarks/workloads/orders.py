"""The orders workload: made-up orders, with nested objects, a list of lines, decimals and a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random
from typing import Annotated

from pydantic import AfterValidator, BaseModel

from benchmarks.workloads.workload import Workload, last_four
from wowquery import Commit, Sensitive

LARGEST_TENANT = "acme"

TENANTS = [LARGEST_TENANT] * 8 + ["globex", "initech"]
_STATUSES = ["SHIPPED"] * 14 + ["PAID"] * 3 + ["OPEN"] * 2 + ["CANCELLED"]
_CITIES = [("Oslo", "NO"), ("Lima", "PE"), ("Pune", "IN"), ("Kraków", "PL"), ("Québec", "CA")]
_OPENING = datetime(2025, 1, 1, tzinfo=UTC)
_OPEN_AT_ONCE = 1000


@dataclass(frozen=True)
class Address:
    street: str
    city: str
    country: str


@dataclass(frozen=True)
class Line:
    sku: str
    quantity: int
    price: Decimal


@dataclass(frozen=True)
class Placed:
    customer: str
    phone: str
    placed: datetime
    weight: float
    address: Address
    lines: list[Line]


@dataclass(frozen=True)
class Moved:
    status: str


@dataclass(frozen=True)
class Order:
    customer: str
    phone: str
    placed: datetime
    weight: float
    address: Address
    lines: list[Line]
    total: Decimal
    status: str


@dataclass(frozen=True)
class MaskedOrder(Order):
    phone: Annotated[str, Sensitive(keep_suffix=4)]


class AddressModel(BaseModel):
    street: str
    city: str
    country: str


class LineModel(BaseModel):
    sku: str
    quantity: int
    price: Decimal


class OrderModel(BaseModel):
    customer: str
    phone: str
    placed: datetime
    weight: float
    address: AddressModel
    lines: list[LineModel]
    total: Decimal
    status: str


class MaskedOrderModel(OrderModel):
    phone: Annotated[str, AfterValidator(last_four)]


def evolve(order: Order | None, event: Placed | Moved) -> Order:
    if isinstance(event, Placed):
        total = sum((line.price * line.quantity for line in event.lines), Decimal(0))
        return Order(**vars(event), total=total, status="OPEN")
    if order is None:
        raise ValueError("an order is placed first")
    return replace(order, status=event.status)


def placed(chance: Random) -> Placed:
    pick = chance.randrange
    lines = [
        Line(f"sku-{pick(5000)}", pick(1, 5), Decimal(pick(100, 20_000)).scaleb(-2))
        for _ in range(pick(1, 6))
    ]
    return Placed(
        customer=f"customer-{pick(50_000)}",
        phone=f"202555{pick(10_000):04}",
        placed=_OPENING + timedelta(seconds=pick(30_000_000)),
        weight=pick(1, 30_000) / 1000,
        address=Address(f"{pick(1, 400)} Harbour Street", *chance.choice(_CITIES)),
        lines=lines,
    )


def commits(count: int) -> Iterator[Commit]:
    chance = Random(1)
    for number in range(count):
        first, status = placed(chance), chance.choice(_STATUSES)
        events = [first] if status == "OPEN" else [first, Moved(status)]
        yield Commit(f"order-{number:07}", events, tenant=chance.choice(TENANTS), time=first.placed)


def lifecycles(count: int) -> Iterator[Commit]:
    """That many orders, with an event to a commit and 2.25 commits to an order, among those of others."""
    chance = Random(1)
    for start in range(0, count, _OPEN_AT_ONCE):
        ids = [f"order-{number:07}" for number in range(start, min(start + _OPEN_AT_ONCE, count))]
        keys = [(id, chance.choice(TENANTS)) for id in ids]
        yield from (Commit(id, [placed(chance)], tenant=tenant) for id, tenant in keys)
        for status, share in ("PAID", 0.75), ("SHIPPED", 0.5):
            moved = keys[: round(len(keys) * share)]
            yield from (Commit(id, [Moved(status)], tenant=tenant) for id, tenant in moved)


def number_of(id: str) -> int:
    return int(id.removeprefix("order-"))


ORDERS = Workload(
    name="orders",
    commits=commits,
    events=[Placed, Moved],
    evolve=evolve,
    state=Order,
    masked_state=MaskedOrder,
    masked_field="phone",
    pydantic_state=OrderModel,
    masked_pydantic_state=MaskedOrderModel,
    key="status",
    rank="total",
    rank_type=Decimal,
    amount="weight",
)

# Where `wow.models` finds it.
orders = ORDERS.model
