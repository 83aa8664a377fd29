"""The resolver that `wow.http.jwt` describes."""

import time
from typing import Any

import jwt
from cachetools import TLRUCache
from jwt.algorithms import get_default_algorithms
from jwt.exceptions import InvalidSubjectError
from starlette.requests import Request

from wowquery.errors import SettingsError, Unauthenticated
from wowquery.http.claims import caller_of, check_audience, refused
from wowquery.http.jwks import PublishedKeys
from wowquery.http.problems import logger
from wowquery.model.caller import Caller
from wowquery.settings.sections.http import JwtProperties

LEEWAY = 60
"""Seconds by which the issuer's clock may differ from ours, either way."""
_REMEMBERED = 60.0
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


class TokenResolver:
    def __init__(self, properties: JwtProperties) -> None:
        self._properties = properties
        self._published = properties.jwks_url and PublishedKeys(properties.jwks_url)
        self._key = _prepared(properties)
        self._verified = TLRUCache[str, Caller, float](4096, _forgotten_at, time.time)

    async def __call__(self, request: Request) -> Caller:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated("the request has no token: send Authorization: Bearer <token>")
        caller = self._verified.get(token)
        if caller is None:
            claims = await self._verify(token.strip())
            caller = self._verified[token] = caller_of(claims, self._properties.claims)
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
            raise refused(f"it lacks the claim {error.claim!r}") from None
        except (jwt.InvalidTokenError, jwt.InvalidKeyError, TypeError) as error:
            raise refused(_REASONS.get(type(error), "it is not a well-formed JWT")) from None
        check_audience(claims, properties.audience)
        return claims


def _forgotten_at(_: str, caller: Caller, now: float) -> float:
    return min(int(caller.attributes["exp"]) + LEEWAY, now + _REMEMBERED)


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
