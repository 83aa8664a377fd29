"""Measures typed reads on OpenSearch, and the filling of a copy there, against its own client."""

from collections.abc import AsyncIterator
from itertools import count
from time import perf_counter

from benchmarks.data import warmed
from benchmarks.reads import WowqueryReads, comparable_rows, plane_on
from benchmarks.results import NO_TARGET, Result, rate
from benchmarks.rows.family import BenchContext, Family
from benchmarks.rows.reads import ReadComparison
from benchmarks.stores import Search
from benchmarks.timing import TimedAnswer, race
from benchmarks.workloads.orders import LARGEST_TENANT, ORDERS
from benchmarks.workloads.windows import Window

_COLD, _WARM = 60, 5
"""How many lines' time the server gets to compile both sides' code, on the first data and on the rest."""


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    store = bench.store
    assert isinstance(store, Search)
    for data in warmed(bench.data):
        workload = data.workload
        async with store.plane(data.database, workload) as plane, store.peer(data.database, workload) as peer:
            sides = WowqueryReads(plane, workload), peer
            warming = ReadComparison(
                data, bench.seconds * (_COLD if data is bench.data[0] else _WARM) / 2, *sides
            )
            await warming.cursor(20, 1)
            await warming.paged(20, 1)
            contest = ReadComparison(data, bench.seconds, *sides)
            yield await contest.first(1)
            for size in 20, 100:
                yield await contest.rows(size, 1)
                yield await contest.cursor(size, 1)
            yield await contest.rows(1000, 1)
            yield await contest.paged(20, 1)


async def _copy(bench: BenchContext) -> AsyncIterator[Result]:
    store, size = bench.store, bench.sized(10_000, 100)
    assert isinstance(store, Search)
    commits, sample = list(ORDERS.commits(size)), Window(LARGEST_TENANT, "PAID", 0, 10_000)

    async def ours(_: int) -> TimedAnswer:
        async with plane_on(store.empty("ours"), ORDERS.model) as plane:
            await plane.append_all(ORDERS.model, commits)
        start = perf_counter()
        async with store.plane("ours", ORDERS) as plane:
            await plane.api.trusted().strong().snapshots(ORDERS.model).count()
            seconds, page = perf_counter() - start, await WowqueryReads(plane, ORDERS).paged(sample, 20)
        return TimedAnswer(seconds / size, (page.total, comparable_rows(page.items)))

    async def theirs(_: int) -> TimedAnswer:
        store.empty("theirs")
        start = perf_counter()
        async with store.peer("theirs", ORDERS) as peer:
            await peer.fill((commit, ORDERS.state_after(commit)) for commit in commits)
            seconds, page = perf_counter() - start, await peer.paged(sample, 20)
        return TimedAnswer(seconds / size, (page.total, comparable_rows(page.items)))

    figures = await race(ours, theirs, count(), bench.seconds, turn=1)
    yield Result("Until all can be read", store.name, f"{size:,} orders", figures, NO_TARGET, rate)


COPY = Family(
    "Copying to OpenSearch",
    ("wowquery", "The client's `async_bulk`"),
    _copy,
    (Search.name,),
    reads_data=False,
)
TYPED = Family("Typed reads on OpenSearch", ("wowquery", "The client + pydantic"), _measure, (Search.name,))
