"""Measures typed reads on OpenSearch, against its own client with pydantic."""

from collections.abc import AsyncIterator

from benchmarks.data import warmed
from benchmarks.reads import WowqueryReads
from benchmarks.results import Result
from benchmarks.rows.family import BenchContext, Family
from benchmarks.rows.reads import ReadComparison
from benchmarks.stores import Search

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


TYPED = Family("Typed reads on OpenSearch", ("wowquery", "The client + pydantic"), _measure, (Search.name,))
