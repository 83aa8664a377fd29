from datetime import UTC, datetime
from urllib.parse import quote

import pytest

from tests.gateway.shop import PHONE, Order, Paid, Placed, Removed, orders
from tests.http.shop import refusal, shop, signed

STATE = "/shop/order/o1/state"


@pytest.fixture
async def served():
    limits = {"state": {"min-version-wait": "50ms"}, "budgets": {"http": {"default-list-size": 1}}}
    async with shop(0, limits) as (plane, client):
        for hour, event in ((10, Placed(Order(phone=PHONE))), (12, Paid())):
            await plane.append(
                orders, "o1", [event], tenant="acme", time=datetime(2025, 1, 1, hour, tzinfo=UTC)
            )
        yield plane, client


@pytest.fixture
def client(served):
    return served[1]


@pytest.mark.parametrize(
    ("asked", "version"),
    [
        ("", 2),
        ("version=1", 1),
        ("version=3", None),
        ("minVersion=1", 2),
        ("at=2025-01-01T11:00:00Z", 1),
        ("at=2025-01-01T13:00:00+02:00", 1),
        ("at=2025-01-01T13:00:00%2B01:00", 2),
        ("at=1735729200000", 1),
        ("at=2025-01-01T09:00:00Z", None),
        ("_=2", 2),
    ],
)
async def test_a_state_is_read_at_a_version_or_a_time(client, asked, version):
    response = await client.get(f"{STATE}?{asked}")
    assert (response.status_code, response.json().get("version")) == (200 if version else 404, version)


@pytest.mark.parametrize(
    ("asked", "path"),
    [
        ("?version=0", "version"),
        ("?version=", "version"),
        ("?version=%D9%A1", "version"),
        ("?version=" + "9" * 5000, "version"),
        ("?version=1&version=2", "version"),
        ("?version=1&minVersion=1", ""),
        ("?verison=1", "verison"),
        ("?min_version=1", "min_version"),
        ("?tenant=rival", "tenant"),
        ("?limit=1", "limit"),
        ("/trace?version=1", "version"),
        ("?at=noon", "at"),
        ("/trace?from=0", "from"),
        ("/trace?limit=5000", "limit"),
    ],
    ids=lambda text: text[:30],
)
async def test_a_bad_parameter_is_named(client, asked, path):
    response = await client.get(STATE + asked)
    assert (refusal(response)[0], response.json()["violations"][0]["path"]) == (400, path)


async def test_a_version_that_does_not_come_is_409_with_the_current_one(client):
    response = await client.get(f"{STATE}?minVersion=3")
    assert (*refusal(response), response.json()["version"]) == (409, "wow.query.min-version-not-reached", 2)


@pytest.mark.parametrize(
    "id", ["a/b", "/", "100%", "%2F", "a b+c?d#e", "ΟΔΟΣ/😀", "x/state", "x/state/trace", "snapshot", "a\nb"]
)
async def test_any_id_can_be_read(served, id):
    plane, client = served
    await plane.append(orders, id, [Placed(Order())], tenant="acme")
    path = f"/shop/order/{quote(id, safe='')}/state"
    assert (await client.get(path)).json()["aggregateId"] == id
    assert (await client.get(f"{path}/trace")).json()["commits"][0]["aggregateId"] == id


async def test_the_tag_follows_what_the_caller_gets(served):
    plane, client = served
    first = await client.get(STATE)
    known = {"If-None-Match": first.headers["etag"]}
    unchanged = await client.get(STATE, headers=known)
    assert unchanged.status_code == 304
    for response in (first, unchanged):
        assert response.headers["cache-control"] == "private, no-cache"
        assert {"Authorization", "Wow-Scope", "Wow-Tenant"} < set(response.headers["vary"].split(", "))
    revealed = await client.get(STATE, headers=known | signed(tenant="acme", reveal=True))
    assert revealed.json()["state"]["phone"] == PHONE
    assert (await client.get(STATE, headers=known | signed(tenant="other"))).status_code == 404
    await plane.append(orders, "o1", [Paid()], tenant="acme")
    assert (await client.get(STATE, headers=known)).json()["version"] == 3


async def test_hidden_missing_and_deleted_look_the_same(served):
    plane, client = served
    hidden = await client.get(STATE, headers=signed(tenant="acme", owner="bob"))
    missing = await client.get("/shop/order/o2/state")
    await plane.append(orders, "o1", [Removed()], tenant="acme")
    deleted = await client.get(STATE)
    assert refusal(hidden) == (404, "wow.aggregate.not-found")
    assert hidden.content == missing.content == deleted.content


@pytest.mark.parametrize(
    ("asked", "statuses", "cut"),
    [
        ("", ["OPEN"], True),
        ("limit=5", ["OPEN", "PAID"], False),
        ("from=2", ["PAID"], False),
        ("to=1", ["OPEN"], False),
    ],
)
async def test_a_trace_gives_the_state_after_each_commit(client, asked, statuses, cut):
    response = await client.get(f"{STATE}/trace?{asked}")
    assert [commit["state"]["status"] for commit in response.json()["commits"]] == statuses
    assert ("wow-truncated" in response.headers) == cut
