"""What the server reads for a page, as it counts it."""

from decimal import Decimal

import pytest

from tests.plugins import linked
from tests.plugins.mongo.server_side import examined
from tests.plugins.sql.shop import Line, Order, Saved, order_type, plane_on, snapshots
from wowquery import Caller, Commit, F

S = F.state
MANY = 3000

indexed = order_type(
    ["state.status", "state.total"],
    ["state.rank"],
    ["state.title"],
    ["state.tags"],
    ["state.labels.colour"],
    ["state.lines.sku"],
)


def commit(n):
    order = Order(
        status=["OPEN", "PAID"][n % 2],
        total=Decimal(n // 600),
        rank=n if n % 3 else None,
        title=f"title {n}",
        note=f"common word{n}",
        tags=[f"tag{n}"],
        labels={"colour": f"c{n}"},
        lines=[Line(f"sku{n}")],
    )
    return Commit(f"{n:05}", [Saved(order)], tenant="acme", owner=f"owner{n % 10}")


@pytest.fixture
async def plane(mongo_url):
    async with plane_on(mongo_url, indexed, query={"count-cache": {"enabled": False}}) as plane:
        await plane.append_all(indexed, map(commit, range(MANY)))
        yield plane


async def test_filters_and_deep_pages_read_little_more_than_they_return(plane, mongo_url):
    mine, owned, read = snapshots(plane), snapshots(plane, owner="owner1"), {}
    filters = [S.tags == "tag7", S.labels.colour == "c7", S.lines.element_match(F.sku == "sku7")]
    filters += [S.title.starts_with("title 177"), F.search("word7 common"), F.id("00007"), S.rank.in_([1, 2])]
    for each in filters:
        read[repr(each)] = await examined(mongo_url, mine.list(each))
        assert not (await mine.explain({"kind": "list", "filter": each})).scans, each
    paid = S.status == "PAID"
    for reader, filter, sort, skipped in [
        (mine, F.match_all(), [], 1000),
        (mine, paid, [S.total.asc()], 850),
        (mine, paid, [S.total.desc()], 850),
        (mine, F.match_all(), [S.rank.asc()], 900),
        (mine, F.match_all(), [S.rank.asc()], 2000),
        (mine, F.match_all(), [S.rank.desc()], 1000),
        (mine, F.match_all(), [S.rank.desc()], 2900),
        (mine, F.deletion("all"), [S.rank.asc()], 2000),
        (owned, paid, [S.total.desc()], 170),
    ]:
        position = None
        for _ in range(skipped // 50):
            position = (await reader.cursor(filter, sort=sort, size=50, cursor=position)).next_cursor
        page = reader.cursor(filter, sort=sort, size=10, cursor=position)
        read[f"{filter} {sort} after {skipped}"] = await examined(mongo_url, page)
    assert {what: count for what, count in read.items() if not 0 < count < 100} == {}
    unindexed = (
        await plane.api.trusted(tenant="acme")
        .snapshots(indexed)
        .explain({"kind": "list", "filter": S.weight > 0})
    )
    assert unindexed.scans
    assert any("IXSCAN on tenantId" in step for step in unindexed.plan)


async def test_a_page_through_a_reference_reads_few_records(mongo_url):
    async with linked.plane_on(mongo_url) as plane:
        await linked.save(plane, linked.customers, {str(n): linked.Customer(f"n{n}") for n in range(100)})
        states = {f"{n:04}": linked.Order(str(n % 100), n, watcher_ids=[str(n % 100)]) for n in range(1000)}
        await linked.save(plane, linked.orders, states)
        reader, back = plane.api.of(Caller(tenant="acme")), F.referrers(linked.orders, "customer")
        for model, filter in [
            (linked.orders, linked.CUSTOMER.name == "n7"),
            (linked.orders, F.refs.watchers.any(S.name == "n7")),
            (linked.customers, back.any(S.rank == 7)),
            (linked.customers, back.any()),
        ]:
            assert await examined(mongo_url, reader.snapshots(model).list(filter, limit=5)) < 200, filter
