"""Measures the latency of steady appends while many callers scan a table, against one shared pool."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from statistics import quantiles
from time import perf_counter
from uuid import uuid4

import asyncpg
from pydantic_core import to_json

from benchmarks.data import warmed
from benchmarks.peers.tables import POOL_SIZE
from benchmarks.reads import WowqueryReads, plane_on
from benchmarks.results import NO_TARGET, Result, faster
from benchmarks.rows.family import BenchContext, Family
from benchmarks.stores import Postgres
from benchmarks.timing import Medians, require_equal
from benchmarks.workloads.orders import LARGEST_TENANT, ORDERS, Moved, Order, Placed, evolve, placed
from wowquery import AggregateType, Busy, F, QueryPlane

_SCANNERS = 64
_PACE = 0.02
_BACK_OFF = 0.1

_live = AggregateType("live.order", state=Order, events=[Placed, Moved], evolve=evolve)

_TABLES = """
    DROP TABLE IF EXISTS live_events, live_orders;
    CREATE TABLE live_events (id uuid, version int, body jsonb, PRIMARY KEY (id, version));
    CREATE TABLE live_orders (id uuid PRIMARY KEY, state jsonb)
"""
_APPEND = """
    WITH event AS (INSERT INTO live_events VALUES ($1, 1, $2)) INSERT INTO live_orders VALUES ($1, $3)
"""
_SCAN = "SELECT count(*) FROM aggregates WHERE tenant_id = $1 AND strpos(state ->> 'customer', $2) > 0"


@dataclass
class Contender:
    scan: Callable[[str], Awaitable[int]]
    append: Callable[[Placed], Awaitable[object]]

    async def flood(self, seconds: float, chance: Random) -> tuple[list[float], int]:
        """Each append's time, from when it was due, and how many scans were answered meanwhile."""
        answered: list[int] = []
        async with asyncio.TaskGroup() as tasks:
            scanners = [tasks.create_task(self._keep_scanning(chance, answered)) for _ in range(_SCANNERS)]
            times = self.appends(seconds, chance)
            await asyncio.sleep(seconds)
            scans = len(answered)
            await times
            for scanner in scanners:
                scanner.cancel()
        return times.result(), scans

    def appends(self, seconds: float, chance: Random) -> asyncio.Future[list[float]]:
        start, steps = perf_counter(), range(2 + int(seconds / _PACE))
        return asyncio.gather(*(self._append_at(start + _PACE * step, placed(chance)) for step in steps))

    async def _append_at(self, due: float, event: Placed) -> float:
        await asyncio.sleep(due - perf_counter())
        await self.append(event)
        return perf_counter() - due

    async def _keep_scanning(self, chance: Random, answered: list[int]) -> None:
        while True:
            with suppress(Busy):
                # Never the same text twice, so that no scan is answered from the count cache.
                answered.append(await self.scan(str(chance.getrandbits(40))))
                continue
            await asyncio.sleep(_BACK_OFF * chance.uniform(0.5, 1.5))


def _ours(plane: QueryPlane) -> Contender:
    reader = WowqueryReads(plane, ORDERS).reader(LARGEST_TENANT)
    return Contender(
        lambda text: reader.count(F.state.customer.contains(text)),
        lambda event: plane.append(_live, uuid4(), [event]),
    )


def _theirs(pool: "asyncpg.Pool[asyncpg.Record]") -> Contender:
    return Contender(
        lambda text: pool.fetchval(_SCAN, LARGEST_TENANT, text),
        lambda event: pool.execute(
            _APPEND, uuid4(), to_json(event).decode(), to_json(evolve(None, event)).decode()
        ),
    )


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    for data in warmed(bench.data):
        shared = asyncpg.create_pool(data.url, min_size=POOL_SIZE, max_size=POOL_SIZE)
        async with plane_on(data.url, ORDERS.model, _live, cached=True) as plane, shared as pool:
            await pool.execute(_TABLES)
            sides, chance = (_ours(plane), _theirs(pool)), Random(1)
            require_equal(await sides[0].scan("1"), await sides[1].scan("1"), "a scan")
            # Untimed: an application has appended before a flood comes, and has its connections open.
            for side in sides:
                await side.appends(bench.seconds * 10, chance)
                await side.flood(bench.seconds, chance)
            times: tuple[list[float], list[float]] = [], []
            scans, slowest_at_first = [0, 0], [0.0, 0.0]
            for index in 0, 1, 1, 0:
                new, answered = await sides[index].flood(bench.seconds * 4.4, chance)
                onset = 1 + len(new) // 11
                slowest_at_first[index] = max(slowest_at_first[index], *new[:onset])
                times[index].extend(new[onset:])
                scans[index] += answered
        figures = Medians(*(quantiles(each, n=100, method="inclusive")[98] for each in times))
        work = f"p99 of {len(times[0])} appends, beside {scans[0]:,} and {scans[1]:,} scans"
        yield Result(work, bench.store.name, str(data), figures, faster(10))
        work = f"The slowest in a flood's first {onset * _PACE * 1000:.0f} ms"
        yield Result(work, bench.store.name, str(data), Medians(*slowest_at_first), NO_TARGET)


FLOOD = Family(
    "Appends under a flood", ("wowquery", "One shared pool"), _measure, (Postgres.name,), kind=ORDERS.name
)
