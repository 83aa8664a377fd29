import pytest

from tests.gateway.shop import Order, Placed, Removed, everything, ids, order_type, orders, refused, shop
from wowquery import Caller, F, Forbidden, InvalidQuery, MalformedRequest, NotFound, QueryFailed

SCOPES = {
    "ann-north": {"tenant": "acme", "owner": "ann", "space": "north"},
    "ann-south": {"tenant": "acme", "owner": "ann", "space": "south"},
    "bob-north": {"tenant": "acme", "owner": "bob", "space": "north"},
    "nobody": {"tenant": "acme"},
    "other": {"tenant": "zeta", "owner": "ann", "space": "north"},
    "default": {"tenant": "(0)"},
}


async def fill(plane):
    for id, scope in SCOPES.items():
        await plane.append("shop.order", id, [Placed(Order(pin=id[:3]))], **scope)


async def seen(reader):
    """The ids that a reader sees, which have to be the same by every method."""
    snapshots, events = reader.snapshots("shop.order"), reader.events("shop.order")
    wider = F.any(F.match_all(), F.tenant_id == "zeta")
    found = ids(await snapshots.list(wider))
    for each in (snapshots, events):
        assert ids((await each.paged(wider)).items) == ids((await each.cursor(wider)).items) == found
        assert ids([row async for row in each.stream(wider)]) == found
        assert [row["aggregateId"] for row in await each.query({"kind": "list"})] == found
        assert await each.count(wider) == len(found)
        assert await each.aggregate(metrics=[F.count("n")]) == [{"n": len(found)}]
    assert {id for id in SCOPES if await snapshots.get(id)} == set(found)
    assert {id for id in SCOPES if await snapshots.get(id, version=1)} == set(found)
    assert {id for id in SCOPES if await snapshots.history(id)} == set(found)
    return found


@pytest.mark.parametrize(
    ("caller", "ownership", "expected"),
    [
        ({}, "owner", ["default"]),
        ({"cross_scope": True}, "owner", ["default"]),
        ({"tenant": "acme"}, "owner", ["ann-north", "ann-south", "bob-north", "nobody"]),
        ({"tenant": "acme", "owner": "ann"}, "owner", ["ann-north", "ann-south"]),
        ({"tenant": "acme", "owner": "bob", "unowned": True}, "owner", ["bob-north", "nobody"]),
        ({"tenant": "acme", "unowned": True}, "owner", ["nobody"]),
        ({"tenant": "acme", "space": "north", "unowned": True}, "none", ["ann-north", "bob-north"]),
        ({"tenant": "acme", "space": "north"}, "owner", ["ann-north", "bob-north"]),
        ({"tenant": "acme", "owner": "ann", "space": "north"}, "owner", ["ann-north"]),
        ({"tenant": "acme", "owner": "ann", "space": "north"}, "none", ["ann-north", "bob-north"]),
    ],
)
async def test_a_caller_sees_its_tenant_space_and_own(caller, ownership, expected):
    async with shop(model=order_type(ownership=ownership)) as plane:
        await fill(plane)
        assert await seen(plane.api.of(Caller(**caller))) == expected


async def test_trusted_code_sees_every_tenant_or_the_one_that_it_pins():
    async with shop() as plane:
        await fill(plane)
        assert await everything(plane).count() == len(SCOPES)
        assert await everything(plane).get("default") is not None
        with pytest.raises(InvalidQuery, match="named tenants"):
            await everything(plane).get("other")
        assert await seen(plane.api.trusted(tenant="zeta")) == ["other"]
        for missing in (None, ""):
            with pytest.raises(MalformedRequest):
                plane.api.trusted(tenant=missing)


async def test_a_fixed_tenant_is_read_by_callers_of_every_tenant():
    async with shop(wow={"aggregates": {"shop.order": {"tenant": "platform"}}}) as plane:
        await plane.append(orders, "nobody", [Placed(Order())])
        await plane.append(orders, "other", [Placed(Order())], owner="ann")
        assert await seen(plane.api.of(Caller(tenant="acme"))) == ["nobody", "other"]
        assert await seen(plane.api.of(Caller(tenant="acme", owner="ann"))) == ["other"]
        assert await seen(plane.api.trusted()) == ["nobody", "other"]


async def test_a_policy_has_no_budget_and_sees_all_fields():
    def policy(caller):
        return F.state.pin.in_(caller.attributes["pins"]) & (F.state.pin != "x") & F.state.note.is_null()

    budget = {"max-filter-nodes": 3, "max-filter-values": 1, "allow-expensive-operators": False}
    async with shop(model=order_type(policy=policy), budget=budget) as plane:
        await fill(plane)
        caller = Caller(tenant="acme", attributes={"pins": ["bob", "oth"]})
        assert await seen(plane.api.of(caller)) == ["bob-north"]
        assert await plane.api.trusted(tenant="acme").snapshots("shop.order").count() == 4


@pytest.mark.parametrize(
    "policy",
    [
        lambda caller: None,
        lambda caller: True,
        lambda caller: caller.attributes["internal"],
        lambda caller: F.state.internal == 1,
        lambda caller: F.state.items == "internal",
    ],
)
async def test_a_faulty_policy_fails_the_query_without_showing_itself(policy):
    async with shop([Order()], order_type(policy=policy)) as plane:
        reader = plane.api.of(Caller())
        snapshots = reader.snapshots("shop.order")
        for read in (snapshots.list(), snapshots.history("o00"), reader.events("shop.order").count()):
            with pytest.raises(QueryFailed, match="policy") as caught:
                await read
            assert "internal" not in str(caught.value)
            assert not caught.value.violations
            assert caught.value.__cause__ is not None


async def test_a_policy_may_forbid():
    def policy(caller):
        raise Forbidden("auditors only")

    async with shop([Order()], order_type(policy=policy)) as plane:
        with pytest.raises(Forbidden, match="auditors only"):
            await plane.api.of(Caller()).snapshots("shop.order").get("o00")


async def test_snapshots_are_active_unless_the_filter_says_otherwise():
    async with shop({"gone": Order(), "here": Order()}) as plane:
        await plane.append(orders, "gone", [Removed()])
        reader = everything(plane)
        assert ids(await reader.list()) == ids(await reader.list(F.deletion("active"))) == ["here"]
        assert ids(await reader.list(F.deletion("deleted"))) == ["gone"]
        assert ids(await reader.list((F.version > 0) & F.deleted.in_([True]))) == ["gone"]
        assert ids(await reader.list(F.deletion("all"))) == ["gone", "here"]
        with pytest.raises(NotFound):
            await reader.query({"kind": "single", "filter": {"op": "id", "value": "gone"}})
        for condition in (
            (F.version > 5) | F.deletion("all"),
            ~F.deleted.in_([False]),
            F.state.lines.element_match(F.deletion("all")),
            F.state.lines.element_match(F.ids(["gone"])),
        ):
            with refused("unsupported-capability"):
                await reader.list(condition)
        with refused("unsupported-capability", saying="only snapshots"):
            await plane.api.trusted().events(orders).list(F.deletion("all"))
