"""Measures how work on one aggregate grows with its history, by comparing a long one with a short one."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count, cycle
from time import perf_counter
from typing import Any

from benchmarks.reads import plane_on
from benchmarks.results import REFUSED, Result, within
from benchmarks.rows.family import BenchContext, Family
from benchmarks.timing import Medians, TimedAnswer, race
from benchmarks.workloads.counters import Added, Counter, Ledger, counters, ledgers
from wowquery import AggregateType, Commit, InvalidQuery, QueryPlane

_ID = "only"
_LAST = 10


class History:
    """Timed calls on one aggregate, whose commit n adds n. Each one's answer is whether it was right."""

    def __init__(self, plane: QueryPlane, model: AggregateType[Any], length: int) -> None:
        self._plane, self._model, self._length = plane, model, length
        self._reader = plane.api.trusted().snapshots(model)

    async def rebuild(self, _: int) -> TimedAnswer:
        start = perf_counter()
        await self._plane.rebuild(self._model)
        return TimedAnswer(perf_counter() - start, _is_ledger(await self._reader.get(_ID), self._length))

    async def get(self, percent: int) -> TimedAnswer:
        version, start = self._length * percent // 100, perf_counter()
        row = await self._reader.get(_ID, version=version)
        return TimedAnswer(perf_counter() - start, _is_ledger(row, version))

    async def last_entries(self, _: int) -> TimedAnswer:
        versions, start = range(self._length - _LAST + 1, self._length + 1), perf_counter()
        entries = await self._reader.history(_ID, from_version=versions[0])
        seconds, found = perf_counter() - start, [(entry.version, entry.state) for entry in entries]
        return TimedAnswer(seconds, found == [(n, Counter(n * (n + 1) // 2)) for n in versions])


def _is_ledger(row: Any, version: int) -> bool:
    return bool(row.state == Ledger([Added(n) for n in range(1, version + 1)]))


@asynccontextmanager
async def _history(bench: BenchContext, model: AggregateType[Any], length: int) -> AsyncIterator[History]:
    async with plane_on(bench.store.empty(f"history_{length}"), model) as plane:
        await plane.append_all(model, (Commit(_ID, [Added(n)]) for n in range(1, length + 1)))
        yield History(plane, model, length)


async def _growing(bench: BenchContext) -> AsyncIterator[Result]:
    length = bench.sized(2000, 100)
    about = f"{length // 10:,} to {length:,} commits"
    async with _history(bench, ledgers, length) as long, _history(bench, ledgers, length // 10) as short:
        figures = await race(long.rebuild, short.rebuild, count(), bench.seconds, turn=1)
        yield Result("`rebuild`", bench.store.name, about, figures, within(12))
        figures = await race(long.get, short.get, cycle(range(99, 89, -1)), bench.seconds, turn=1)
        yield Result("`get` at a late version", bench.store.name, about, figures, within(12))


async def _long(bench: BenchContext) -> AsyncIterator[Result]:
    length = bench.sized(100_000, 1000)
    async with _history(bench, counters, length) as long, _history(bench, counters, length // 100) as short:
        try:
            figures = await race(long.last_entries, short.last_entries, count(), bench.seconds)
        except InvalidQuery as error:
            if [violation.code for violation in error.violations] != ["replay-too-long"]:
                raise
            alone = await race(short.last_entries, short.last_entries, count(), bench.seconds)
            figures = Medians(REFUSED, alone.theirs)
    about = f"{length // 100:,} to {length:,} commits"
    yield Result(f"The last {_LAST} entries of `history`", bench.store.name, about, figures, within(2))


GROWING = Family("A state that grows", ("Long", "Short"), _growing, reads_data=False)
LONG = Family("A long history", ("Long", "Short"), _long, reads_data=False)
