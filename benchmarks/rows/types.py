"""Measures the first start and the idle traffic of a process with many aggregate types, against few."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from itertools import count
from time import perf_counter

from benchmarks.reads import plane_on
from benchmarks.results import Result, within
from benchmarks.rows.family import BenchContext, Family
from benchmarks.statements import counting
from benchmarks.timing import Medians, TimedAnswer, race, require_equal
from benchmarks.workloads.counters import Added, counter_types

_SETTLING = 0.5


async def _open_and_use(exits: AsyncExitStack, url: str, types: int) -> None:
    models = counter_types(types)
    plane = await exits.enter_async_context(plane_on(url, *models))
    for model in models:
        await plane.append(model, "only", [Added(1)])
        require_equal(await plane.api.trusted().snapshots(model).count(), 1, model.name)


async def _idle(bench: BenchContext) -> AsyncIterator[Result]:
    many = bench.sized(200, 5)
    # By default long enough for the work that a process does only every 20 seconds.
    window = max(bench.seconds * 40, _SETTLING)
    sides = {"many": many, "few": 1}
    urls = {database: bench.store.empty(database) for database in sides}
    with counting(bench.store, list(sides)) as counts:
        async with AsyncExitStack() as exits:
            for database, types in sides.items():
                await _open_and_use(exits, urls[database], types)
            await asyncio.sleep(_SETTLING)
            before, start = counts(), perf_counter()
            require_equal(before.keys(), sides.keys(), "the databases whose statements are counted")
            await asyncio.sleep(window)
            seconds, sent = perf_counter() - start, counts() - before
    figures = Medians(*(max(sent[database], 1) / seconds for database in sides))
    about = f"1 to {many} types"
    yield Result("Statements while idle", bench.store.name, about, figures, within(2), "{:,.1f}/s".format)


async def _start(bench: BenchContext, types: int) -> TimedAnswer:
    url, models = bench.store.empty(f"types_{types}"), counter_types(types)
    start = perf_counter()
    async with plane_on(url, *models) as plane:
        counts = [await plane.api.trusted().strong().snapshots(model).count() for model in models]
        return TimedAnswer(perf_counter() - start, counts == [0] * types)


async def _first_start(bench: BenchContext) -> AsyncIterator[Result]:
    many = bench.sized(200, 10)
    figures = await race(
        lambda _: _start(bench, many), lambda _: _start(bench, many // 10), count(), bench.seconds, turn=1
    )
    about = f"{many // 10} to {many} types"
    yield Result("Open an empty store, and read each type", bench.store.name, about, figures, within(12))


IDLE = Family("An idle process", ("Many types", "One"), _idle, reads_data=False)
FIRST_START = Family("First start", ("Many types", "Few"), _first_start, reads_data=False)
