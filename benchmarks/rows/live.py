"""Measures an append beside many live queries of other tenants, against one beside none."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing
from functools import partial
from itertools import count
from time import perf_counter, process_time

from benchmarks.reads import plane_on
from benchmarks.results import Result, within
from benchmarks.rows.family import BenchContext, Family
from benchmarks.timing import TimedAnswer, race, require_equal
from benchmarks.workloads.counters import Added, counters
from wowquery import Caller, Commit, F, QueryPlane

_AFTERMATH = 0.03
"""Longer than a live query rests between two runs."""
_TIMEOUT = 60


async def _append(plane: QueryPlane, number: int) -> TimedAnswer:
    """Its time includes the processor's just afterwards, when any live queries that it woke would run."""
    start = perf_counter()
    receipt = await plane.append(counters, number, [Added(1)], tenant="writer")
    seconds, used = perf_counter() - start, process_time()
    await asyncio.sleep(_AFTERMATH)
    return TimedAnswer(seconds + process_time() - used, receipt.version)


async def _watch(plane: QueryPlane, tenant: int, answers: asyncio.Queue[tuple[int, int]]) -> None:
    reader = plane.api.of(Caller(tenant=str(tenant))).snapshots(counters)
    # Each has an operand of its own, so that no two could share a run.
    async with aclosing(reader.watch({"kind": "count", "filter": F.state.total > tenant})) as counts:
        async for answer in counts:
            answers.put_nowait((tenant, answer["count"]))


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    tenants, answers = range(bench.sized(1000, 10)), asyncio.Queue[tuple[int, int]]()
    async with AsyncExitStack() as exits:
        tasks = await exits.enter_async_context(asyncio.TaskGroup())
        watched, unwatched = [
            await exits.enter_async_context(plane_on(bench.store.empty(database), counters, cached=True))
            for database in ("ours", "theirs")
        ]
        for plane in watched, unwatched:
            await plane.append_all(counters, (Commit("a", [Added(n + 1)], tenant=n) for n in tenants))
        for tenant in tenants:
            tasks.create_task(_watch(watched, tenant, answers))
        async with asyncio.timeout(_TIMEOUT):
            first = sorted([await answers.get() for _ in tenants])
        require_equal(first, [(tenant, 1) for tenant in tenants], "the first answers")
        figures = await race(
            partial(_append, watched), partial(_append, unwatched), count(), bench.seconds * 4, turn=3
        )
        await watched.append(counters, "b", [Added(1)], tenant=0)
        require_equal(await asyncio.wait_for(answers.get(), _TIMEOUT), (0, 2), "a watched tenant's write")
    about = f"{len(tenants):,} live queries"
    yield Result("An append in another tenant", bench.store.name, about, figures, within(2))


APPEND = Family("Live queries", ("Beside them", "With none"), _measure, reads_data=False)
