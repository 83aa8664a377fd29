"""Work is counted, in SQLite's steps and PostgreSQL's rows, and compared with that of reading a tenant."""

import asyncio
from contextlib import ExitStack
from decimal import Decimal

import pytest

from tests.plugins.sql.meter import Meter
from tests.plugins.sql.shop import Line, Order, Saved, execute, ids, orders, plane_on, snapshots
from tests.servers.postgres import fresh_database
from wowquery import Caller, Commit, F

ROWS = 4000
S = F.state
TYPICAL = (S.status == "OPEN") & (S.total >= 10)


def commit(number):
    order = Order(
        status="OPEN" if number % 4 else "PAID",
        total=Decimal(10 + number % 3),
        weight=float(number),
        rank=None if number % 2 else number % 3,
        title="same",
        note=f"common word{number}",
        tags=["all", f"t{number}"],
        labels={"colour": f"c{number}"},
        lines=[Line(f"s{number}")],
    )
    tenant = "acme" if number < ROWS else "other"
    return Commit(f"{number:05}", [Saved(order)], tenant=tenant, owner=f"o{number % 200}")


async def fill(url):
    async with plane_on(url) as plane:
        await plane.append_all(orders, map(commit, range(ROWS + 50)))


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.server)])
def filled(request, tmp_path_factory):
    with ExitStack() as exits, asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        if request.param == "sqlite":
            url = f"sqlite:///{tmp_path_factory.mktemp('indexes')}/shop.db"
            runner.run(fill(url))
        else:
            url = exits.enter_context(fresh_database(request.getfixturevalue("postgres_server_url")))
            runner.run(fill(url))
            execute(url, "VACUUM ANALYZE")
        yield url


@pytest.fixture
async def meter(filled):
    async with plane_on(filled) as plane:
        yield Meter(filled, plane)


@pytest.mark.parametrize("owner", [{}, {"owner": "o1"}])
async def test_a_filtered_and_sorted_page_is_read_off_an_index(meter, owner):
    reader = snapshots(meter.plane, **owner)
    assert await meter.share(reader.list(TYPICAL, sort=[S.total.desc()], limit=5)) < 0.05


@pytest.mark.parametrize("direction", ["asc", "desc"])
@pytest.mark.parametrize(
    ("where", "field"),
    [(TYPICAL & (S.total < 99), "total"), (None, "rank"), (None, "title"), (None, None)],
    ids=["bounded", "nullable", "text", "key"],
)
async def test_late_cursor_pages_among_ties_and_nulls_are_ranges_of_an_index(meter, where, field, direction):
    reader = snapshots(meter.plane)
    sort = [getattr(F[f"state.{field}" if field else "aggregateId"], direction)()]
    seen, cursor = [], None
    while cursor := (page := await reader.cursor(where, sort=sort, size=100, cursor=cursor)).next_cursor:
        seen += ids(page.items)
        if len(seen) % 900 == 0:
            assert await meter.share(reader.cursor(where, sort=sort, size=5, cursor=cursor)) < 0.05
    everything = meter.plane.api.trusted(tenant="acme").unbounded().snapshots(orders)
    assert seen + ids(page.items) == ids(await everything.list(where, sort=sort))


@pytest.mark.parametrize(
    "where",
    [
        S.tags == "t77",
        S.tags.in_(["t77", "none"]),
        S.labels.colour == "c77",
        S.lines.element_match(F.sku == "s77"),
        F.search("word77"),
        F.search("common word77", mode="phrase"),
    ],
    ids=["list", "list-in", "map", "element", "word", "phrase"],
)
async def test_lists_maps_and_words_are_looked_up(meter, where):
    reader = snapshots(meter.plane)
    assert ids(await reader.list(where)) == ["00077"]
    assert await meter.share(reader.list(where)) < 0.05


@pytest.mark.parametrize("tenant", [{"tenant": "acme"}, {}])
async def test_few_matches_are_sorted_and_many_are_scanned_for_whatever_the_order(meter, tenant):
    reader = meter.plane.api.trusted(**tenant).snapshots(orders)
    for few in S.status == "LOST", S.status.in_(["LOST", "LATE"]), (S.rank == 7) | (S.rank == 8):
        assert await meter.share(reader.list(few, limit=5)) < 0.05
    page = await reader.cursor(S.status == "OPEN", size=3)
    page = await reader.cursor(S.status == "OPEN", size=3, cursor=page.next_cursor)
    assert ids(page.items) == ["00005", "00006", "00007"]
    page = await reader.paged(S.status == "PAID", sort=[S.rank.desc()], page=2, size=2)
    assert ids(page.items) == (["03968", "03956"] if tenant else ["04016", "04004"])


async def test_a_long_or_of_equalities_is_looked_up(meter):
    where = F.any(*[S.rank == -number for number in range(1, 120)])
    assert await meter.share(snapshots(meter.plane).count(where)) < 0.2


async def test_an_owners_snapshots_and_events_are_found_without_reading_the_tenants(meter):
    reader = meter.plane.api.of(Caller(tenant="acme", owner="o1"))
    assert await meter.share(reader.snapshots(orders).list()) < 0.1
    assert await meter.share(reader.events(orders).list()) < 0.1


async def test_a_query_over_all_tenants_uses_the_indexes(meter):
    reader = meter.plane.api.trusted().snapshots(orders)
    assert await meter.share(reader.list(TYPICAL, sort=[S.total.desc()], limit=5)) < 0.1
    assert await meter.share(reader.list(sort=[S.rank.desc()], limit=5)) < 0.1
    assert await meter.share(reader.count(S.rank > 5)) < 0.1
    assert await meter.share(meter.plane.api.trusted().events(orders).list(F.aggregate_id == "00077")) < 0.1
    assert ids(await reader.list(TYPICAL, sort=[S.total.desc()], limit=2)) == ["04049", "04046"]


async def test_counts_and_grouped_sums_need_only_the_index(meter):
    reader = snapshots(meter.plane)
    count = reader.count(TYPICAL)
    sums = reader.aggregate(group_by=[S.status.terms("status")], metrics=[S.total.sum("total")])
    for answer in count, sums:
        plan = await meter.plan(answer)
        assert "COVERING INDEX" in plan or "Index Only Scan" in plan


@pytest.mark.parametrize(
    ("query", "scans"),
    [
        ({"filter": {"op": "eq", "field": "state.status", "value": "OPEN"}}, False),
        ({"filter": {"op": "eq", "field": "state.tags", "value": "t1"}}, False),
        ({"sort": [{"field": "state.rank", "direction": "desc"}]}, False),
        ({}, False),
        ({"filter": {"op": "eq", "field": "state.weight", "value": 1}}, True),
        ({"sort": [{"field": "state.weight", "direction": "desc"}]}, True),
    ],
)
async def test_explain_says_whether_an_index_is_wanting(meter, query, scans):
    reader = meter.plane.api.trusted(tenant="acme").snapshots(orders)
    explained = await reader.explain({"kind": "list", "limit": 5, **query})
    assert (explained.scans, "shop_order_snapshots" in "".join(explained.plan)) == (scans, True)
