"""Measures the time of a rebuild and the bytes on disk, against a hand-written log of orders."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from itertools import count
from time import perf_counter

from benchmarks.peers.handwritten import PostgresLog, Row, SqliteLog, on_postgres, on_sqlite
from benchmarks.reads import plane_on
from benchmarks.results import Result, within
from benchmarks.rows.family import BenchContext, Family
from benchmarks.stores import BenchStore, Sqlite
from benchmarks.timing import Medians, TimedAnswer, race, require_equal
from benchmarks.workloads.orders import lifecycles, orders
from tests.servers.postgres import execute
from wowquery import QueryPlane

_TABLE_BYTES = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"


async def stored_rows(plane: QueryPlane) -> list[Row]:
    rows = plane.api.trusted().strong().snapshots(orders).stream()
    return [(row.tenant_id, row.aggregate_id, row.version, row.state) async for row in rows]


def _their_log(store: BenchStore) -> AbstractAsyncContextManager[SqliteLog | PostgresLog]:
    url = store.url("theirs")
    return on_sqlite(url) if isinstance(store, Sqlite) else on_postgres(url)


async def _fill(bench: BenchContext) -> tuple[str, int]:
    """Both sides' databases. Gives what they hold, and the number of commits."""
    size = bench.sized(10_000, 100)
    commits = list(lifecycles(size))
    async with plane_on(bench.store.empty("ours"), orders) as plane:
        await plane.append_all(orders, commits)
    bench.store.empty("theirs")
    async with _their_log(bench.store) as log:
        await log.fill(commits)
    return f"{size:,} orders, {len(commits):,} commits", len(commits)


async def _time_one(
    rebuild: Callable[[], Awaitable[None]], rows: Callable[[], Awaitable[list[Row]]]
) -> TimedAnswer:
    start = perf_counter()
    await rebuild()
    return TimedAnswer(perf_counter() - start, await rows())


async def _rebuild(bench: BenchContext) -> AsyncIterator[Result]:
    about, _ = await _fill(bench)
    async with plane_on(bench.store.url("ours"), orders) as plane, _their_log(bench.store) as log:
        figures = await race(
            lambda _: _time_one(partial(plane.rebuild, orders), partial(stored_rows, plane)),
            lambda _: _time_one(log.rebuild, log.rows),
            count(),
            bench.seconds,
            turn=1,
        )
    yield Result("`rebuild`", bench.store.name, about, figures, within(2))


def _bytes(store: BenchStore, database: str) -> int:
    if isinstance(store, Sqlite):
        return sum(file.stat().st_size for file in store.folder.glob(f"{database}.db*"))
    # Or the figure would depend on whether autovacuum had come by to add its maps.
    execute(store.url(database), "VACUUM")
    return int(execute(store.url(database), _TABLE_BYTES)[0][0])


async def _disk(bench: BenchContext) -> AsyncIterator[Result]:
    about, commits = await _fill(bench)
    figures = Medians(*(_bytes(bench.store, side) / commits for side in ("ours", "theirs")))
    async with plane_on(bench.store.url("ours"), orders) as plane, _their_log(bench.store) as log:
        await log.rebuild()
        require_equal(await stored_rows(plane), await log.rows(), "what is stored")
    yield Result("Bytes for each commit", bench.store.name, about, figures, within(3.3), "{:,.0f} B".format)


REBUILD = Family("Rebuild", ("wowquery", "A fold by hand"), _rebuild, reads_data=False)
DISK = Family("Bytes on disk", ("wowquery", "The log alone"), _disk, reads_data=False)
