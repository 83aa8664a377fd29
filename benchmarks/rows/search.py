"""Measures typed reads on OpenSearch, and the filling of a copy there, against its own client."""

import json
from collections.abc import AsyncIterator, Sequence
from functools import partial
from itertools import count
from time import perf_counter
from typing import Any
from unittest.mock import patch

from benchmarks.data import warmed
from benchmarks.reads import WowqueryReads, plane_on
from benchmarks.results import NO_TARGET, Result, rate
from benchmarks.rows.family import BenchContext, Family
from benchmarks.rows.reads import ReadComparison
from benchmarks.stores import Search
from benchmarks.timing import TimedAnswer, race
from benchmarks.workloads.orders import ORDERS
from wowquery import Commit
from wowquery_elasticsearch.server import ServerApi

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


async def _our_copy(store: Search, commits: Sequence[Commit], _: int) -> TimedAnswer:
    async with plane_on(store.empty("ours"), ORDERS.model) as plane:
        await plane.append_all(ORDERS.model, commits)
    start = perf_counter()
    async with store.plane("ours", ORDERS) as plane:
        total = await plane.api.trusted().strong().snapshots(ORDERS.model).count()
        return TimedAnswer((perf_counter() - start) / len(commits), total)


async def _our_documents(store: Search, commits: Sequence[Commit]) -> list[dict[str, Any]]:
    """Fill a copy, and give the documents that were sent for it."""
    with patch.object(ServerApi, "bulk", autospec=True, side_effect=ServerApi.bulk) as bulk:
        await _our_copy(store, commits, 0)
    sent = (map(json.loads, line.splitlines()) for call in bulk.call_args_list for line in call.args[2])
    return [{"_id": action["index"]["_id"], "_source": source} for action, source in sent]


async def _their_copy(store: Search, documents: list[dict[str, Any]], _: int) -> TimedAnswer:
    store.empty("theirs")
    start = perf_counter()
    async with store.peer("theirs", ORDERS) as peer:
        total = await peer.fill_like("ours_*", documents)
        return TimedAnswer((perf_counter() - start) / total, total)


async def _copy(bench: BenchContext) -> AsyncIterator[Result]:
    store, commits = bench.store, list(ORDERS.commits(bench.sized(20_000, 100)))
    assert isinstance(store, Search)
    theirs = partial(_their_copy, store, await _our_documents(store, commits))
    figures = await race(partial(_our_copy, store, commits), theirs, count(), bench.seconds, turn=1)
    yield Result("Until all can be read", store.name, f"{len(commits):,} orders", figures, NO_TARGET, rate)


COPY = Family(
    "Copying to OpenSearch",
    ("wowquery", "`async_bulk` of the same documents"),
    _copy,
    (Search.name,),
    reads_data=False,
)
TYPED = Family("Typed reads on OpenSearch", ("wowquery", "The client + pydantic"), _measure, (Search.name,))
