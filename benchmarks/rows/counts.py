"""Measures the same count, repeated, with the count cache on, against the ORM."""

from collections.abc import AsyncIterator
from itertools import repeat

from benchmarks.data import warmed
from benchmarks.peers.orm import Orm, opened_engine
from benchmarks.reads import WowqueryReads, plane_on
from benchmarks.results import Result, faster
from benchmarks.rows.family import BenchContext, Family
from benchmarks.timing import race, timed


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    for data in warmed(bench.data):
        workload, window = data.workload, next(data.windows(4000))
        async with (
            plane_on(data.url, workload.model, cached=True) as plane,
            opened_engine(data.url) as engine,
        ):
            ours, theirs = WowqueryReads(plane, workload), Orm(engine, workload, workload.pydantic_state)
            figures = await race(timed(ours.count), timed(theirs.count), repeat(window), bench.seconds)
            work = f"`count` of {await ours.count(window):,}"
            yield Result(work, bench.store.name, str(data), figures, faster(10))


REPEATED = Family("A repeated count", ("wowquery, cached", "Async ORM"), _measure)
