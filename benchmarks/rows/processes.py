"""Measures appends to one type with a slow `evolve` from two processes, against the same from one."""

import asyncio
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from itertools import count
from time import perf_counter

from benchmarks.reads import plane_on
from benchmarks.results import Result, faster, rate
from benchmarks.rows.family import BenchContext, Family
from benchmarks.serving import ROOT
from benchmarks.timing import TimedAnswer, race
from benchmarks.workloads.counters import slow_counters


@asynccontextmanager
async def _appender(url: str) -> AsyncIterator[Process]:
    command = sys.executable, "-m", "benchmarks.programs.appender", url
    process = await asyncio.create_subprocess_exec(*command, cwd=ROOT, stdin=PIPE, stdout=PIPE)
    assert process.stdin is not None
    try:
        await _until_ready(process)
        yield process
    finally:
        process.stdin.close()
        await process.wait()


async def _until_ready(process: Process) -> None:
    assert process.stdout is not None
    if not await process.stdout.readline():
        raise RuntimeError(f"an appender ended with status {await process.wait()}")


async def _time_one(url: str, processes: Sequence[Process], size: int, tenant: str) -> TimedAnswer:
    start = perf_counter()
    for index, process in enumerate(processes):
        assert process.stdin is not None
        ids = map(str, range(index, size, len(processes)))
        process.stdin.write(f"{tenant} {' '.join(ids)}\n".encode())
    for process in processes:
        await _until_ready(process)
    seconds = (perf_counter() - start) / size
    # Open only now, so that this process folds nothing for the others.
    async with plane_on(url, slow_counters) as plane:
        rows = plane.api.trusted(tenant=tenant).snapshots(slow_counters).stream()
        return TimedAnswer(seconds, [(row.aggregate_id, row.version, row.state) async for row in rows])


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    size, shared, own = bench.sized(1000, 40), bench.store.empty("ours"), bench.store.empty("theirs")
    async with _appender(shared) as first, _appender(shared) as second, _appender(own) as only:
        figures = await race(
            partial(_time_one, shared, [first, second], size),
            partial(_time_one, own, [only], size),
            (f"round-{number}" for number in count()),
            bench.seconds,
            turn=1,
        )
    work = "Appends to one type whose `evolve` takes 1 ms"
    yield Result(work, bench.store.name, f"{size:,} counters", figures, faster(1.7), rate)


TWO = Family("Appends from two processes", ("Two processes", "One"), _measure, reads_data=False)
