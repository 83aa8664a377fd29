"""Measures a count and a grouping that are repeated while another tenant is written, against the ORM."""

from collections.abc import AsyncIterator, Iterable
from typing import Any

from benchmarks.data import warmed
from benchmarks.peers.orm import Orm, opened_engine
from benchmarks.reads import WowqueryReads, plane_on
from benchmarks.results import Result, faster
from benchmarks.rows.family import BenchContext, Family
from benchmarks.timing import Side, race, timed
from benchmarks.workloads.orders import ORDERS, Placed
from benchmarks.workloads.windows import Window
from benchmarks.writes import after_our_write, after_their_write, new_orders

_MATCHES = 40_000


def _rounded(rows: Iterable[Any]) -> object:
    # Amounts have three places at most, so this drops only what the order of adding changes.
    return sorted((row["key"], row["count"], round(row["sum"], 3)) for row in rows)


def _reads(side: WowqueryReads | Orm, window: Window) -> dict[str, Side[Placed]]:
    return {
        "`count`": timed(lambda _: side.count(window)),
        "`aggregate`": timed(lambda _: side.sums(window, "address.city"), _rounded),
    }


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    for data in warmed(bench.data[-1:]):
        window = next(data.windows(_MATCHES))
        async with (
            plane_on(data.url, ORDERS.model, cached=True) as plane,
            plane_on(data.url, ORDERS.model) as other,
            opened_engine(data.url) as engine,
        ):
            product = WowqueryReads(plane, ORDERS)
            ours, theirs = _reads(product, window), _reads(Orm(engine, ORDERS, ORDERS.pydantic_state), window)
            matches = await product.count(window)
            for read in ours:
                for who, writer in ("the same plane", plane), ("another plane", other):
                    sides = after_our_write(writer, ours[read]), after_their_write(engine, theirs[read])
                    figures = await race(*sides, new_orders(), bench.seconds)
                    work = f"{read} of {matches:,}; {who} writes"
                    yield Result(work, bench.store.name, str(data), figures, faster(10))


REPEATED = Family(
    "Repeated reads, each after a write in another tenant",
    ("wowquery, cached", "Async ORM"),
    _measure,
    kind=ORDERS.name,
)
