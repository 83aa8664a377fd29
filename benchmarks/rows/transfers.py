"""Measures transfers between two accounts, against the `eventsourcing` library saving two aggregates at once.

Each side loads both accounts, and stores both changes or neither at the versions that it saw. Every caller
has accounts of its own, so none has to retry. The library keeps no snapshots that could be queried.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import repeat
from time import perf_counter
from typing import TypeAlias
from uuid import UUID, uuid4

from eventsourcing.application import Application

from benchmarks.peers.eventsourced import Account, shop_on
from benchmarks.reads import plane_on
from benchmarks.results import Result, faster, rate
from benchmarks.rows.appends import CALLERS
from benchmarks.rows.family import BenchContext, Family
from benchmarks.timing import TimedAnswer, race
from benchmarks.workloads.counters import Added, counters
from wowquery import Commit, QueryPlane

Pair: TypeAlias = tuple[UUID, UUID]

_OPENING = 100
_EACH = 4
"""Transfers between each pair of accounts. Few, so that the library's replays stay short."""


async def _transfer(plane: QueryPlane, pair: Pair) -> None:
    commits = []
    for id, amount in zip(pair, (-1, 1), strict=True):
        row = await plane.load(counters, id)
        assert row is not None
        commits.append((counters, Commit(id, [Added(amount)], expected_version=row.version)))
    await plane.append_together(commits)


async def _time_ours(plane: QueryPlane, callers: int, size: int) -> TimedAnswer:
    pairs = [(uuid4(), uuid4()) for _ in range(size)]
    await plane.append_all(counters, [Commit(id, [Added(_OPENING)]) for pair in pairs for id in pair])
    waiting = iter(pairs)

    async def caller() -> None:
        for pair in waiting:
            for _ in range(_EACH):
                await _transfer(plane, pair)

    start = perf_counter()
    await asyncio.gather(*(caller() for _ in range(callers)))
    seconds = (perf_counter() - start) / (size * _EACH)
    rows = [await plane.load(counters, id) for pair in pairs for id in pair]
    return TimedAnswer(seconds, [row and (row.version, row.state.total) for row in rows])


def _transfer_and_save(bank: Application[UUID], pair: Sequence[Account]) -> None:
    for _ in range(_EACH):
        accounts: list[Account] = [bank.repository.get(each.id) for each in pair]
        for account, amount in zip(accounts, (-1, 1), strict=True):
            account.add(amount)
        bank.save(*accounts)


def _time_theirs(bank: Application[UUID], callers: int, size: int) -> TimedAnswer:
    pairs = [(Account(_OPENING), Account(_OPENING)) for _ in range(size)]
    bank.save(*(each for pair in pairs for each in pair))
    start = perf_counter()
    with ThreadPoolExecutor(callers) as threads:
        list(threads.map(partial(_transfer_and_save, bank), pairs))
    seconds = (perf_counter() - start) / (size * _EACH)
    accounts: list[Account] = [bank.repository.get(each.id) for pair in pairs for each in pair]
    return TimedAnswer(seconds, [(each.version, each.total) for each in accounts])


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    store = bench.store
    async with plane_on(store.empty("ours"), counters) as plane:
        with closing(shop_on(store.empty("theirs"))) as bank:
            for callers, target in ((1, 1), (CALLERS, 2)):
                size = bench.sized(max(4 * callers, 32), 2)
                ours, theirs = partial(_time_ours, plane, callers), partial(_time_theirs, bank, callers)
                sides = ours, partial(asyncio.to_thread, theirs)
                figures = await race(*sides, repeat(size), bench.seconds * 4, turn=1)
                work = f"`append_together`, {callers} caller{'s' * (callers > 1)}"
                yield Result(work, store.name, "transfers", figures, faster(target), rate)


TRANSFERS = Family("Transfers", ("wowquery", "`eventsourcing`"), _measure, reads_data=False)
