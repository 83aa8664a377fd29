"""Measures typed reads through the async API, against SQLAlchemy's ORM and its Core, with pydantic."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import BaseModel

from benchmarks.data import LoadedData, warmed
from benchmarks.peers.core import Core
from benchmarks.peers.orm import Orm, opened_engine
from benchmarks.reads import WowqueryReads, comparable_rows, plane_on
from benchmarks.results import NO_TARGET, Result, faster
from benchmarks.rows.family import BenchContext, Family
from benchmarks.stores import Postgres, Sqlite
from benchmarks.timing import Side, TimedAnswer, race, timed
from benchmarks.workloads.windows import Window, width
from wowquery import CursorPage

_SMALL = {Sqlite.name: 4, Postgres.name: 3}
_PAGED = {Sqlite.name: 2, Postgres.name: 3}
_COLUMNS = "wowquery", "Async ORM + pydantic"


class ReadComparison:
    """Puts the same call to wowquery and to a peer that has the methods of `Orm`."""

    def __init__(self, data: LoadedData, seconds: float, ours: WowqueryReads, theirs: Any) -> None:
        self._data, self._seconds, self._sides = data, seconds, (ours, theirs)

    async def first(self, times: float) -> Result:
        return await self._race(
            "`first`", times, lambda side: timed(side.first, lambda row: comparable_rows([row]))
        )

    async def rows(self, size: int, times: float) -> Result:
        work = f"`list`, {min(size, width(self._data.groups)):,} rows"
        return await self._race(
            work, times, lambda side: timed(partial(side.rows, size=size), comparable_rows), size
        )

    async def cursor(self, size: int, times: float) -> Result:
        size = min(size, width(self._data.groups) // 2)
        return await self._race(f"`cursor`, {size} rows", times, lambda side: _next_page(side.cursor, size))

    async def paged(self, size: int, times: float) -> Result:
        return await self._race(
            f"`paged`, {size} rows of {width(self._data.groups):,}",
            times,
            lambda side: timed(
                partial(side.paged, size=size), lambda page: (page.total, comparable_rows(page.items))
            ),
        )

    async def _race(
        self, work: str, times: float, timing: Callable[[Any], Side[Window]], size: int = 1
    ) -> Result:
        ours, theirs = map(timing, self._sides)
        figures = await race(ours, theirs, self._data.windows(), self._seconds, turn=turn_for(size))
        return Result(work, self._data.store.name, str(self._data), figures, faster(times))


def turn_for(size: int) -> int:
    return 3 if size > 100 else 10


def _next_page(page: Callable[..., Awaitable[CursorPage[Any]]], size: int) -> Side[Window]:
    async def side(window: Window) -> TimedAnswer:
        cursor = (await page(window, 1)).next_cursor
        return await timed(
            partial(page, size=size, cursor=cursor), lambda found: comparable_rows(found.items)
        )(window)

    return side


@asynccontextmanager
async def _contest(
    bench: BenchContext, data: LoadedData, ours: type, theirs: type[BaseModel]
) -> AsyncIterator[ReadComparison]:
    workload = data.workload
    async with plane_on(data.url, workload.model_with(ours)) as plane, opened_engine(data.url) as engine:
        yield ReadComparison(
            data, bench.seconds, WowqueryReads(plane, workload), Orm(engine, workload, theirs)
        )


async def _typed(bench: BenchContext) -> AsyncIterator[Result]:
    times = _SMALL[bench.store.name]
    for data in warmed(bench.data):
        async with _contest(bench, data, data.workload.state, data.workload.pydantic_state) as contest:
            yield await contest.first(times)
            for size in 20, 100:
                yield await contest.rows(size, times)
                yield await contest.cursor(size, times)
            yield await contest.rows(1000, 2)


async def _core(bench: BenchContext) -> AsyncIterator[Result]:
    for data in warmed(bench.data):
        workload, autocommitting = data.workload, opened_engine(data.url, isolation_level="AUTOCOMMIT")
        async with plane_on(data.url, workload.model) as plane, autocommitting as engine:
            sides = WowqueryReads(plane, workload), Core(engine, workload)
            for size in 20, 100:
                result = await ReadComparison(data, bench.seconds, *sides).rows(size, 2)
                yield result if bench.store.name == Postgres.name else replace(result, target=NO_TARGET)


async def _masked(bench: BenchContext) -> AsyncIterator[Result]:
    for data in warmed(bench.data):
        states = data.workload.masked_state, data.workload.masked_pydantic_state
        async with _contest(bench, data, *states) as contest:
            for size in 20, 100:
                yield await contest.rows(size, 2)


async def _pydantic(bench: BenchContext) -> AsyncIterator[Result]:
    for data in warmed(bench.data):
        async with _contest(
            bench, data, data.workload.pydantic_state, data.workload.pydantic_state
        ) as contest:
            for size in 20, 100:
                yield await contest.rows(size, 2)


async def _paged(bench: BenchContext) -> AsyncIterator[Result]:
    for data in warmed(bench.data):
        async with _contest(bench, data, data.workload.state, data.workload.pydantic_state) as contest:
            yield await contest.paged(20, _PAGED[bench.store.name])


TYPED = Family("Typed reads", _COLUMNS, _typed)
CORE = Family("Typed reads against Core", ("wowquery", "SQLAlchemy Core + pydantic"), _core)
MASKED = Family("Reads with a masked field", _COLUMNS, _masked)
PYDANTIC = Family("Reads of pydantic states", _COLUMNS, _pydantic)
PAGED = Family("A page with its total", _COLUMNS, _paged)
