"""Answers that are sent in one piece."""

import hashlib
from collections.abc import Sequence
from typing import TypeAlias

from msgspec import Struct
from starlette.types import Send

Headers: TypeAlias = Sequence[tuple[bytes, bytes]]

NO_STORE = b"cache-control", b"no-store"
NO_SNIFF = b"x-content-type-options", b"nosniff"
RETRY = b"retry-after", b"1"

_JSON = (b"content-type", b"application/json"), NO_SNIFF
_UNKEPT = *_JSON, NO_STORE
# A browser hides the first header from a page of another origin, unless the second names it.
_TRUNCATED = (b"wow-truncated", b"true"), (b"access-control-expose-headers", b"Wow-Truncated")
_REVALIDATED = (
    (b"cache-control", b"private, no-cache"),
    (b"vary", b"Authorization, Cookie, Wow-Scope, Wow-Tenant"),
)


class Reply(Struct):
    status: int
    headers: Headers
    body: bytes = b""

    async def send(self, send: Send, method: str) -> None:
        headers = list(self.headers)
        if self.status != 304:
            headers.append((b"content-length", b"%d" % len(self.body)))
        await send({"type": "http.response.start", "status": self.status, "headers": headers})
        await send({"type": "http.response.body", "body": b"" if method == "HEAD" else self.body})


def unkept(body: bytes, truncated: bool = False) -> Reply:
    """JSON that no cache may keep."""
    return Reply(200, (*_UNKEPT, *_TRUNCATED) if truncated else _UNKEPT, body)


def tagged(body: bytes, known: str | None, version: str | None = None) -> Reply:
    """JSON that the client's own cache may keep, if it asks before each use. `known` is `If-None-Match`.

    The tag is made from what this caller gets: an aggregate's version would not tell masked from revealed.
    """
    tag = f'"{version or hashlib.blake2b(body, digest_size=12).hexdigest()}"'
    headers = (b"etag", tag.encode()), *_REVALIDATED
    if known and {tag, "*"} & {each.strip().removeprefix("W/") for each in known.split(",")}:
        return Reply(304, headers)
    return Reply(200, (*headers, *_JSON), body)
