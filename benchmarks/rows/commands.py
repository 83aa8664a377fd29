"""Measures a command, which loads an order and appends at the version that it saw, against plain SQL."""

from collections.abc import AsyncIterator
from functools import partial
from itertools import count
from random import Random
from typing import NamedTuple

from benchmarks.peers.handwritten import PostgresLog, on_postgres
from benchmarks.reads import plane_on
from benchmarks.results import Result, within
from benchmarks.rows.family import BenchContext, Family
from benchmarks.rows.logs import stored_rows
from benchmarks.stores import Postgres
from benchmarks.timing import race, require_equal, timed
from benchmarks.workloads.orders import Moved, Order, lifecycles, orders
from wowquery import QueryPlane


class Command(NamedTuple):
    tenant: str
    id: str
    event: Moved


async def _ours(plane: QueryPlane, command: Command) -> tuple[int, Order]:
    tenant, id, event = command
    row = await plane.load(orders, id, tenant=tenant)
    assert row is not None
    await plane.append(orders, id, [event], tenant=tenant, expected_version=row.version)
    return row.version, row.state


async def _theirs(log: PostgresLog, command: Command) -> tuple[int, Order]:
    tenant, id, event = command
    version, order = await log.load(tenant, id)
    await log.append(tenant, id, version, order, event)
    return version, order


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    size, store, chance = bench.sized(5000, 20), bench.store, Random(1)
    async with plane_on(store.empty("ours"), orders) as plane, on_postgres(store.empty("theirs")) as log:
        await plane.append_all(orders, lifecycles(size))
        await log.fill(lifecycles(size))
        await log.rebuild()
        keys = [row[:2] for row in await log.rows()]
        commands = (Command(*chance.choice(keys), Moved(f"STEP-{number}")) for number in count())
        sides = timed(partial(_ours, plane)), timed(partial(_theirs, log))
        figures = await race(*sides, commands, bench.seconds * 6)
        require_equal(await stored_rows(plane), await log.rows(), "the orders afterwards")
    yield Result("`load` then `append`", store.name, f"{size:,} orders", figures, within(1.6))


LOAD_THEN_APPEND = Family(
    "A command", ("wowquery", "A read and a statement"), _measure, (Postgres.name,), reads_data=False
)
