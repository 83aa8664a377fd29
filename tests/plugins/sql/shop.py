"""The model and the planes that the SQL stores' own tests use."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated

from tests.planes import plane_for
from tests.servers import postgres
from wowquery import AggregateType, Caller, Commit, Text


@dataclass(frozen=True)
class Line:
    sku: str
    quantity: int = 1


@dataclass(frozen=True)
class Order:
    status: str = "OPEN"
    total: Decimal = Decimal(0)
    weight: float = 0.0
    rank: int | None = None
    title: str = ""
    note: Annotated[str, Text()] = ""
    tags: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)


@dataclass(frozen=True)
class Saved:
    order: Order


def order_type(*indexes, revision=1):
    return AggregateType(
        "shop.order",
        state=Order,
        events=[Saved],
        evolve=lambda _, event: event.order,
        indexes=indexes,
        revision=revision,
    )


orders = order_type(
    ["state.status", "state.total"],
    ["state.rank"],
    ["state.title"],
    ["state.tags"],
    ["state.labels.colour"],
    ["state.lines.sku"],
)


def plane_on(url, model=orders, *, store=None, **wow):
    query = {"max-wait": "60s", "state": {"min-version-wait": "60s"}, **wow.pop("query", {})}
    overrides = {"stores": {"main": {"url": url, **(store or {})}}, "query": query, **wow}
    return plane_for([model], **overrides)


async def save(plane, id, **state):
    return await plane.append("shop.order", id, [Saved(Order(**state))], tenant="acme")


async def save_all(plane, states, tenant="acme"):
    commits = [Commit(id, [Saved(state)], tenant=tenant) for id, state in states.items()]
    await plane.append_all("shop.order", commits)


def snapshots(plane, **scope):
    return plane.api.of(Caller(tenant="acme", **scope)).snapshots("shop.order")


def ids(rows):
    return [row.aggregate_id for row in rows]


def execute(url, statement):
    if not url.startswith("sqlite"):
        return postgres.execute(url, statement)
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None, timeout=30)) as file:
        return file.execute(statement).fetchall()


def tables(url):
    if url.startswith("sqlite"):
        return [name for (name,) in execute(url, "SELECT name FROM sqlite_master WHERE type = 'table'")]
    return [name for (name,) in execute(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")]


def snapshot_table(url):
    return min((name for name in tables(url) if "snapshots" in name), key=len)


async def eventually(condition):
    async with asyncio.timeout(60):
        while not await asyncio.to_thread(condition):
            await asyncio.sleep(0.01)
