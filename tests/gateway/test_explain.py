from tests.gateway.shop import Order, order_type, orders, shop
from wowquery import Caller, F

UNINDEXED = {
    "kind": "list",
    "filter": (F.state.weight > 1) & (F.state.items == 2),
    "sort": [F.state.due.desc()],
}


async def test_a_scan_names_the_index_that_ends_it():
    async with shop([Order()]) as plane:
        explained = await plane.api.trusted(tenant="a").snapshots(orders).explain(UNINDEXED)
    assert explained.query == (
        "select where tenantId = ? and deleted = ? and state.weight > ? and state.items = ? "
        "order by state.due desc, aggregateId desc limit ?"
    )
    assert (explained.scans, explained.index) == (True, ("state.items", "state.due"))
    assert explained.plan
    async with shop([Order()], order_type(indexes=[explained.index])) as plane:
        mended = await plane.api.trusted(tenant="a").snapshots(orders).explain(UNINDEXED)
    assert (mended.scans, mended.index) == (False, None)


async def test_a_caller_gets_neither_the_stores_plan_nor_a_policy():
    async with shop() as plane:
        explained = await plane.api.of(Caller()).snapshots(orders).explain(UNINDEXED)
        assert (explained.plan, explained.index) == (None, ("state.items", "state.due"))
        assert explained.statement
    async with shop(model=order_type(policy=lambda caller: F.state.note == "x")) as plane:
        reader = plane.api.of(Caller())
        for kind in ({"kind": "list"}, {"kind": "count"}, {"kind": "aggregate", "metrics": [F.count("n")]}):
            for each in (reader.snapshots(orders), reader.events(orders)):
                assert "note" not in repr(await each.explain(kind))


async def test_every_core_node_is_spelt():
    condition = F.any(
        F.state.lines.element_match(F.sku.in_(["x", "y"])),
        F.state.labels.colour.not_exists(),
        F.state.note.contains("x", ignore_case=True),
        F.state.items * 2 > 1,
        F.state.due.is_null() & F.search("x"),
    )
    async with shop() as plane:
        explained = (
            await plane.api.trusted().snapshots(orders).explain({"kind": "count", "filter": condition})
        )
        events = await plane.api.of(Caller(owner="ann")).events(orders).explain({"kind": "count"})
    assert explained.query == (
        "count where deleted = ? and (any of state.lines (sku in ?) or not (state.labels.colour exists) or "
        "state.note contains ? in any case or (state.items * ?) > ? or "
        "state.due is null and words ? in (state.note))"
    )
    assert events.query == "count where tenantId = ? and its snapshot (ownerId = ?)"
