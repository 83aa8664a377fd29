import pytest

from tests.gateway.shop import Order, Paid, Placed, Removed, ids, orders, refused, shop
from wowquery import Caller, F
from wowquery.ir.statements import Capabilities, Feature
from wowquery.stores.memory.records import MemoryRecords

ANN, BOB = Caller(tenant="acme", owner="ann"), Caller(tenant="acme", owner="bob")
NAMED = F.aggregate_ids(["given", "kept", "missing"])


@pytest.fixture(params=["join", "no join"])
def joins(request, monkeypatch):
    if request.param == "no join":
        monkeypatch.setattr(MemoryRecords, "capabilities", Capabilities({Feature.JOIN: "it cannot"}))
    return request.param == "join"


async def test_events_go_by_the_aggregate_as_it_is_now(joins):
    async with shop(
        query={"count-cache": {"events": {"enabled": True}}, "stream": {"chunk-size": 1}}
    ) as plane:
        await plane.append(orders, "kept", [Placed(Order())], tenant="zeta", owner="bob")
        for id in ("given", "kept"):
            await plane.append(orders, id, [Placed(Order())], tenant="acme", owner="ann")
        anns, bobs = (plane.api.of(caller).events(orders) for caller in (ANN, BOB))
        assert (await anns.count(NAMED), await bobs.count(NAMED)) == (2, 0)
        await plane.append(orders, "given", [Paid()], tenant="acme", owner="bob")
        await plane.append(orders, "kept", [Removed()], tenant="acme")
        assert ids(await anns.list(NAMED)) == ["kept", "kept"]
        assert [row.owner_id async for row in bobs.stream(NAMED)] == ["ann", "bob"]
        assert await bobs.aggregate(NAMED, metrics=[F.count("n")]) == [{"n": 2}]
        assert await anns.list(F.aggregate_id == "given") == await anns.list(F.aggregate_id.in_([])) == []


async def test_without_a_join_a_restricted_caller_names_its_ids(joins):
    async with shop() as plane:
        await plane.append(orders, "kept", [Placed(Order())], tenant="acme", owner="ann")
        assert await plane.api.of(Caller(tenant="acme")).events(orders).count() == 1
        anns = plane.api.of(ANN).events(orders)
        assert (await anns.describe())["record"]["requiresAggregateIds"] is not joins
        if joins:
            assert await anns.count() == 1
        else:
            with refused("aggregate-required"):
                await anns.count()


@pytest.mark.parametrize(
    ("everywhere", "store", "aggregate", "refusing"),
    [
        ("allow", None, None, None),
        ("refuse", None, None, "wow.query.events.unpinned"),
        ("refuse", "allow", None, None),
        ("allow", "refuse", None, "wow.stores.main.query.events.unpinned"),
        ("refuse", "refuse", "allow", None),
        ("allow", "allow", "refuse", 'wow.aggregates."shop.order".query.events.unpinned'),
    ],
)
async def test_the_nearest_unpinned_setting_decides(everywhere, store, aggregate, refusing):
    def level(value):
        return {"query": {"events": {"unpinned": value}}} if value else {}

    wow = {"stores": {"main": level(store)}, "aggregates": {"shop.order": level(aggregate)}}
    async with shop({"kept": Order()}, query={"events": {"unpinned": everywhere}}, wow=wow) as plane:
        events = plane.api.trusted().events(orders)
        assert (
            await events.count(NAMED & (F.version == 1)) == await events.count(F.aggregate_id == "kept") == 1
        )
        assert await plane.api.trusted().snapshots(orders).count() == 1
        for condition in (None, NAMED | (F.version == 1), F.aggregate_id >= "kept"):
            if refusing:
                with refused("aggregate-required", saying=refusing):
                    await events.count(condition)
            else:
                assert await events.count(condition) == 1
