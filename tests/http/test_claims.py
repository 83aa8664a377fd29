"""What a token's claims let it see, in the shapes that issuers give them."""

import json
import time

import jwt
import pytest

from tests.gateway.shop import Order, Placed, orders
from tests.http.shop import LIST, QUERY, client_of, refusal, shop, whole_plane
from tests.planes import settings_with
from wowquery import Caller, SettingsError, load_settings
from wowquery.http.tokens import TokenResolver

SECRET = "s" * 64
KEY = {"key": SECRET, "algorithms": ["HS256"]}
ANN = {"tenant": "acme", "sub": "ann"}
OWN, ALL = ["ann", "nobody"], ["ann", "bob", "nobody"]


def bearer(claims):
    return {"Authorization": "Bearer " + jwt.encode({"exp": time.time() + 600, **claims}, SECRET)}


async def seen(claims, settings=None, headers=None):
    """The ids that a token lists, or the reason for its 401."""
    async with shop(0, caller=None, http={"jwt": KEY | (settings or {})}) as (plane, client):
        for owner in ("ann", "bob"):
            await plane.append(orders, owner, [Placed(Order())], tenant="acme", owner=owner)
        await plane.append(orders, "nobody", [Placed(Order())], tenant="acme")
        await plane.append(orders, "foreign", [Placed(Order())], tenant="rival")
        response = await client.post(QUERY, json=LIST, headers=bearer(claims) | (headers or {}))
    if response.is_success:
        return [row["aggregateId"] for row in response.json()]
    assert refusal(response) == (401, "wow.auth.unauthenticated")
    return response.json()["detail"]


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        ({}, OWN),
        ({"owner": "sub"}, ["ann"]),
        ({"owner": False}, ALL),
        ({"subject": "other"}, ["bob", "nobody"]),
        ({"subject": ""}, ["nobody"]),
    ],
)
async def test_a_token_sees_its_own_and_nobodys_unless_the_owner_claim_is_set(claims, expected):
    assert await seen(ANN | {"other": "bob"}, {"claims": claims}) == expected


def test_a_variable_turns_the_owner_claim_off():
    environ = {"WOW_HTTP_JWT_CLAIMS_OWNER": "False"}
    settings = load_settings([], environ=environ, overrides={"wow": {"http": {"jwt": KEY}}})
    assert settings.http.jwt.claims.owner is False


@pytest.mark.parametrize(("scope", "expected"), [('tenant="acme"', ALL), ('owner="bob"', ["bob"])])
async def test_another_scope_replaces_the_default_one(scope, expected):
    settings = {"claims": {"cross-scope": "admin"}}
    assert await seen(ANN | {"admin": True}, settings, {"Wow-Scope": scope}) == expected


async def test_tokens_share_no_cached_count_and_are_held_to_a_datasets_owner_column():
    owners = ["ann", "bob", "bob", None]
    resolver = TokenResolver(settings_with(http={"jwt": KEY}).http.jwt)
    plane = whole_plane([(n, "acme", owner, "", "") for n, owner in enumerate(owners)])
    async with plane, client_of(plane.asgi(caller=resolver)) as client:
        for n, owner in enumerate(owners):
            await plane.append(
                orders, n, [Placed(Order())], tenant="acme", **({"owner": owner} if owner else {})
            )
        assert await plane.api.of(Caller(tenant="acme", owner="ann")).snapshots(orders).count() == 1
        for path in (QUERY, "/shop/order/events/query", "/wow/dataset/shop/visit/query"):
            for subject, count in (("ann", 2), ("bob", 3), ("cy", 1), ("ann", 2)):
                headers = bearer(ANN | {"sub": subject})
                response = await client.post(path, json={"kind": "count"}, headers=headers)
                assert response.json()["count"] == count


ISSUERS = {
    "Auth0": ({"aud": ["shop", "https://login.example.com/userinfo"], "org_id": "acme"}, "shop", "org_id"),
    "Auth0, a URL": ({"aud": "shop", "https://example.com/org": "acme"}, "shop", "https://example.com/org"),
    "Auth0, nested": ({"https://example.com/app": {"org": "acme"}}, None, "https://example.com/app.org"),
    "Clerk": ({"azp": "https://example.com", "o": {"id": "acme", "rol": "admin"}}, None, "o.id"),
    "Cognito": ({"client_id": "shop", "cognito:groups": ["acme"]}, "shop", "cognito:groups"),
    "Entra ID": ({"aud": "api://shop", "tid": "acme"}, "api://shop", "tid"),
    "Firebase": ({"aud": "shop", "firebase": {"tenant": "acme"}}, "shop", "firebase.tenant"),
    "Keycloak": ({"aud": ["shop", "account"], "organization": ["acme"]}, "shop", "organization"),
    "Okta": ({"aud": "api://default", "cid": "shop", "groups": ["acme"]}, "api://default", "groups"),
    "Supabase": (
        {"aud": "authenticated", "app_metadata": {"org": "acme"}},
        "authenticated",
        "app_metadata.org",
    ),
}


@pytest.mark.parametrize(("claims", "audience", "tenant"), ISSUERS.values(), ids=ISSUERS)
async def test_an_issuers_token_is_read(claims, audience, tenant):
    settings = {"audience": audience, "claims": {"tenant": tenant}}
    assert await seen({"sub": "ann", **claims}, settings) == OWN


@pytest.mark.parametrize(
    ("claim", "seconds", "reason"),
    [("nbf", 50, None), ("exp", -30, None), ("nbf", 90, "ahead of"), ("exp", -61, "expired")],
)
async def test_clocks_may_differ_by_a_minute(claim, seconds, reason):
    found = await seen(ANN | {claim: time.time() + seconds})
    assert reason in found if reason else found == OWN


async def test_a_grant_that_a_token_leaves_out_is_not_given():
    async with shop(caller=None, http={"jwt": KEY | {"claims": {"reveal": "app.support"}}}) as (_, client):
        response = await client.post(QUERY, json=LIST, headers=bearer(ANN))
    assert response.json()[0]["state"]["phone"] == "******1234"


@pytest.mark.parametrize(
    ("claims", "reason"),
    [
        ({"app": {"org": ["acme", "private"]}}, "is not one name"),
        ({"app": {"org": [["private"]]}}, "is not one name"),
        ({"app": {"org": {"private": {}}}}, "is not one name"),
        ({"app": {"org": "acme"}, "app.org": "private"}, "more than one"),
        ({"app": "private"}, "lacks the claim 'app.org'"),
        ({"app": {"org": None}}, "lacks the claim 'app.org'"),
        ({"app.org": "acme", "aud": "private"}, "audience"),
        ({"app.org": "acme", "aud": []}, "audience"),
        ({"app.org": "acme", "aud": {"shop": "private"}}, "audience"),
        ({"app.org": "acme", "client_id": "shop-private"}, "audience"),
    ],
)
async def test_what_is_missing_or_ambiguous_is_refused_without_being_quoted(claims, reason):
    settings = {"audience": "shop", "claims": {"tenant": "app.org"}}
    detail = await seen({"sub": "ann", "client_id": "shop", **claims}, settings)
    assert reason in detail
    assert "private" not in detail


async def test_an_audience_is_never_left_unchecked():
    assert "audience is not set" in await seen(ANN | {"aud": "another application"})


async def test_no_part_of_a_malformed_token_is_quoted():
    header = jwt.utils.base64url_encode(json.dumps({"alg": "HS256", "crit": ["private"]}).encode()).decode()
    detail = await seen({}, headers={"Authorization": f"Bearer {header}.e30.e30"})
    assert detail == "the token is refused: it is not a well-formed JWT"


@pytest.mark.parametrize("claim", ["user_metadata.org", "https://example.com/user_metadata.org"])
def test_a_claim_that_users_write_themselves_cannot_give_a_scope(claim):
    with pytest.raises(SettingsError, match="users can edit"):
        settings_with(http={"jwt": KEY | {"claims": {"tenant": claim}}})
