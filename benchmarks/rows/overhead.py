"""Measures the time that the async API adds to a read through the bare driver."""

from collections.abc import AsyncIterator
from functools import partial

from benchmarks.data import LoadedData, warmed
from benchmarks.peers import driver
from benchmarks.reads import WowqueryReads, comparable_rows, plane_on
from benchmarks.results import Result, Target
from benchmarks.rows.family import BenchContext, Family
from benchmarks.rows.reads import turn_for
from benchmarks.stores import Mongo, Postgres, Sqlite
from benchmarks.timing import Side, race, timed
from benchmarks.workloads.windows import Window, width

SLIGHT = Target(
    "+100 µs + 20%",
    lambda ours, bare: ours <= bare * 1.2 + 100e-6,
    lambda ours, bare: f"{(ours - bare) * 1e6:+,.0f} µs",
)

_DRIVERS = {Sqlite.name: driver.on_sqlite, Postgres.name: driver.on_postgres, Mongo.name: driver.on_mongo}


def _bare(read: driver.Read, data: LoadedData, size: int) -> Side[Window]:
    side: Side[Window] = timed(lambda window: read(window, size), comparable_rows)
    return lambda window: side(driver.as_stored(window, data.url))


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    for data in warmed(bench.data):
        connected = _DRIVERS[bench.store.name](data.url, data.workload)
        async with plane_on(data.url, data.workload.model) as plane, connected as read:
            for size in 1, 20, 100, 1000:
                ours = timed(partial(WowqueryReads(plane, data.workload).rows, size=size), comparable_rows)
                figures = await race(
                    ours, _bare(read, data, size), data.windows(), bench.seconds / 2, turn=turn_for(size)
                )
                work = f"`list` of {min(size, width(data.groups)):,}"
                yield Result(work, bench.store.name, str(data), figures, SLIGHT)


OVERHEAD = Family("What the async API adds", ("wowquery", "Bare driver + msgspec"), _measure, tuple(_DRIVERS))
