import logging

import pytest
from fastapi import HTTPException

from tests.gateway.shop import Order, Placed, orders
from tests.http.shop import ACME, LIST, QUERY, by_header, client_of, plane_of, refusal, shop, signed
from wowquery import Caller, Forbidden

ADMIN = signed(tenant="t1", subject="root", cross_scope=True)
UNPINNED = {"require-authenticated-scope": False}


async def seen(headers, query=None, caller=by_header, **wow):
    """The ids that a request lists, or how it is refused."""
    async with plane_of(query, **wow) as plane, client_of(plane.asgi(caller=caller), {}) as client:
        for tenant, owner in (
            ("t1", "ann"),
            ("t1", "bob"),
            ("t2", "ann"),
            ("*", "x"),
            ("(0)", "x"),
            ("é", "x"),
        ):
            if tenant == "t2" or not wow:
                await plane.append(orders, f"{tenant}.{owner}", [Placed(Order())], tenant=tenant, owner=owner)
        response = await client.post(QUERY, json=LIST, headers=headers)
    return (
        sorted(row["aggregateId"] for row in response.json()) if response.is_success else refusal(response)[0]
    )


@pytest.mark.parametrize("path", [QUERY, "/shop/cart/snapshot/query", "/shop/cart/1/state", "/nothing"])
@pytest.mark.parametrize("method", ["GET", "POST", "PUT"])
async def test_a_stranger_cannot_tell_what_exists(method, path):
    async with plane_of() as plane, client_of(plane.asgi(caller=by_header), {}) as client:
        response = await client.request(method, path)
    assert refusal(response) == (401, "wow.auth.unauthenticated")
    assert response.headers["www-authenticate"] == "Bearer"


async def test_a_resolver_may_be_async_and_read_the_body():
    async def resolver(request):
        return Caller(tenant="t2") if await request.json() == LIST else None

    assert await seen({}, caller=resolver) == ["t2.ann"]


@pytest.mark.parametrize(
    ("outcome", "status"),
    [
        (Forbidden("no"), 403),
        (HTTPException(401), 401),
        (HTTPException(403), 403),
        (KeyError("password"), 500),
        ({"tenant": "t1"}, 500),
        (True, 500),
    ],
)
async def test_a_resolver_that_gives_no_caller_lets_nobody_in(outcome, status):
    def resolver(_):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    assert await seen({}, caller=resolver) == status


async def test_the_tenant_header_counts_only_if_nothing_pins_one_and_the_setting_allows():
    claim = {"Wow-Tenant": "t2"}
    assert await seen(signed() | claim) == 403
    assert await seen(signed(tenant="t1", owner="ann") | claim, UNPINNED) == 403
    assert await seen(signed(tenant="t2") | claim) == ["t2.ann"]
    assert await seen(signed() | claim, UNPINNED) == ["t2.ann"]
    assert await seen(claim, UNPINNED) == 401
    assert await seen(claim, UNPINNED, caller=None) == ["t2.ann"]
    assert await seen({}, UNPINNED, caller=None) == ["(0).x"]
    assert await seen({"Wow-Tenant": "é".encode()}, UNPINNED, caller=None) == ["é.x"]
    assert await seen({"Wow-Tenant": b"\xe9"}, UNPINNED, caller=None) == 400
    assert await seen({"Wow-Tenant": ""}, UNPINNED, caller=None) == 400


async def test_a_type_with_a_fixed_tenant_needs_none():
    assert await seen(signed(), aggregates={"shop.order": {"tenant": "t2"}}) == ["t2.ann"]


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ('tenant="t2"', ["t2.ann"]),
        ("tenant=t1, owner=bob", ["t1.bob"]),
        ('owner="ann"', ["t1.ann"]),
        ('tenant="*"', ["*.x"]),
        ('tenant=%"%c3%a9"', ["é.x"]),
        ("tenant=7", []),
        ('tenant="007", owner="a=01"', []),
        ("tenant=0", []),
        *((padded, 400) for padded in ("tenant=007", "tenant=(1 02)", 'tenant="t1", owner=-0')),
        ("tenant=*", 403),
        ('tenant=("t1" "t2")', 403),
        *((bad, 400) for bad in ("", "tenant", 'tenant=""', 'tenant="t1', "tenant=1.5", "owner=*", "user=a")),
        *(
            (bad, 400)
            for bad in ("tenant=a, tenant=b", "tenant=t1;a=1", "owner=(a b)", "tenant=(*)", b"\xff")
        ),
    ],
)
async def test_a_cross_scope_caller_names_its_scope(scope, expected):
    assert await seen(ADMIN | {"Wow-Scope": scope}) == expected


async def test_a_header_of_ours_that_is_mistyped_is_refused():
    assert await seen(ADMIN | {"Wow-Scopes": 'tenant="t2"'}) == 400


async def test_a_parameter_is_refused_unless_the_route_takes_it_or_the_resolver_asks_for_it():
    def by_parameter(request):
        return Caller(tenant=request.query_params.get("org"))

    async with shop(caller=by_parameter) as (_, client):
        assert len((await client.post(f"{QUERY}?org=acme", json=LIST)).json()) == 3
        for ignored in ("limit=1", "tenant=rival", "status=PAID"):
            response = await client.post(f"{QUERY}?org=acme&{ignored}", json=LIST)
            assert refusal(response) == (400, "wow.query.malformed", "unknown-property")


async def test_nobody_else_may_name_a_scope():
    assert await seen(signed(tenant="t1") | {"Wow-Scope": 'tenant="t1"'}) == 403
    assert await seen({"Wow-Scope": 'tenant="t1"'}, UNPINNED, caller=None) == 403


async def test_a_read_across_tenants_needs_its_setting_and_is_logged(caplog):
    allowed = {"allow-cross-tenant": True}
    with caplog.at_level(logging.INFO, "wowquery.audit"):
        assert await seen(ADMIN | {"Wow-Scope": 'tenant=("t2" "*")'}, allowed) == ["*.x", "t2.ann"]
        assert await seen(ADMIN | {"Wow-Scope": "tenant=*, owner=ann"}, allowed) == ["t1.ann", "t2.ann"]
    several, every = (record.message for record in caplog.records if record.name == "wowquery.audit")
    assert "['t2', '*']" in several
    assert "all tenants by subject 'root'" in every
    assert await seen(ADMIN | {"Wow-Scope": "tenant=()"}, allowed) == 400
    async with shop(query=allowed) as (_, client):
        response = await client.get("/shop/order/o0000/state", headers=ADMIN | {"Wow-Scope": "tenant=*"})
    assert refusal(response) == (403, "wow.auth.forbidden")


@pytest.mark.parametrize(
    "name", ["Authorization", "Wow-Scope", "Wow-Tenant", "Wow-Consistency", "Last-Event-ID"]
)
async def test_a_repeated_header_is_refused(name):
    async with shop() as (_, client):
        response = await client.post(QUERY, json=LIST, headers=[(name, ACME["Authorization"])] * 2)
    assert refusal(response) == (400, "wow.request.malformed", "duplicate-property")
