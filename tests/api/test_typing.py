"""What a user's type checker sees. Under --strict an ignore that is not needed is an error."""

import re

from tests.type_checking import assert_well_typed

PROGRAM = """
from dataclasses import dataclass
from typing import Any, assert_type

from wowquery import NOBODY, Commit, Decision, QueryPlane, Receipt
from wowquery import (
    AggregateType, Caller, Count, CursorPage, Dataset, EventRecord, F, HistoryEntry, Page, QueryApi, Snapshot
)

@dataclass
class Order:
    total: int

@dataclass
class Placed:
    total: int

def evolve(order: Order | None, event: Placed) -> Order:
    return Order(event.total)

orders = AggregateType("shop.order", state=Order, events=[Placed], evolve=evolve)
prices = Dataset("shop.price", row=Placed, table="prices", shared=True)

@orders.query
def doubled(order: Order) -> int:
    return 2 * order.total

async def read(api: QueryApi) -> None:
    mine = api.of(Caller(tenant="acme")).strong().snapshots(orders)
    assert_type(await mine.first(F.state.total > 1, sort=[F.state.total.desc()]), Snapshot[Order] | None)
    assert_type(await mine.list(), list[Snapshot[Order]])
    assert_type(await mine.paged(), Page[Snapshot[Order]])
    assert_type(await mine.cursor(), CursorPage[Snapshot[Order]])
    assert_type(await mine.count_up_to(5), Count)
    assert_type(await mine.get("o", version=1), Snapshot[Order] | None)
    assert_type(await mine.history("o"), list[HistoryEntry[Order]])
    async for row in mine.stream():
        assert_type(row.state, Order)
    async for pair in mine.stream(with_positions=True):
        assert_type(pair, tuple[Snapshot[Order], str])

    trusted = api.trusted(tenant=1).unbounded()
    assert_type(await trusted.snapshots("shop.order").list(), list[Snapshot[Any]])
    assert_type(await trusted.events(orders).list(), list[EventRecord])
    assert_type(await trusted.dataset(prices).list(), list[Placed])

    assert_type(await trusted.ask(orders, "o", "doubled", returns=int), int)
    assert_type(await trusted.ask(Placed, "o", "doubled", {"a": 1}, returns=list[Order]), list[Order])
    assert_type(await trusted.ask(orders, "o", "doubled"), Any)
    assert_type(doubled(Order(1)), int)

    await trusted.ask(orders, "o", "doubled", reject="closed")  # type: ignore[call-overload]
    (await mine.list())[0].state.totl  # type: ignore[attr-defined]
    await mine.paged(total="all")  # type: ignore[arg-type]
    await trusted.events(orders).get("o")  # type: ignore[attr-defined]
    trusted.snapshots(prices)  # type: ignore[call-overload]
    api.trusted(tenant=None)  # type: ignore[arg-type]

@dataclass
class Paid: ...

def evolve_bill(bill: Order | None, event: Placed | Paid) -> Order:
    return Order(0)

bills = AggregateType("shop.bill", state=Order, events=[Placed, Paid], evolve=evolve_bill)
known_by_state: AggregateType[Order] = bills

def pay(row: Snapshot[Order] | None) -> list[Paid]:
    return [Paid()]

async def settle(row: Snapshot[Order] | None) -> Decision[Placed | Paid]:
    return [Placed(1), Paid(), (orders, Commit("o", [Placed(1)]))]

async def write(plane: QueryPlane, caller: Caller) -> None:
    await plane.append(bills, "b", [Placed(1), Paid()], tenant=caller.tenant)
    plane.api.trusted(tenant=caller.tenant).snapshots(bills)
    await plane.erase(bills, "b", tenant=caller.tenant)
    await plane.erase_tenant(caller.tenant)
    await plane.append(bills, "b", (Paid(),), owner=NOBODY, space=NOBODY)
    await plane.append("shop.order", "o", [Paid()], operator=caller.subject)
    await plane.append(known_by_state, "b", [Paid()])
    await plane.append_all(bills, [Commit("b", [Placed(1), Paid()], tenant=caller.tenant)])
    assert_type(await plane.load(bills, "b", tenant=caller.tenant), Snapshot[Order] | None)
    assert_type(await plane.execute(bills, "b", pay, tenant=caller.tenant), Receipt | None)
    await plane.execute(orders, "o", lambda row: [Placed(row.state.total)] if row else [])
    await plane.execute(orders, "o", lambda row: [Placed(1), (bills, Commit("b", [Paid()]))])
    await plane.execute(bills, "b", settle)
    await plane.execute(bills, "b", lambda row: [Placed(1), Paid()])
    pairs = [(orders, Commit("o", [Placed(1)])), (bills, Commit("b", [Paid()]))]
    assert_type(await plane.append_together(pairs), list[Receipt])

    await plane.append(bills, "b", [Paid()], tenant=None)  # type: ignore[arg-type]
    await plane.append(orders, "o", [Paid()])  # type: ignore[list-item]
    await plane.append_all(orders, [Commit("o", [Paid()])])  # type: ignore[list-item]
    await plane.execute(orders, "o", pay)  # type: ignore[arg-type]
"""


def test_rows_have_the_types_of_their_model(tmp_path):
    assert_well_typed(PROGRAM, tmp_path)


def test_the_blocking_api_has_the_same_types(tmp_path):
    program = re.sub(r"\b(async|await) ", "", PROGRAM).replace(
        "def read(api: QueryApi) -> None:", "def read(plane: BlockingPlane) -> None:\n    api = plane.api"
    )
    assert_well_typed(re.sub("Query(Api|Plane)", "BlockingPlane", program), tmp_path)
