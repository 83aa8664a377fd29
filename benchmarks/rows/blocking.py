"""Measures typed reads through the blocking API, against the blocking ORM."""

from collections.abc import AsyncIterator
from contextlib import ExitStack
from functools import partial

from benchmarks.data import warmed
from benchmarks.peers.orm import BlockingOrm
from benchmarks.peers.tables import blocking_engine
from benchmarks.reads import WowqueryReads, comparable_rows, plane_on
from benchmarks.results import Result, faster
from benchmarks.rows.family import BenchContext, Family
from benchmarks.timing import race, timed_in_thread


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    for data in warmed(bench.data):
        with ExitStack() as exits:
            plane = exits.enter_context(plane_on(data.url, data.workload.model).blocking())
            engine = blocking_engine(data.url)
            exits.callback(engine.dispose)
            reads = WowqueryReads(plane, data.workload).rows, BlockingOrm(engine, data.workload).rows
            for size, times in (20, 3), (100, 2):
                ours, theirs = (timed_in_thread(partial(read, size=size), comparable_rows) for read in reads)
                figures = await race(ours, theirs, data.windows(), bench.seconds)
                yield Result(f"`list`, {size} rows", bench.store.name, str(data), figures, faster(times))


BLOCKING = Family("The blocking API", ("wowquery", "Blocking ORM + pydantic"), _measure)
