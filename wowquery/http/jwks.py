"""An issuer's published keys."""

import asyncio
from math import inf
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

from jwt import PyJWKClient, PyJWTError

from wowquery.errors import SettingsError, Unauthenticated
from wowquery.http.problems import KeysUnavailable, logger
from wowquery.settings.secrets import Url

FRESH = 300.0
"""Seconds after which the keys are fetched again, while the old ones go on answering."""
USABLE = 3600.0
"""Seconds for which they answer if the issuer cannot be reached."""
PAUSE = 10.0
"""Seconds between two fetches, so that made-up key ids cannot flood the issuer."""
_TIMEOUT = 5.0


class PublishedKeys:
    """PyJWT's own cache takes a lock that its fetches hold, so it cannot be asked on the event loop."""

    def __init__(self, url: Url) -> None:
        try:
            # urllib sends no credentials from a URL. It takes them for the host, and its errors quote that.
            if "@" in urlsplit(url.reveal()).netloc:
                reason = "holds a user or a password, which would not be sent: give the keys' public address"
                raise SettingsError.at("wow.http.jwt.jwks-url", "invalid-value", reason)
            self._client = PyJWKClient(url.reveal(), cache_jwk_set=False, timeout=_TIMEOUT)
        except (PyJWTError, ValueError):
            raise SettingsError.at(
                "wow.http.jwt.jwks-url", "invalid-value", f"{url} is not an https or http address"
            ) from None
        self._url = url
        self._keys: dict[str | None, Any] = {}
        self._fetched = self._tried = -inf
        self._fetch: asyncio.Future[None] | None = None

    async def key(self, id: str | None) -> Any:
        now = monotonic()
        known = id in self._keys and now - self._fetched < USABLE
        if (not known or now - self._fetched >= FRESH) and now - self._tried >= PAUSE:
            self._tried, self._fetch = now, asyncio.get_running_loop().run_in_executor(None, self._load)
        if not known and self._fetch is not None:
            await asyncio.shield(self._fetch)
        if monotonic() - self._fetched >= USABLE:
            raise KeysUnavailable("the issuer's keys cannot be fetched, so no token can be verified")
        if id not in self._keys:
            raise Unauthenticated("the token is refused: it names no key that the issuer publishes")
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
        self._keys, self._fetched = keys, monotonic()
