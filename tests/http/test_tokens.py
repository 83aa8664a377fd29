import asyncio
import json
import logging
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from tests.gateway.shop import PHONE, Order, Placed, orders, until
from tests.http.shop import LIST, QUERY, refusal, shop
from wowquery import SettingsError
from wowquery.http import tokens

SECRET = "s" * 64
SHARED = {"key": SECRET, "algorithms": ["HS256"], "issuer": "login", "audience": "shop"}
KEYS = {"old": ec.generate_private_key(ec.SECP256R1()), "new": rsa.generate_private_key(65537, 2048)}
ALGORITHMS = {"old": "ES256", "new": "RS256"}
PUBLIC = (
    KEYS["new"]
    .public_key()
    .public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
).decode()
PRIVATE = (
    KEYS["new"].private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
).decode()


def bearer(key=SECRET, algorithm="HS256", kid=None, **changes):
    claims = {
        "tenant": "acme",
        "sub": "ann",
        "iss": "login",
        "aud": "shop",
        "exp": time.time() + 600,
    } | changes
    claims = {name: value for name, value in claims.items() if value is not ...}
    return {"Authorization": f"Bearer {jwt.encode(claims, key, algorithm, kid and {'kid': kid})}"}


def verifying(settings):
    return shop(caller=None, http={"jwt": settings})


async def status(client, headers):
    return (await client.post(QUERY, json=LIST, headers=headers)).status_code


@pytest.mark.parametrize(
    "headers",
    [
        lambda: {"Authorization": ""},
        lambda: {"Authorization": "Basic YTpi"},
        lambda: {"Authorization": "Bearer a.b.c"},
        lambda: {"Authorization": b"Bearer \xff"},
        lambda: {"Authorization": b"Bearer " + jwt.utils.base64url_encode(b"[" * 5000) + b".e30.e30"},
        lambda: bearer("t" * 64),
        lambda: bearer(None, "none"),
        lambda: bearer(algorithm="HS512"),
        lambda: bearer(exp=time.time() - 61),
        lambda: bearer(exp=float("inf")),
        lambda: bearer(nbf=time.time() + 600),
        *(lambda name=name: bearer(**{name: ...}) for name in ("exp", "iss", "aud", "tenant", "sub")),
        *(lambda name=name: bearer(**{name: "other"}) for name in ("exp", "iss", "aud")),
        *(
            lambda value=value: bearer(tenant=value)
            for value in (None, "", ["acme", "rival"], [], {"acme": {}}, True)
        ),
    ],
)
async def test_a_token_that_falls_short_is_401(headers):
    async with verifying(SHARED) as (_, client):
        assert await status(client, bearer(iat=time.time() + 5)) == 200
        response = await client.post(QUERY, json=LIST, headers=headers())
    assert refusal(response) == (401, "wow.auth.unauthenticated")


async def test_a_token_that_was_accepted_still_expires():
    async with verifying(SHARED) as (_, client):
        expiry = int(time.time()) + 2
        token = bearer(exp=expiry - 60)
        assert await status(client, token) == 200
        await until(lambda: time.time() > expiry)
        assert await status(client, token) == 401


async def test_the_claims_make_the_caller():
    async with verifying(SHARED | {"claims": {"tenant": "org", "reveal": "support"}}) as (_, client):
        for support, phone in ((True, PHONE), (False, "******1234")):
            response = await client.post(QUERY, json=LIST, headers=bearer(org="acme", support=support))
            assert response.json()[0]["state"]["phone"] == phone
        assert (await client.post(QUERY, json=LIST, headers=bearer(org=7, support=False))).json() == []
        assert await status(client, bearer(org="acme", support="false")) == 401
        document = (await client.get("/wow/openapi", headers=bearer(org=7, support=False))).json()
    assert document["components"]["securitySchemes"]["token"]["scheme"] == "bearer"


async def test_claims_pin_the_owner_and_the_space_and_can_allow_a_wider_scope(caplog):
    claims = {"owner": "user", "space": "region", "subject": "email", "cross-scope": "admin"}
    http, query = {"jwt": SHARED | {"claims": claims}}, {"allow-cross-tenant": True}
    async with shop(0, query, None, http=http) as (plane, client):
        for owner, space in (("ann", "north"), ("ann", "south"), ("bob", "north")):
            scope = {"tenant": "acme", "owner": owner, "space": space}
            await plane.append(orders, f"{owner}.{space}", [Placed(Order())], **scope)
        ann = {"user": "ann", "region": "north", "email": "ann@example.com"}
        response = await client.post(QUERY, json=LIST, headers=bearer(**ann, admin=False))
        assert [row["aggregateId"] for row in response.json()] == ["ann.north"]
        with caplog.at_level(logging.INFO, "wowquery.audit"):
            for admin, expected in ((False, 403), (True, 200)):
                assert (
                    await status(client, bearer(**ann, admin=admin) | {"Wow-Scope": "tenant=*"}) == expected
                )
    assert "by subject 'ann@example.com'" in caplog.text


async def test_a_public_key_verifies_tokens():
    async with verifying(SHARED | {"key": PUBLIC, "algorithms": ["RS256"]}) as (_, client):
        assert await status(client, bearer(KEYS["new"], "RS256")) == 200
        assert await status(client, bearer()) == 401


@pytest.mark.parametrize(
    ("settings", "saying"),
    [
        ({"key": SECRET, "algorithms": ["HS265"]}, "HS265 is not one of"),
        ({"key": SECRET, "algorithms": ["RS256"]}, "does not suit RS256"),
        ({"key": PUBLIC, "algorithms": ["RS256", "HS256"]}, "does not suit HS256"),
        ({"key": PRIVATE, "algorithms": ["RS256"]}, "private key"),
        ({"jwks-url": "http://127.0.0.1/keys", "algorithms": ["HS256"]}, "JWKS is public"),
        ({"jwks-url": "ftp://127.0.0.1/keys", "algorithms": ["RS256"]}, "not an https"),
    ],
)
async def test_settings_that_could_verify_nothing_stop_the_start(settings, saying):
    with pytest.raises(SettingsError, match=saying) as caught:
        async with verifying(settings):
            pass
    assert SECRET not in str(caught.value)


class Issuer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Publishing)
        self.published, self.fetches, self.now = ["old"], 0, 0.0
        self.gate = threading.Event()
        self.gate.set()
        self.settings = {
            "jwks-url": f"http://127.0.0.1:{self.server_port}/keys",
            "algorithms": ["ES256", "RS256"],
            "audience": "shop",
        }


class Publishing(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.fetches += 1
        self.server.gate.wait()
        keys = [
            jwt.get_algorithm_by_name(ALGORITHMS[kid]).to_jwk(KEYS[kid].public_key(), as_dict=True)
            | {"kid": kid}
            for kid in self.server.published
        ]
        self.send_response(200 if keys else 500)
        self.end_headers()
        self.wfile.write(json.dumps({"keys": keys}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def issuer(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Issuer() as server:
        monkeypatch.setattr(tokens, "monotonic", lambda: server.now)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.gate.set()
        server.shutdown()


def issued(key, kid=None):
    return bearer(KEYS[key], ALGORITHMS[key], kid or key)


async def test_keys_are_fetched_once_and_off_the_loop(issuer):
    issuer.gate.clear()
    async with verifying(issuer.settings) as (_, client):
        waiting = asyncio.gather(*(status(client, issued("old")) for _ in range(4)))
        await until(lambda: issuer.fetches)
        assert (await client.get("/wow/health")).status_code == 200
        issuer.gate.set()
        assert await waiting == [200] * 4
        assert await status(client, bearer(KEYS["old"], "ES256")) == 200
        assert await status(client, issued("new", kid="old")) == 401
    assert issuer.fetches == 1


async def test_unknown_key_ids_do_not_flood_the_issuer_but_a_new_key_is_found(issuer):
    async with verifying(issuer.settings) as (_, client):
        assert {await status(client, issued("old", f"made-up-{n}")) for n in range(20)} == {401}
        assert issuer.fetches == 1
        issuer.published, issuer.now = ["new"], tokens.FETCH_INTERVAL
        assert [await status(client, issued(key)) for key in ("new", "old")] == [200, 401]
    assert issuer.fetches == 2


async def test_keys_outlast_an_outage_for_a_while(issuer):
    async with verifying(issuer.settings) as (_, client):
        assert await status(client, issued("old")) == 200
        issuer.published, issuer.now = [], tokens.REFRESH_AFTER
        assert await status(client, issued("old")) == 200
        await until(lambda: issuer.fetches == 2)
        issuer.now = tokens.USABLE_FOR
        response = await client.post(QUERY, json=LIST, headers=issued("old"))
        assert refusal(response) == (503, "wow.auth.unavailable")
        issuer.published, issuer.now = ["old"], tokens.USABLE_FOR + tokens.FETCH_INTERVAL
        assert await status(client, issued("old")) == 200
