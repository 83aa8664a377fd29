"""Measures a subscription, a projection and `plane.commits` as they catch up, against `eventsourcing`.

Its projection runner is measured as its manual has it, with a transaction for each event, and with batches.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from functools import partial
from itertools import count
from time import perf_counter
from typing import Any, NamedTuple

from benchmarks.peers import projection_runner
from benchmarks.reads import plane_on
from benchmarks.results import NO_TARGET, Result, faster, rate
from benchmarks.rows.family import BenchContext, Family
from benchmarks.timing import Side, TimedAnswer, race
from benchmarks.workloads import balances
from benchmarks.workloads.orders import lifecycles, orders
from wowquery import Committed, Projection, Snapshot
from wowquery.projections.log_reading import BATCH_SIZE
from wowquery.subscriptions.deliverer import LARGEST_BATCH

_COLUMNS = "wowquery", "`eventsourcing`'s runner"


class _Logs(NamedTuple):
    """The same events in a log of wowquery's and in one of the library's."""

    ours: str
    theirs: str
    commits: int


async def _filled(bench: BenchContext, aggregates: int) -> _Logs:
    commits = list(lifecycles(bench.sized(aggregates, 100)))
    logs = _Logs(bench.store.empty("ours"), bench.store.empty("theirs"), len(commits))
    async with plane_on(logs.ours, orders) as plane:
        await plane.append_all(orders, commits)
    projection_runner.fill(logs.theirs, commits)
    return logs


_NUMBERS = count()


def _new_names() -> Iterator[str]:
    return (f"consumer_{number}" for number in _NUMBERS)


async def _race(bench: BenchContext, work: str, logs: _Logs, ours: Side[str], theirs: Side[str]) -> Result:
    figures = await race(ours, theirs, _new_names(), bench.seconds, turn=1)
    return Result(work, bench.store.name, f"{logs.commits:,} commits", figures, faster(3), rate)


class _Inbox:
    """Notes one field of each event, and is timed from the first to the last."""

    def __init__(self, expected: int) -> None:
        self._expected = expected
        self._noted: list[object] = []
        self._times: list[float] = []

    def note(self, event: Any) -> None:
        self._noted.append(getattr(event, "address", None) or event.status)
        if len(self._noted) in (1, self._expected):
            self._times.append(perf_counter())

    @property
    def is_full(self) -> bool:
        return len(self._noted) >= self._expected

    def answer(self) -> TimedAnswer:
        return TimedAnswer((self._times[-1] - self._times[0]) / self._expected, self._noted)


async def _our_deliveries(logs: _Logs, is_async: bool, name: str) -> TimedAnswer:
    plane, inbox = plane_on(logs.ours, orders), _Inbox(logs.commits)

    def plain(commit: Committed) -> None:
        inbox.note(commit.events[0])

    async def awaited(commit: Committed) -> None:
        inbox.note(commit.events[0])

    plane.subscribe(name, [orders])(awaited if is_async else plain)
    async with plane:
        while not inbox.is_full:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return inbox.answer()


async def _their_deliveries(logs: _Logs, every: int, name: str) -> TimedAnswer:
    inbox = _Inbox(logs.commits)
    await asyncio.to_thread(projection_runner.catch_up, logs.theirs, name, every, inbox.note)
    return inbox.answer()


async def _deliveries(bench: BenchContext) -> AsyncIterator[Result]:
    for peer, aggregates, every in (
        ("the runner", 1000, 1),
        ("the runner with batches", 20_000, LARGEST_BATCH),
    ):
        logs = await _filled(bench, aggregates)
        for handler, is_async in ("An async handler", True), ("A plain handler", False):
            sides = partial(_our_deliveries, logs, is_async), partial(_their_deliveries, logs, every)
            yield await _race(bench, f"{handler}; {peer}", logs, *sides)


async def _our_projection(logs: _Logs, name: str) -> TimedAnswer:
    began: list[float] = []

    def key(event: Any, source: Snapshot[Any]) -> str | None:
        if not began:
            began.append(perf_counter())
        return balances.key(event, source)

    model = Projection(
        f"bench.{name}",
        state=balances.Balance,
        sources=[orders],
        key=key,
        evolve=balances.evolve,
        track_code=False,
    )
    async with plane_on(
        logs.ours, orders, model, state={"min-version-wait": "1h"}, slow_threshold=0
    ) as plane:
        reader = plane.api.trusted().strong().snapshots(model)
        await reader.first()
        seconds = perf_counter() - began[0]
        rows = [(row.tenant_id, row.aggregate_id, row.state) async for row in reader.stream()]
    return TimedAnswer(seconds / logs.commits, sorted(rows))


async def _their_projection(logs: _Logs, every: int, name: str) -> TimedAnswer:
    view = projection_runner.Balances(logs.theirs, name)
    arguments = logs.theirs, name, every, view.handle, view.store
    seconds = await asyncio.to_thread(projection_runner.catch_up, *arguments)
    return TimedAnswer(seconds / logs.commits, sorted(view.rows()))


async def _projections(bench: BenchContext) -> AsyncIterator[Result]:
    for peer, aggregates, every in ("the runner", 1000, 1), ("the runner with batches", 20_000, BATCH_SIZE):
        logs = await _filled(bench, aggregates)
        sides = partial(_our_projection, logs), partial(_their_projection, logs, every)
        yield await _race(bench, f"A balance for each customer; {peer}", logs, *sides)


async def _our_commits(logs: _Logs, _: int) -> TimedAnswer:
    inbox = _Inbox(logs.commits)
    async with plane_on(logs.ours, orders) as plane:
        async for commit, _position in plane.commits(orders):
            inbox.note(commit.events[0])
    return inbox.answer()


async def _their_commits(logs: _Logs, _: int) -> TimedAnswer:
    inbox = _Inbox(logs.commits)
    await asyncio.to_thread(projection_runner.read_log, logs.theirs, inbox.note)
    return inbox.answer()


async def _commits(bench: BenchContext) -> AsyncIterator[Result]:
    logs = await _filled(bench, 10_000)
    sides = partial(_our_commits, logs), partial(_their_commits, logs)
    figures = await race(*sides, count(), bench.seconds, turn=1)
    yield Result("`plane.commits`", bench.store.name, f"{logs.commits:,} commits", figures, NO_TARGET, rate)


COMMITS = Family(
    "Reading the log", ("wowquery", "`eventsourcing`'s notifications"), _commits, reads_data=False
)
PROJECTION = Family("A projection catching up", _COLUMNS, _projections, reads_data=False)
DELIVERIES = Family("A subscription catching up", _COLUMNS, _deliveries, reads_data=False)
