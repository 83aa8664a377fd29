import json
import logging

import pytest

from tests.gateway.shop import Order, Placed, everything, ids, orders, refused, shop
from wowquery import (
    AggregateNotFound,
    Caller,
    DatasetNotFound,
    Forbidden,
    MalformedRequest,
    Scope,
    Unauthenticated,
)

LIST = {"kind": "list"}
SUPPORT = Caller(tenant="a", owner="support", subject="sam", cross_scope=True)


async def fill(plane):
    for tenant in ("(0)", "a", "b", "c"):
        await plane.append(orders, tenant, [Placed(Order())], tenant=tenant, owner=f"of-{tenant}")


async def read(plane, caller, entry="http", **options):
    return ids((await plane.gateway.execute(orders, LIST, caller, entry, **options)).rows())


async def test_the_entry_chooses_the_budget():
    async with shop(query={"budgets": {"http": {"max-list-size": 5}}}) as plane:
        query, caller = b'{"kind": "list", "limit": 6}', Caller(tenant="a")
        for entry in (None, "in-process"):
            assert (await plane.gateway.execute("shop.order", query, caller, entry)).json() == b"[]"
        with refused("size-out-of-range", saying="wow.query.budgets.http.max-list-size"):
            await plane.gateway.execute(orders, query, caller, "http")
        with pytest.raises(MalformedRequest):
            await plane.gateway.execute(orders, query, caller, "HTTP")


async def test_an_entry_can_be_required():
    async with shop([Order()], query={"require-explicit-entry": True}) as plane:
        with refused("explicit-entry-required"):
            await read(plane, Caller(), None)
        assert await read(plane, Caller(), "in-process") == ids(await everything(plane).list()) == ["o00"]


async def test_no_caller_is_not_a_trusted_caller():
    async with shop() as plane:
        with pytest.raises(Unauthenticated):
            await read(plane, None)
        with pytest.raises(Unauthenticated):
            plane.api.of(None)


async def test_over_http_a_caller_pins_its_tenant():
    async with shop() as plane:
        await fill(plane)
        for caller, scope in [(Caller(), None), (Caller(cross_scope=True), Scope(owner="of-a"))]:
            with pytest.raises(Forbidden, match="require-authenticated-scope"):
                await read(plane, caller, scope=scope)
        assert await read(plane, Caller(cross_scope=True), scope=Scope(tenant="b")) == ["b"]
    async with shop([Order()], wow={"aggregates": {"shop.order": {"tenant": "platform"}}}) as plane:
        assert await read(plane, Caller()) == ["o00"]


async def test_a_claimed_tenant_counts_only_when_authentication_is_not_required():
    async with shop(query={"require-authenticated-scope": False}) as plane:
        await fill(plane)
        target = plane.gateway.target(orders, "snapshot")
        for caller, claimed, expected in [
            (Caller(), None, "(0)"),
            (Caller(), "b", "b"),
            (Caller(tenant="a"), "a", "a"),
        ]:
            access = plane.gateway.authorize(target, caller, "http", claimed_tenant=claimed)
            assert ids((await plane.gateway.answer(target, LIST, access)).rows()) == [expected]


async def test_a_scope_replaces_that_of_a_cross_scope_caller_only():
    async with shop() as plane:
        await fill(plane)
        assert await read(plane, SUPPORT) == []
        assert await read(plane, SUPPORT, scope=Scope(owner="of-a")) == ["a"]
        assert await read(plane, SUPPORT, scope=Scope(tenant="b")) == ["b"]
        assert await read(plane, SUPPORT, scope=Scope(tenant="*")) == []
        with pytest.raises(Forbidden, match="cross_scope"):
            await read(plane, Caller(tenant="a"), scope=Scope(tenant="a"))
        for scope in (Scope(all_tenants=True), Scope(tenant=["a", "b"])):
            with pytest.raises(Forbidden, match="allow-cross-tenant"):
                await read(plane, SUPPORT, scope=scope)


async def test_reads_across_tenants_are_logged(caplog):
    caplog.set_level(logging.INFO, "wowquery.audit")
    async with shop(query={"allow-cross-tenant": True}) as plane:
        await fill(plane)
        assert await read(plane, SUPPORT, scope=Scope(tenant="b")) == ["b"]
        assert await read(plane, SUPPORT, scope=Scope(tenant=["b", "c", "\n"])) == ["b", "c"]
        assert await read(plane, SUPPORT, scope=Scope(all_tenants=True, owner="of-c")) == ["c"]
        assert caplog.messages == [
            "cross-tenant read of shop.order (snapshot) in tenants ['b', 'c', '\\n'] by subject 'sam', http",
            "cross-tenant read of shop.order (snapshot) in all tenants by subject 'sam', http",
        ]
        for tenant in ([], [""], None):
            with pytest.raises(MalformedRequest):
                await read(plane, SUPPORT, scope=Scope(tenant=tenant))
        target = plane.gateway.target(orders, "snapshot")
        access = plane.gateway.authorize(target, SUPPORT, "http", Scope(all_tenants=True))
        with pytest.raises(Forbidden, match="one tenant"):
            plane.gateway.read_aggregate(orders, "a", access)


async def test_execute_reads_events_too():
    async with shop([Order()]) as plane:
        answer = await plane.gateway.execute(orders, LIST, Caller(), records="events", strong=True)
        assert json.loads(answer.json())[0]["events"][0]["name"] == "shop.order.Placed"


async def test_an_unknown_model_is_named():
    async with shop() as plane:
        with pytest.raises(AggregateNotFound, match=r"the nearest is shop\.order"):
            plane.api.trusted().snapshots("shop.orders")
        with pytest.raises(DatasetNotFound):
            plane.api.trusted().dataset(orders)


async def test_queries_of_memory_can_be_turned_off():
    async with shop([Order()], query={"memory": {"enabled": False}}) as plane:
        reader = everything(plane)
        for each in (reader.list(), reader.get("o00"), reader.history("o00"), reader.describe()):
            with refused("unsupported-capability", saying="memory.enabled"):
                await each
        assert await plane.load(orders, "o00") is not None
