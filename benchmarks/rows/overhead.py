"""Measures the time that the async API adds to a read through the bare driver."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

from benchmarks.data import LoadedData, warmed
from benchmarks.peers import driver
from benchmarks.reads import WowqueryReads, comparable_rows, plane_on
from benchmarks.results import Result, Target
from benchmarks.rows.family import BenchContext, Family
from benchmarks.rows.reads import turn_for
from benchmarks.stores import Mongo, Postgres, Search, Sqlite
from benchmarks.timing import Side, TimedAnswer, race, timed
from benchmarks.workloads.windows import Window, width


def _adding(text: str, seconds: float, factor: float = 1) -> Target:
    return Target(
        text,
        lambda ours, bare: ours <= bare * factor + seconds,
        lambda ours, bare: f"{(ours - bare) * 1e6:+,.0f} µs",
    )


_FEW_ROWS, _MANY_ROWS = _adding("+50 µs", 50e-6), _adding("+100 µs + 20%", 100e-6, 1.2)
_TARGETS = {1: _FEW_ROWS, 20: _FEW_ROWS, 100: _MANY_ROWS, 1000: _MANY_ROWS}
_DRIVERS = {Sqlite.name: driver.on_sqlite, Postgres.name: driver.on_postgres, Mongo.name: driver.on_mongo}

_Sides = tuple[WowqueryReads, Callable[[int, Window], Awaitable[TimedAnswer]]]


@asynccontextmanager
async def _on_database(data: LoadedData) -> AsyncIterator[_Sides]:
    connected = _DRIVERS[data.store.name](data.url, data.workload)
    async with plane_on(data.url, data.workload.model) as plane, connected as read:

        def bare(size: int, window: Window) -> Awaitable[TimedAnswer]:
            side: Side[Window] = timed(lambda keys: read(keys, size), comparable_rows)
            return side(driver.as_stored(window, data.url))

        yield WowqueryReads(plane, data.workload), bare


@asynccontextmanager
async def _on_search(store: Search, data: LoadedData) -> AsyncIterator[_Sides]:
    connected = driver.on_search(f"http://{store.address}", data.workload)
    async with store.plane(data.database, data.workload) as plane, connected as read:
        product = WowqueryReads(plane, data.workload)

        async def bare(size: int, window: Window) -> TimedAnswer:
            explained = await product.explain_rows(window, size)
            index, body = explained.plan[0].removeprefix("search "), json.loads(explained.statement)
            return await timed(read, comparable_rows)(driver.Search(index, size, body["query"], body["sort"]))

        yield product, bare


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    store = bench.store
    for data in warmed(bench.data):
        async with _on_search(store, data) if isinstance(store, Search) else _on_database(data) as sides:
            product, bare = sides
            for size, target in _TARGETS.items():
                ours = timed(partial(product.rows, size=size), comparable_rows)
                figures = await race(
                    ours, partial(bare, size), data.windows(), bench.seconds, turn=turn_for(size)
                )
                work = f"`list` of {min(size, width(data.groups)):,}"
                yield Result(work, store.name, str(data), figures, target)


OVERHEAD = Family(
    "What the async API adds", ("wowquery", "Bare driver + msgspec"), _measure, (*_DRIVERS, Search.name)
)
