"""Authenticates requests by a JWT in `Authorization: Bearer`, as `wow.http.jwt` describes.

A token is verified with a key from the settings or from the issuer's JWKS, and its claims become a `Caller`.
No error quotes a token or a claim's value. This module is imported only if those settings are there.
"""

import asyncio
import time
from collections.abc import Iterator, Mapping
from math import inf
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

import jwt
from cachetools import TLRUCache
from jwt import PyJWKClient, PyJWTError
from jwt.algorithms import get_default_algorithms
from jwt.exceptions import InvalidSubjectError
from msgspec import UNSET
from starlette.requests import Request

from wowquery.errors import MalformedRequest, SettingsError, Unauthenticated
from wowquery.http.responses import KeysUnavailable, logger
from wowquery.model.caller import Caller
from wowquery.settings.secrets import Url
from wowquery.settings.sections.http import ClaimsProperties, JwtProperties

LEEWAY = 60
"""Seconds by which the issuer's clock may differ from ours, either way."""
_VERIFIED_TTL = 60.0
"""Seconds for which a token is not verified again. A signature costs about as much as a small query."""

# PyJWT's own messages may quote a part of the token.
_UNSUITED = "its algorithm does not suit its key"
_REASONS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "it has expired",
    jwt.ImmatureSignatureError: f"its nbf is more than {LEEWAY} seconds ahead of this server's clock",
    jwt.InvalidSignatureError: "its signature does not match the key",
    jwt.InvalidAlgorithmError: "its algorithm is not among wow.http.jwt.algorithms",
    jwt.InvalidIssuerError: "its iss is not wow.http.jwt.issuer",
    InvalidSubjectError: "its sub is not text",
    jwt.InvalidKeyError: _UNSUITED,
    TypeError: _UNSUITED,
}


_GRANTS = "cross_scope", "reveal"
"""The members of a `Caller` that are true or false. A token may leave out their claims."""


REFRESH_AFTER = 300.0
"""Seconds after which published keys are fetched again, while the old ones go on answering."""
USABLE_FOR = 3600.0
"""Seconds for which published keys are used if the issuer cannot be reached."""
FETCH_INTERVAL = 10.0
"""Seconds between two fetches, so that made-up key ids cannot flood the issuer."""
_FETCH_TIMEOUT = 5.0


class TokenResolver:
    """The resolver that verifies a request's bearer token, and returns the caller that its claims name."""

    def __init__(self, properties: JwtProperties) -> None:
        self._properties = properties
        self._published = properties.jwks_url and PublishedKeys(properties.jwks_url)
        self._key = _prepare_key(properties)
        self._verified = TLRUCache[str, Caller, float](4096, _cache_expiry, time.time)

    async def __call__(self, request: Request) -> Caller:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated("the request has no token: send Authorization: Bearer <token>")
        caller = self._verified.get(token)
        if caller is None:
            claims = await self._verify(token.strip())
            caller = self._verified[token] = _caller_from(claims, self._properties.claims)
        return caller

    async def _verify(self, token: str) -> dict[str, Any]:
        properties, key = self._properties, self._key
        try:
            if self._published:
                key = await self._published.key(jwt.get_unverified_header(token).get("kid"))
            claims = jwt.decode(
                token,
                key,
                properties.algorithms,
                {"require": ["exp"], "verify_iat": False, "verify_aud": False},
                issuer=properties.issuer,
                leeway=LEEWAY,
            )
        except jwt.MissingRequiredClaimError as error:
            raise _token_refused(f"it lacks the claim {error.claim!r}") from None
        except (jwt.InvalidTokenError, jwt.InvalidKeyError, TypeError) as error:
            raise _token_refused(_REASONS.get(type(error), "it is not a well-formed JWT")) from None
        _check_audience(claims, properties.audience)
        return claims


def _cache_expiry(_: str, caller: Caller, now: float) -> float:
    return min(int(caller.attributes["exp"]) + LEEWAY, now + _VERIFIED_TTL)


def _prepare_key(properties: JwtProperties) -> Any:
    """Load the key of the settings, if there is one, and check that it suits every algorithm."""
    known, key = get_default_algorithms(), None
    for name in properties.algorithms:
        if name not in known:
            raise _settings_error(
                "algorithms", f"{name} is not one of {', '.join(sorted(known.keys() - {'none'}))}"
            )
        if properties.key is None:
            if name.startswith("HS"):
                raise _settings_error("algorithms", f"{name} needs a secret, and a JWKS is public: remove it")
            continue
        try:
            key = known[name].prepare_key(properties.key.reveal())
        except (jwt.InvalidKeyError, ValueError, TypeError):
            wanted = "a shared secret" if name.startswith("HS") else "a PEM public key of its kind"
            raise _settings_error("key", f"does not suit {name}, which takes {wanted}") from None
        if hasattr(key, "public_key"):
            raise _settings_error("key", "is a private key: give its public key")
        if weakness := known[name].check_key_length(key):
            logger.warning("wow.http.jwt.key is weak: %s", weakness)
    return key


def _settings_error(key: str, message: str) -> SettingsError:
    return SettingsError.at(f"wow.http.jwt.{key}", "invalid-value", message)


def _caller_from(claims: Mapping[str, Any], properties: ClaimsProperties) -> Caller:
    """Build a caller from a verified token's claims."""
    named, members = properties.named(), dict[str, Any]()
    for member, name in named.items():
        if (value := _claim_value(claims, name)) is not None:
            members[member] = value
        elif member not in _GRANTS:
            raise _token_refused(f"it lacks the claim {name!r}, which {_claim_setting(member)} names")
    try:
        caller = Caller(attributes=claims, **members)
    except MalformedRequest as error:
        member = error.violations[0].path
        wanted = "true or false" if member in _GRANTS else "one name"
        raise _token_refused(
            f"its claim {named[member]!r} is not {wanted}, as {_claim_setting(member)} needs"
        ) from None
    if properties.owner is not None:
        return caller
    return Caller(attributes=claims, owner=caller.subject or UNSET, unowned=True, **members)


def _check_audience(claims: Mapping[str, Any], audience: str | None) -> None:
    """Refuse a token for another audience. Cognito's have no `aud`, and use `client_id` instead."""
    if audience is None:
        if claims.get("aud"):
            raise _token_refused("it has an aud, and wow.http.jwt.audience is not set")
        return
    found = claims["aud"] if "aud" in claims else claims.get("client_id")
    if audience not in (found if isinstance(found, list) else [found]):
        raise _token_refused("wow.http.jwt.audience is not its aud, or with no aud, its client_id")


def _token_refused(reason: str) -> Unauthenticated:
    return Unauthenticated(f"the token is refused: {reason}")


def _claim_value(claims: Mapping[str, Any], name: str) -> object:
    """Return a claim's value, or the only item of its list. `None` if it has none."""
    value, *others = [*_claims_named(claims, name)] or [None]
    if others:
        raise _token_refused(f"more than one of its claims can be read as {name!r}")
    if isinstance(value, list) and len(value) < 2:
        return value[0] if value else None
    return value


def _claims_named(claims: object, name: str) -> Iterator[object]:
    """Yield each value that a name can mean: a dot leads into an object, or is part of a key (a URL)."""
    if isinstance(claims, Mapping):
        for key, value in claims.items():
            if name == key:
                yield value
            elif name.startswith(f"{key}."):
                yield from _claims_named(value, name[len(key) + 1 :])


def _claim_setting(member: str) -> str:
    return f"wow.http.jwt.claims.{member.replace('_', '-')}"


class PublishedKeys:
    """Fetches and caches the signing keys that an issuer publishes at its JWKS URL.

    PyJWT's own cache takes a lock that its fetches hold, so it cannot be asked on the event loop.
    """

    def __init__(self, url: Url) -> None:
        try:
            # urllib sends no credentials from a URL. It takes them for the host, and its errors quote that.
            if "@" in urlsplit(url.reveal()).netloc:
                reason = "holds a user or a password, which would not be sent: give the keys' public address"
                raise SettingsError.at("wow.http.jwt.jwks-url", "invalid-value", reason)
            self._client = PyJWKClient(url.reveal(), cache_jwk_set=False, timeout=_FETCH_TIMEOUT)
        except (PyJWTError, ValueError):
            raise SettingsError.at(
                "wow.http.jwt.jwks-url", "invalid-value", f"{url} is not an https or http address"
            ) from None
        self._url = url
        self._keys: dict[str | None, Any] = {}
        self._fetched_at = self._tried_at = -inf
        self._fetch: asyncio.Future[None] | None = None

    async def key(self, id: str | None) -> Any:
        """Return the key with this id, fetching the keys first if it is not known."""
        now = monotonic()
        known = id in self._keys and now - self._fetched_at < USABLE_FOR
        if (not known or now - self._fetched_at >= REFRESH_AFTER) and now - self._tried_at >= FETCH_INTERVAL:
            self._tried_at, self._fetch = now, asyncio.get_running_loop().run_in_executor(None, self._load)
        if not known and self._fetch is not None:
            await asyncio.shield(self._fetch)
        if monotonic() - self._fetched_at >= USABLE_FOR:
            raise KeysUnavailable("the issuer's keys cannot be fetched, so no token can be verified")
        if id not in self._keys:
            raise _token_refused("it names no key that the issuer publishes")
        return self._keys[id]

    def _load(self) -> None:
        try:
            published = [
                key for key in self._client.get_jwk_set().keys if key.public_key_use in ("sig", None)
            ]
        except (PyJWTError, OSError, ValueError) as error:
            reason = str(error).replace(self._url.reveal(), str(self._url))
            logger.warning("the keys at %s cannot be fetched: %s", self._url, reason)
            return
        keys = {key.key_id: key.key for key in published}
        if len(published) == 1:
            keys[None] = published[0].key
        self._keys, self._fetched_at = keys, monotonic()
