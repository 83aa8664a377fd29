"""Measures reads of orders with their customers, against the async ORM's `selectinload` and its join."""

from collections.abc import AsyncIterator, Iterable, Iterator
from functools import partial
from itertools import cycle, repeat
from typing import Any

from benchmarks.data import RankCollector
from benchmarks.peers import related
from benchmarks.peers.orm import opened_engine
from benchmarks.reads import WowqueryReads, comparable_rows, plane_on
from benchmarks.results import Result, faster
from benchmarks.rows.family import BenchContext, Family
from benchmarks.stores import Postgres
from benchmarks.timing import Side, TimedAnswer, race, timed
from benchmarks.workloads.customers import REFERRING_ORDERS, Customer, customer_commits, customers
from benchmarks.workloads.orders import LARGEST_TENANT, ORDERS, TENANTS
from benchmarks.workloads.windows import Ranks, Window, width, windows
from wowquery import F, QueryPlane

_DATABASE = "related"
_SIZE = 20


class _RelatedReads(WowqueryReads):
    """wowquery's side of the methods of `RelatedOrm`."""

    def included(self, window: Window) -> Any:
        return self._list(window.tenant, self._within(window), sort=self._sort())

    def window_by_name(self, window: Window) -> Any:
        return self._list(window.tenant, self._within(window), sort=[F.refs.customer.state.name.asc()])

    def tenant_by_name(self, tenant: str) -> Any:
        return self._list(tenant, None, sort=[F.refs.customer.state.name.asc()])

    def _list(self, tenant: str, where: Any, sort: Any) -> Any:
        return self.reader(tenant).list(where, sort=sort, limit=_SIZE, include=["customer"])


def _ours_comparable(rows: list[Any]) -> list[object]:
    return _with_customers(rows, (row.refs["customer"].state for row in rows))


def _theirs_comparable(rows: list[Any]) -> list[object]:
    return _with_customers(rows, (row.customer for row in rows))


def _with_customers(rows: list[Any], customers: Iterable[object]) -> list[object]:
    return list(zip(comparable_rows(rows), map(vars, customers), strict=True))


async def _load(bench: BenchContext, size: int) -> list[Ranks[Any]]:
    url, ranks = bench.store.empty(_DATABASE), RankCollector(REFERRING_ORDERS)
    async with plane_on(url, REFERRING_ORDERS.model, customers) as plane:
        await plane.append_all(customers, customer_commits(size))
        await plane.append_all(REFERRING_ORDERS.model, REFERRING_ORDERS.commits(size))
    related.fill(url, customer_commits(size), ranks.states(size))
    if isinstance(bench.store, Postgres):
        bench.store.settle(_DATABASE)
    bench.store.warm(_DATABASE)
    return ranks.groups()


async def _after_a_write(plane: QueryPlane, read: Side[str], tenant: str) -> TimedAnswer:
    """Read after an untimed append, which has wowquery look again for orders that have no customer."""
    await plane.append(customers, "new", [Customer("", "", "")], tenant="another")
    return await read(tenant)


async def _measure(bench: BenchContext) -> AsyncIterator[Result]:
    url = bench.store.url(_DATABASE)
    for data in bench.data:
        groups = await _load(bench, data.size)
        tenants: Iterator[Any] = cycle(TENANTS)
        lines = [
            (f"{_SIZE} rows, each with its customer", "included", windows(groups), 3),
            (f"The first {_SIZE} of {width(groups):,} by its name", "window_by_name", windows(groups), 2),
            (f"The first {_SIZE} of a tenant by its name", "tenant_by_name", tenants, 2),
        ]
        async with plane_on(url, REFERRING_ORDERS.model, customers) as plane, opened_engine(url) as engine:
            ours, theirs = _RelatedReads(plane, REFERRING_ORDERS), related.RelatedOrm(engine, _SIZE)
            for work, read, operands, times in lines:
                sides = (
                    timed(getattr(ours, read), _ours_comparable),
                    timed(getattr(theirs, read), _theirs_comparable),
                )
                figures = await race(*sides, operands, bench.seconds)
                yield Result(work, bench.store.name, str(data), figures, faster(times))
            after_write = partial(_after_a_write, plane, timed(ours.tenant_by_name, _ours_comparable))
            for join, peer in ("inner", theirs.tenant_by_name), ("outer", theirs.tenant_by_name_outer):
                figures = await race(
                    after_write, timed(peer, _theirs_comparable), repeat(LARGEST_TENANT), bench.seconds
                )
                work = f"The same, of the largest, just after a write; an {join} join"
                yield Result(work, bench.store.name, str(data), figures, faster(2))


RELATED = Family(
    "Reads through a reference",
    ("wowquery", "Async ORM + pydantic"),
    _measure,
    reads_data=False,
    kind=ORDERS.name,
)
