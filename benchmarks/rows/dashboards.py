"""Measures five groupings of all orders, each just after a write, against the same SQL over `jsonb`."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from time import perf_counter
from typing import Any, NamedTuple

import asyncpg
import psutil

from benchmarks.data import LoadedData, warmed
from benchmarks.peers.orm import opened_engine
from benchmarks.reads import plane_on
from benchmarks.results import ALONE, NO_TARGET, Result, Target, faster, megabytes
from benchmarks.rows.family import BenchContext, Family
from benchmarks.stores import Postgres
from benchmarks.timing import Medians, race, require_equal, timed
from benchmarks.workloads.orders import ORDERS
from benchmarks.writes import after_our_write, after_their_write, new_orders
from wowquery import F, QueryPlane

_LONGEST_FILL = 600


class _Grouping(NamedTuple):
    work: str
    arguments: Mapping[str, Any]
    sql: str


_BY_CITY = [F.state.address.city.terms("city")]
_LINES = [F.state.lines.elements()]
_CITY_SQL = """SELECT state -> 'address' ->> 'city' COLLATE "C", {} FROM aggregates GROUP BY 1 ORDER BY 1"""
_LINES_SQL = (
    "aggregates, jsonb_to_recordset(state -> 'lines') AS line (sku text, quantity int, price numeric)"
)

_GROUPINGS = [
    _Grouping(
        "Decimal sum by city",
        {"group_by": _BY_CITY, "metrics": [F.state.total.sum()]},
        _CITY_SQL.format("sum((state ->> 'total')::numeric)"),
    ),
    _Grouping(
        "Count by an element's fields",
        {"elements": _LINES, "group_by": [F.quantity.terms(), F.price.histogram(50)], "metrics": [F.count()]},
        f"SELECT quantity, div(price, 50) * 50, count(*) FROM {_LINES_SQL} GROUP BY 1, 2 ORDER BY 1, 2",
    ),
    _Grouping(
        "Sums by an element's field",
        {
            "elements": _LINES,
            "group_by": [F.sku.terms()],
            "metrics": [F.quantity.sum(), (F.price * F.quantity).sum("revenue")],
            "sort": [F.revenue.desc()],
            "limit": 20,
        },
        f"""SELECT sku COLLATE "C", sum(quantity), sum(price * quantity) FROM {_LINES_SQL}
            GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT 20""",
    ),
    _Grouping(
        "95th percentile by city",
        {"group_by": _BY_CITY, "metrics": [F.state.total.percentile(95)]},
        _CITY_SQL.format("percentile_disc(0.95) WITHIN GROUP (ORDER BY (state ->> 'total')::numeric)"),
    ),
    _Grouping(
        "Distinct customers by city",
        {"group_by": _BY_CITY, "metrics": [F.state.customer.distinct_count()]},
        _CITY_SQL.format("""count(DISTINCT state ->> 'customer' COLLATE "C")"""),
    ),
]


def _values(rows: Iterable[Any]) -> list[list[object]]:
    return [list(row.values()) for row in rows]


async def _compare(
    bench: BenchContext, data: LoadedData, plane: QueryPlane, target: Target
) -> AsyncIterator[Result]:
    reader, orders = plane.api.trusted().snapshots(ORDERS.model), new_orders()
    async with opened_engine(data.url) as engine, asyncpg.create_pool(data.url, min_size=1) as pool:

        async def figures(grouping: _Grouping) -> Medians:
            ours = timed(lambda _: reader.aggregate(**grouping.arguments), _values)
            theirs = timed(lambda _: pool.fetch(grouping.sql), _values)
            sides = after_our_write(plane, ours), after_their_write(engine, theirs)
            return await race(*sides, orders, bench.seconds, turn=1)

        for grouping in _GROUPINGS:
            yield Result(grouping.work, bench.store.name, str(data), await figures(grouping), target)


async def _without_copy(bench: BenchContext) -> AsyncIterator[Result]:
    for data in warmed(bench.data):
        async with plane_on(data.url, ORDERS.model, slow_threshold=0) as plane:
            async for result in _compare(bench, data, plane, NO_TARGET):
                yield result


async def _column_copy(plane: QueryPlane) -> Any:
    status: Any = (await plane.status())[ORDERS.model.name]
    return status.column_copy


async def _with_copy(bench: BenchContext) -> AsyncIterator[Result]:
    [data] = warmed(bench.data)
    process, about = psutil.Process(), (bench.store.name, str(data))
    resident, start = process.memory_info().rss, perf_counter()
    async with plane_on(data.url, ORDERS.model, analytics={"url": "duckdb://"}) as plane:
        async with asyncio.timeout(_LONGEST_FILL):
            while (await _column_copy(plane)).state != "ready":  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        yield Result("Filling the copy", *about, Medians(perf_counter() - start, ALONE), NO_TARGET)
        answered = 0
        async for result in _compare(bench, data, plane, faster(20)):
            before, answered = answered, (await _column_copy(plane)).answered
            require_equal(answered > before, True, f"whether the copy answered: {result.work}")
            yield result
        sizes = {
            "Memory, as `status` gives it": (await _column_copy(plane)).memory,
            "Growth of the process": process.memory_info().rss - resident,
        }
        for work, size in sizes.items():
            yield Result(work, *about, Medians(size, ALONE), NO_TARGET, megabytes)


_COLUMNS, _STORES = ("wowquery", "SQL over `jsonb`"), (Postgres.name,)

SERVING_STORE = Family("Groupings with no column copy", _COLUMNS, _without_copy, _STORES, kind=ORDERS.name)
COLUMN_COPY = Family(
    "Groupings in the column copy", _COLUMNS, _with_copy, _STORES, by_default=False, reads_many=True
)
