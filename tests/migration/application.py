"""An application that runs on the released wowquery and on this one, so it imports no test code."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated

from wowquery import (
    AggregateType,
    Commit,
    Committed,
    QueryPlane,
    Text,
    load_settings,
    query,
    receive,
    workflow,
)

ODD_ID = "it's \0 \U0010ffff"
BULK = 30


@dataclass(frozen=True)
class Order:
    total: int
    note: Annotated[str, Text()] = ""
    tags: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Added:
    amount: int
    note: str = ""


def evolve(order: Order | None, event: Added) -> Order:
    return Order(event.amount + (order.total if order else 0), event.note, event.note.split())


def order_type(name, **options):
    return AggregateType(name, state=Order, events=[Added], evolve=evolve, **options)


@workflow("office.approval")
class Approval:
    def __init__(self) -> None:
        self.names: list[str] = []

    async def run(self, needed: int) -> None:
        while len(self.names) < needed:
            self.names.append((await receive("approve"))["by"])

    @query
    def approvers(self) -> list[str]:
        return self.names


class Journal:
    """A source that notes the positions that it is read from."""

    def __init__(self, *more):
        first = [Committed(id, [Added(1)], version=1, tenant="acme") for id in ("kept", "erased")]
        self.entries = [*first, None, *more]
        self.read_after = []

    async def read(self, after, limit):
        self.read_after.append(after)
        start = after or 0
        return [(it, position) for position, it in enumerate(self.entries[start : start + limit], start + 1)]

    async def head(self):
        return len(self.entries)

    async def reached(self, position, head):
        return position >= head


def shop(revision=2):
    return order_type("shop.order", indexes=[["state.total"], ["state.tags"]], revision=revision)


def every_model(journal=None):
    return [
        shop(),
        order_type("shop.refund"),
        order_type("shop.unused"),
        order_type("bank.entry", source=journal or Journal()),
        Approval,
    ]


def plane_of(models, wow):
    return QueryPlane(models, settings=load_settings([], environ={}, overrides={"wow": wow}))


def day(number):
    return datetime(2024, 1, number, tzinfo=UTC)


async def fill(wow):
    """Leaves two generations of the orders, and a staged one."""
    async with plane_of([shop(revision=1)], wow) as plane:
        await _fill_orders(plane)
    async with plane_of(every_model(), wow) as plane:
        for number in (1, 4, 8):
            await plane.append("shop.refund", "r", [Added(number)], tenant="acme", time=day(number))
        await plane.api.trusted().strong().snapshots("bank.entry").count()
        await plane.erase("bank.entry", "erased", tenant="acme")
        await plane.start(Approval, "run", {"needed": 2}, tenant="acme")
        await plane.signal(Approval, "run", "approve", {"by": "ann"}, tenant="acme")
        await _abandon_a_rebuild(plane)
        return await contents(plane)


async def _fill_orders(plane):
    async def add(id, amount, note="", tenant="acme", **options):
        await plane.append("shop.order", id, [Added(amount, note)], tenant=tenant, **options)

    await add("a", 1, owner="ann", space="north", operator="clerk", request_id="first", time=day(2))
    await add("a", 2, "red kite", time=day(6))
    await add("a", 40, tenant="globex", owner="bob", request_id="first", time=day(3))
    await add(ODD_ID, 5, request_id=ODD_ID, time=day(6))
    await add("gone", 6, "secret", time=day(7))
    await add("again", 7, "secret", time=day(9))
    for id in ("gone", "again"):
        await plane.erase("shop.order", id, tenant="acme")
    await add("again", 8, time=day(5))
    await plane.append_all("shop.order", [Commit(n, [Added(100)], tenant="bulk") for n in range(BULK)])


async def _abandon_a_rebuild(plane):
    def stop(position, head):
        raise InterruptedError

    try:
        await plane.rebuild("shop.order", on_progress=stop)
    except InterruptedError:
        return
    raise AssertionError("the rebuild was to stay staged")


async def contents(plane):
    """All that the plane shows of each model, as JSON values."""
    found = {}
    for name in await plane.status():
        reader = plane.api.trusted().strong()
        found[name] = {
            "commits": [_commit(*each) async for each in plane.commits(name)],
            "snapshots": sorted(map(_snapshot, await reader.snapshots(name).list())),
            "events": await reader.events(name).count(),
        }
    return found


def _commit(commit, position):
    names = "tenant", "id", "version", "time", "owner", "space", "operator", "request_id"
    return [position, *(repr(getattr(commit, name)) for name in names), repr(list(commit.events))]


def _snapshot(row):
    return [repr(each) for each in (row.tenant_id, row.aggregate_id, row.version, row.owner_id, row.state)]
