"""Typed reads on OpenSearch."""

from collections.abc import AsyncIterator

from benchmarks.data import warmed
from benchmarks.product import Product
from benchmarks.results import Result
from benchmarks.rows.family import Bench, Family
from benchmarks.rows.reads import Contest
from benchmarks.stores import Search

_COLD, _WARM = 60, 5
"""How many lines' time the server gets to compile both sides' code, on the first data and on the rest."""


async def _measure(bench: Bench) -> AsyncIterator[Result]:
    store = bench.store
    assert isinstance(store, Search)
    for data in warmed(bench.data):
        workload = data.workload
        async with store.plane(data.database, workload) as plane, store.peer(data.database, workload) as peer:
            sides = Product(plane, workload), peer
            warming = Contest(data, bench.seconds * (_COLD if data is bench.data[0] else _WARM) / 2, *sides)
            await warming.cursor(20, 1)
            await warming.paged(20, 1)
            contest = Contest(data, bench.seconds, *sides)
            yield await contest.first(1)
            for size in 20, 100:
                yield await contest.rows(size, 1)
                yield await contest.cursor(size, 1)
            yield await contest.rows(1000, 1)
            yield await contest.paged(20, 1)


TYPED = Family("Typed reads on OpenSearch", ("wowquery", "The client + pydantic"), _measure, (Search.name,))
