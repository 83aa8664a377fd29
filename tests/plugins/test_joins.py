"""The ways of joining that a store takes only with indexes or many rows, and joins that meet a rebuild."""

from itertools import product
from random import Random

import pytest

from tests.plugins.linked import CUSTOMER, Customer, Order, customers, orders, plane_on, save
from tests.plugins.sql.shop import ids
from wowquery import Caller, F, WowError
from wowquery_mongo import joined_reads
from wowquery_sql.stored.joins import queries

S = F.state
LONG = "x" * 120
CUSTOMER_IDS = ["1", "2", "03", "a\0", f"{LONG}a", f"{LONG}b"]

ORDER_QUERIES = [
    (None, [CUSTOMER.name.asc()]),
    (None, [CUSTOMER.city.desc(), S.rank.asc()]),
    (S.rank > 0, [F.refs.agent.state.city.asc()]),
    (CUSTOMER.city != "b", [F.refs.customer.refs.parent.state.name.desc()]),
    (CUSTOMER.name >= "b", [S.rank.desc(), CUSTOMER.city.asc()]),
    (F.refs.watchers.any(S.name == "a"), []),
]
CUSTOMER_QUERIES = [
    (F.referrers(orders, "customer").any(S.rank > 0), [S.name.asc()]),
    (~F.referrers(orders, "watchers").any(S.rank == 1), []),
]


@pytest.fixture(
    params=["sqlite", *(pytest.param(it, marks=pytest.mark.server) for it in ("postgres", "mongo"))]
)
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


def reader(plane, model=orders):
    return plane.api.of(Caller(tenant="acme")).snapshots(model)


async def fill(plane, customers_tenants):
    pick, values, named = Random(1).choice, ["a", "b", "c", None], [*CUSTOMER_IDS, f"{LONG}c", "3"]
    for tenant in customers_tenants:
        states = {id: Customer(pick(values), pick(values), pick(named)) for id in CUSTOMER_IDS}
        await save(plane, customers, states, tenant)
    for tenant in ("acme", "other"):
        states = {
            f"o{n}": Order(pick([*named, None]), n % 3, agent_id=pick([1, 2, 3]), watcher_ids=[pick(named)])
            for n in range(12)
        }
        await save(plane, orders, states, tenant)


async def pages(reader, filter, sort):
    found = [await reader.cursor(filter, sort=sort, size=2)]
    while cursor := found[-1].next_cursor:
        found.append(await reader.cursor(filter, sort=sort, size=2, cursor=cursor))
    return [(row.tenant_id, row.aggregate_id) for page in found for row in page.items]


@pytest.mark.parametrize("fixed", [False, True], ids=["in each tenant", "in one tenant"])
async def test_joins_of_many_rows_give_the_answers_of_the_memory_store(url, fixed, monkeypatch):
    monkeypatch.setattr(queries, "_FEW_ROWS", 1)
    monkeypatch.setattr(queries, "_FEW_IDS", 1)
    monkeypatch.setattr(joined_reads, "FEW_RECORDS", 3)
    monkeypatch.setattr(joined_reads, "MAX_FETCHED", 8)
    aggregates = {customers.name: {"tenant": "shared"}} if fixed else {}
    asked = [*product([orders], ORDER_QUERIES), *product([customers], CUSTOMER_QUERIES)]
    answers = []
    for each in ("memory://", url):
        async with plane_on(each, aggregates=aggregates) as plane:
            await fill(plane, ["shared"] if fixed else ["acme", "other"])
            readers = plane.api.of(Caller(tenant="acme")), plane.api.trusted()
            answers.append(
                [await pages(it.snapshots(model), *query) for it in readers for model, query in asked]
            )
    assert answers[1] == answers[0]


async def test_a_sort_by_a_target_sees_each_write_of_another_process(url, monkeypatch):
    monkeypatch.setattr(queries, "_FEW_ROWS", 0)
    async with plane_on(url) as plane, plane_on(url) as other:

        async def in_order():
            first, again = [ids(await reader(plane).list(sort=[CUSTOMER.name.asc()])) for _ in range(2)]
            assert first == again
            return "".join(first)

        await save(other, customers, {"ann": Customer("Ann"), "bob": Customer("Bob")})
        await save(other, orders, {"a": Order("ann"), "b": Order("bob")})
        assert await in_order() == "ab"
        await save(other, orders, {"c": Order("cat")})
        assert await in_order() == "cab"
        await save(other, customers, {"cat": Customer("Cat")})
        assert await in_order() == "abc"
        await other.erase(customers, "bob", tenant="acme")
        assert await in_order() == "bac"


async def test_a_join_outlives_its_targets_rebuild_and_fails_once_they_are_dropped(url):
    async with plane_on(url) as plane, plane_on(url) as other:
        await save(other, customers, {"ann": Customer("Ann")})
        await save(other, orders, {"a": Order("ann")})
        named = CUSTOMER.name == "Ann"
        for filter in (named, named & F.id("a")):
            assert ids(await reader(plane).list(filter)) == ["a"]
            await other.rebuild(customers)
            assert ids(await reader(plane).list(filter)) == ["a"]
        await other.close()
        # A follower would notice that its generation is gone, and build it again.
        for repository in plane.container.model_repositories():
            for follower in repository.followers:
                await follower.poll.stop()
        views = plane.container.stores()["main"].views
        for generation in await views.generations(customers.name):
            assert await views.drop(customers.name, generation.id)
        with pytest.raises(WowError):
            await reader(plane).list(named)
