"""Measures what `execute` and a `Unique` value cost, against the same work in wowquery without them."""

from collections.abc import AsyncIterator
from functools import partial
from itertools import count, cycle
from typing import Any

from benchmarks.reads import plane_on
from benchmarks.results import Result, within
from benchmarks.rows.family import BenchContext, Family
from benchmarks.timing import race, timed
from benchmarks.workloads.counters import Added, Counter, counter_types
from benchmarks.workloads.members import Joined, members, unique_members
from wowquery import AggregateType, Commit, QueryPlane, Receipt, Snapshot

_EXECUTED, _APPENDED = counter_types(2)


def _decide(row: Snapshot[Counter] | None) -> list[Added]:
    assert row is not None
    return [Added(row.state.total % 7 + 1)]


async def _execute(plane: QueryPlane, id: int) -> Receipt | None:
    return await plane.execute(_EXECUTED, id, _decide)


async def _load_then_append(plane: QueryPlane, id: int) -> Receipt:
    row = await plane.load(_APPENDED, id)
    assert row is not None
    return await plane.append(_APPENDED, id, _decide(row), expected_version=row.version)


def _joining(number: int) -> Commit:
    return Commit(number, [Joined(f"member-{number}@example.com")], expected_version=0)


async def _join(plane: QueryPlane, model: AggregateType[Any], number: int) -> Receipt:
    return await plane.append(model, number, _joining(number).events, expected_version=0)


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    size, store, seconds = bench.sized(5000, 5), bench.store, bench.seconds * 4
    async with plane_on(store.empty("ours"), _EXECUTED, _APPENDED, members, unique_members) as plane:
        for counters in (_EXECUTED, _APPENDED):
            await plane.append_all(counters, (Commit(id, [Added(id)]) for id in range(size)))
        sides = timed(partial(_execute, plane)), timed(partial(_load_then_append, plane))
        figures = await race(*sides, cycle(range(size)), seconds)
        work = "`execute`, against `load` then `append`"
        yield Result(work, store.name, f"{size:,} counters", figures, within(1.1))

        for model in (unique_members, members):
            await plane.append_all(model, map(_joining, range(size)))
        sides = timed(partial(_join, plane, unique_members)), timed(partial(_join, plane, members))
        figures = await race(*sides, count(size), seconds)
        work = "An `append` that takes a `Unique` value"
        yield Result(work, store.name, f"{size:,} members", figures, within(1.5))


COSTS = Family("`execute` and `Unique`", ("With", "Without"), _measure, reads_data=False)
