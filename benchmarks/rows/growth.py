"""Measures how a page's time grows with the data, by reading it from the largest size and the smallest."""

from collections.abc import AsyncIterator
from functools import partial
from itertools import cycle
from typing import Any

from benchmarks.data import LoadedData, warmed
from benchmarks.reads import WowqueryReads, plane_on
from benchmarks.results import Result, within
from benchmarks.rows.family import BenchContext, Family
from benchmarks.timing import Side, race, timed
from benchmarks.workloads.windows import Ranks, Window

_PAGE = 10
_DEPTH = 1000
_NEIGHBOURS = 20
"""Pages up to the deep one, which are read in rotation so that no call repeats the last."""


def _largest(data: LoadedData) -> Ranks[Any]:
    return max(data.groups, key=lambda group: len(group.values))


def _indexed_page(product: WowqueryReads, data: LoadedData) -> Side[int]:
    windows, side = data.windows(), timed(partial(product.rows, size=20), len)
    return lambda _: side(next(windows))


async def _deep_page(product: WowqueryReads, data: LoadedData, depth: int) -> Side[int]:
    group = _largest(data)
    whole = Window(group.tenant, group.key, group.values[0], group.values[-1])
    cursors: list[str | None] = [None]
    while len(cursors) < depth:
        cursors.append((await product.cursor(whole, _PAGE, cursors[-1])).next_cursor)

    async def numbered_page(number: int) -> Any:
        return number, await product.cursor(whole, _PAGE, cursors[number])

    def is_right(answer: Any) -> bool:
        number, page = answer
        return [getattr(row.state, data.workload.rank) for row in page.items] == group.values[
            number * _PAGE :
        ][:_PAGE]

    return timed(numbered_page, is_right)


async def _compare(bench: BenchContext, small: LoadedData, large: LoadedData) -> AsyncIterator[Result]:
    workload, about = small.workload, f"{small.size:,} to {large}"
    depth = min(_DEPTH, len(_largest(small).values) // _PAGE)
    async with plane_on(small.url, workload.model) as few, plane_on(large.url, workload.model) as many:
        sides = (WowqueryReads(many, workload), large), (WowqueryReads(few, workload), small)
        numbers = cycle(range(depth)[-_NEIGHBOURS:])
        ours, theirs = (_indexed_page(*side) for side in sides)
        figures = await race(ours, theirs, numbers, bench.seconds)
        yield Result("An indexed page of 20", bench.store.name, about, figures, within(1.5))
        ours, theirs = [await _deep_page(*side, depth) for side in sides]
        figures = await race(ours, theirs, numbers, bench.seconds)
        yield Result(f"Cursor page {depth:,}", bench.store.name, about, figures, within(1.5))


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    for kind in dict.fromkeys(data.kind for data in bench.data):
        sizes = list(warmed(data for data in bench.data if data.kind == kind))
        if len(sizes) > 1:
            async for result in _compare(bench, sizes[0], sizes[-1]):
                yield result


GROWTH = Family("Growth", ("Large", "Small"), _measure)
