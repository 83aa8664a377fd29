"""The resolver that `wow.http.jwt` describes."""

import time
from typing import Any

import jwt
from cachetools import TLRUCache
from jwt.algorithms import get_default_algorithms
from starlette.requests import Request

from wowquery.errors import MalformedRequest, SettingsError, Unauthenticated
from wowquery.http.jwks import PublishedKeys
from wowquery.http.problems import logger
from wowquery.model.caller import Caller
from wowquery.settings.http import JwtProperties

_REMEMBERED = 60.0
"""Seconds for which a token is not verified again. A signature costs about as much as a small query."""


class TokenResolver:
    def __init__(self, properties: JwtProperties) -> None:
        self._properties = properties
        self._published = properties.jwks_url and PublishedKeys(properties.jwks_url)
        self._key = _prepared(properties)
        members = "tenant", "owner", "space", "subject", "cross_scope", "reveal"
        self._claims = {member: claim for member in members if (claim := getattr(properties.claims, member))}
        self._verified = TLRUCache[str, Caller, float](4096, _forgotten_at, time.time)

    async def __call__(self, request: Request) -> Caller:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated("the request has no token: send Authorization: Bearer <token>")
        caller = self._verified.get(token)
        if caller is None:
            caller = self._verified[token] = self._caller(await self._verify(token.strip()))
        return caller

    async def _verify(self, token: str) -> dict[str, Any]:
        properties, key = self._properties, self._key
        try:
            if self._published:
                key = await self._published.key(jwt.get_unverified_header(token).get("kid"))
            return jwt.decode(
                token,
                key,
                properties.algorithms,
                # An issuer whose clock is a second ahead would have each new token refused for its `iat`.
                {"require": ["exp", *self._claims.values()], "verify_iat": False},
                audience=properties.audience,
                issuer=properties.issuer,
            )
        except jwt.InvalidTokenError as error:
            raise Unauthenticated(f"the token is refused: {str(error)[:200]}") from None
        except (jwt.InvalidKeyError, TypeError):
            raise Unauthenticated("the token is refused: its algorithm does not suit its key") from None

    def _caller(self, claims: dict[str, Any]) -> Caller:
        try:
            return Caller(
                attributes=claims, **{member: claims[name] for member, name in self._claims.items()}
            )
        except MalformedRequest as error:
            member = error.violations[0].path
            wanted = "true or false" if member in ("cross_scope", "reveal") else "a name"
            raise Unauthenticated(
                f"the token is refused: its claim {self._claims[member]!r} is not {wanted}"
            ) from None


def _forgotten_at(_: str, caller: Caller, now: float) -> float:
    return min(int(caller.attributes["exp"]), now + _REMEMBERED)


def _prepared(properties: JwtProperties) -> Any:
    """The key of the settings, once it is known to suit every algorithm."""
    known, key = get_default_algorithms(), None
    for name in properties.algorithms:
        if name not in known:
            raise _mistake("algorithms", f"{name} is not one of {', '.join(sorted(known.keys() - {'none'}))}")
        if properties.key is None:
            if name.startswith("HS"):
                raise _mistake("algorithms", f"{name} needs a secret, and a JWKS is public: remove it")
            continue
        try:
            key = known[name].prepare_key(properties.key.reveal())
        except (jwt.InvalidKeyError, ValueError, TypeError):
            wanted = "a shared secret" if name.startswith("HS") else "a PEM public key of its kind"
            raise _mistake("key", f"does not suit {name}, which takes {wanted}") from None
        if hasattr(key, "public_key"):
            raise _mistake("key", "is a private key: give its public key")
        if weakness := known[name].check_key_length(key):
            logger.warning("wow.http.jwt.key is weak: %s", weakness)
    return key


def _mistake(key: str, message: str) -> SettingsError:
    return SettingsError.at(f"wow.http.jwt.{key}", "invalid-value", message)
