"""Each form that a statement takes after its owners were counted gives the scope's answer."""

import time

import pytest

from tests.planes import plane_for
from wowquery import Caller, Commit, F
from wowquery.stores.shared import owners
from wowquery.testing.kit.orders import Placed, orders

TENANTS = {
    "all owned": ["ann", "bob", "ann", "bob", "bob"],
    "none owned": [None] * 5,
    "mostly unowned": [None, "bob", None, "ann", None],
    "few unowned": ["ann", "bob", None, "bob", "bob"],
    "many of ann's": ["ann", "ann", None, "bob", "ann", "ann"],
    "all bob's": ["bob"],
}


@pytest.fixture(params=["sqlite", pytest.param("mongo", marks=pytest.mark.server)])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


async def test_the_answer_is_the_same_however_many_are_owned(url, monkeypatch):
    monkeypatch.setattr(owners, "MAX_LOOKED_UP", 4)
    async with plane_for([orders], stores={"main": {"url": url}}) as plane:
        for tenant, held in TENANTS.items():
            scopes = [{"tenant": tenant} | ({"owner": owner} if owner else {}) for owner in held]
            await plane.append_all(orders, [Commit(n, [Placed(n)], **it) for n, it in enumerate(scopes)])
        for tenant, held in TENANTS.items():
            for visible in ({"ann"}, {"ann", None}):
                expected = [str(n) for n, owner in enumerate(held) if owner in visible]
                reader = plane.api.of(Caller(tenant=tenant, owner="ann", unowned=None in visible))
                for records in (reader.snapshots(orders), reader.events(orders)):
                    page = await records.paged(sort=[F.aggregateId.desc()], size=2)
                    assert [row.aggregate_id for row in page.items] == expected[::-1][:2]
                    assert [row.aggregate_id for row in await records.list()] == expected
                    assert page.total == await records.count() == len(expected)
                    assert await records.aggregate(metrics=[F.count("n")]) == [{"n": len(expected)}]
                    assert await records.count(F.aggregate_id == "1") == expected.count("1")


async def test_a_tenant_that_is_mostly_unowned_is_counted_once_and_still_hides_what_others_own(
    sqlite_url, monkeypatch
):
    async with plane_for([orders], stores={"main": {"url": sqlite_url}}) as plane:
        await plane.append_all(orders, [Commit(n, [Placed(n)]) for n in range(3)])
        reader = plane.api.of(Caller(owner="ann", unowned=True)).snapshots(orders)
        assert len(await reader.list()) == 3
        await plane.append_all(orders, [Commit(name, [Placed(1)], owner=name) for name in ("ann", "bob")])
        monkeypatch.delattr(owners.OwnerLookups, "_count_up_to")
        assert [row.aggregate_id for row in await reader.list()] == ["0", "1", "2", "ann"]


async def test_sqlite_does_not_scan_a_tenant_for_its_unowned_aggregates(sqlite_url):
    async def cost(reader):
        began = time.process_time()
        for _ in range(50):
            assert len(await reader.snapshots(orders).list()) == len(await reader.events(orders).list()) > 0
        return time.process_time() - began

    async with plane_for([orders], stores={"main": {"url": sqlite_url}}) as plane:
        await plane.append_all(orders, (Commit(n, [Placed(n)], owner=n) for n in range(10_000)))
        await plane.append(orders, "shared", [Placed(1)])
        own, with_unowned = (plane.api.of(Caller(owner=7, unowned=it)) for it in (False, True))
        await cost(with_unowned)
        assert await cost(with_unowned) < 10 * await cost(own)
