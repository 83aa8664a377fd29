"""Measures a sorted stream over many small tenants, against one over a tenth as many."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count

from benchmarks.reads import plane_on
from benchmarks.results import Result, within
from benchmarks.rows.family import BenchContext, Family
from benchmarks.timing import Side, race, timed
from benchmarks.workloads.counters import Added, counters
from wowquery import Commit, F

_EACH = 3


@asynccontextmanager
async def _side(bench: BenchContext, tenants: int) -> AsyncIterator[Side[int]]:
    totals = range(_EACH * tenants)
    async with plane_on(bench.store.empty(f"tenants_{tenants}"), counters) as plane:
        await plane.append_all(counters, (Commit(n, [Added(n)], tenant=n % tenants) for n in totals))

        async def stream(_: int) -> list[int]:
            rows = plane.api.trusted().snapshots(counters).stream(sort=[F.state.total.desc()])
            return [row.state.total async for row in rows]

        yield timed(stream, lambda found: found == list(reversed(totals)))


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    many = bench.sized(10_000, 400)
    async with _side(bench, many) as large, _side(bench, many // 10) as small:
        figures = await race(large, small, count(), bench.seconds * 4, turn=1)
    about = f"{many // 10:,} to {many:,} tenants of {_EACH} rows"
    yield Result("A sorted `stream`", bench.store.name, about, figures, within(12))


STREAM = Family("A stream over all tenants", ("Many tenants", "Few"), _measure, reads_data=False)
