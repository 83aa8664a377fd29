"""Measures concurrent and bulk appends, against the `eventsourcing` library with a projection.

Orders are placed and then paid. The clock stops when all are durable and can be queried.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from itertools import count
from random import Random
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID, uuid4

import sqlalchemy as sa
from eventsourcing.application import Application

from benchmarks.peers.eventsourced import BATCH, Order, Projection, projected_shop
from benchmarks.peers.tables import Aggregate
from benchmarks.reads import plane_on
from benchmarks.results import Result, faster, rate
from benchmarks.rows.family import BenchContext, Family
from benchmarks.stores import Postgres, Sqlite
from benchmarks.timing import Medians, TimedAnswer, race
from benchmarks.workloads.orders import Moved, OrderModel, Placed, orders, placed
from wowquery import Caller, Commit, QueryPlane

CALLERS = 32

_CONCURRENT = {Sqlite.name: 5, Postgres.name: 10}
_COLUMNS = "wowquery", "`eventsourcing` + projection"


class Work(NamedTuple):
    """Each round has a tenant of its own, by which its orders are read back."""

    tenant: str
    orders: list[Placed]


Ours: TypeAlias = Callable[[QueryPlane, Work], Awaitable[None]]
Theirs: TypeAlias = Callable[[Application[UUID], list[dict[str, Any]]], None]


async def _append_concurrently(plane: QueryPlane, work: Work) -> None:
    waiting = iter(work.orders)

    async def caller() -> None:
        for event in waiting:
            id = uuid4()
            await plane.append(orders, id, [event], tenant=work.tenant, expected_version=0)
            await plane.append(orders, id, [Moved("PAID")], tenant=work.tenant, expected_version=1)

    await asyncio.gather(*(caller() for _ in range(CALLERS)))


def _save_concurrently(shop: Application[UUID], given: list[dict[str, Any]]) -> None:
    def place_and_pay(arguments: dict[str, Any]) -> None:
        order = Order(**arguments)
        shop.save(order)
        order.move("PAID")
        shop.save(order)

    with ThreadPoolExecutor(CALLERS) as threads:
        list(threads.map(place_and_pay, given))


async def _append_all(plane: QueryPlane, work: Work) -> None:
    def commits() -> Iterator[Commit]:
        for event in work.orders:
            id = uuid4()
            yield Commit(id, [event], tenant=work.tenant, expected_version=0)
            yield Commit(id, [Moved("PAID")], tenant=work.tenant, expected_version=1)

    await plane.append_all(orders, commits())


def _save_in_batches(shop: Application[UUID], given: list[dict[str, Any]]) -> None:
    for start in range(0, len(given), BATCH):
        batch = [Order(**arguments) for arguments in given[start : start + BATCH]]
        for order in batch:
            order.move("PAID")
        shop.save(*batch)


async def _time_ours(plane: QueryPlane, write: Ours, work: Work) -> TimedAnswer:
    start = perf_counter()
    await write(plane, work)
    seconds = (perf_counter() - start) / (2 * len(work.orders))
    rows = plane.api.of(Caller(tenant=work.tenant)).snapshots(orders).stream()
    return TimedAnswer(seconds, _comparable([(row.version, row.state) async for row in rows]))


def _time_theirs(shop: Application[UUID], projection: Projection, write: Theirs, work: Work) -> TimedAnswer:
    given = [{"tenant": work.tenant, **asdict(event)} for event in work.orders]
    start = perf_counter()
    write(shop, given)
    projection.catch_up()
    seconds = (perf_counter() - start) / (2 * len(given))
    with projection.engine.connect() as connection:
        found = sa.select(Aggregate.version, Aggregate.state).where(Aggregate.tenant_id == work.tenant)
        return TimedAnswer(seconds, _comparable(list(connection.execute(found))))


def _comparable(rows: list[Any]) -> list[tuple[int, str]]:
    typed = ((version, OrderModel.model_validate(state, from_attributes=True)) for version, state in rows)
    return sorted((version, state.model_dump_json()) for version, state in typed)


async def _race(bench: BenchContext, ours: Ours, theirs: Theirs, size: int) -> Medians:
    chance = Random(1)
    rounds = (Work(f"round-{number}", [placed(chance) for _ in range(size)]) for number in count())
    async with plane_on(bench.store.empty("ours"), orders) as plane:
        with projected_shop(bench.store.empty("theirs")) as peer:
            return await race(
                lambda work: _time_ours(plane, ours, work),
                lambda work: asyncio.to_thread(_time_theirs, *peer, theirs, work),
                rounds,
                bench.seconds * 4,
                turn=1,
            )


async def _concurrent(bench: BenchContext) -> AsyncIterator[Result]:
    size = max(CALLERS, round(bench.seconds * 500))
    figures = await _race(bench, _append_concurrently, _save_concurrently, size)
    target = faster(_CONCURRENT[bench.store.name])
    yield Result(f"{CALLERS} callers of `append`", bench.store.name, "orders", figures, target, rate)


async def _bulk(bench: BenchContext) -> AsyncIterator[Result]:
    size = max(CALLERS, round(bench.seconds * 5000))
    figures = await _race(bench, _append_all, _save_in_batches, size)
    work = f"`append_all` of {2 * size:,} commits"
    yield Result(work, bench.store.name, "orders", figures, faster(2), rate)


CONCURRENT = Family("Concurrent appends", _COLUMNS, _concurrent, reads_data=False)
BULK = Family("Appends in bulk", _COLUMNS, _bulk, reads_data=False)
