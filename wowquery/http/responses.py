"""Responses that are sent in one piece: JSON answers, and errors as RFC 9457 problems."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import asdict
from http import HTTPStatus
from typing import Any, TypeAlias
from uuid import uuid4

from msgspec import Struct
from starlette.types import Send

from wowquery.errors import (
    MinVersionNotReached,
    PlaneClosed,
    QueryFailed,
    QueryTimeout,
    Rejected,
    WowError,
)

Headers: TypeAlias = Sequence[tuple[bytes, bytes]]

NO_STORE = b"cache-control", b"no-store"
NO_SNIFF = b"x-content-type-options", b"nosniff"
RETRY_AFTER = b"retry-after", b"1"

_JSON = (b"content-type", b"application/json"), NO_SNIFF
_UNCACHED = *_JSON, NO_STORE
# A browser hides the first header from a page of another origin, unless the second names it.
_TRUNCATED = (b"wow-truncated", b"true"), (b"access-control-expose-headers", b"Wow-Truncated")
_REVALIDATED = (
    (b"cache-control", b"private, no-cache"),
    (b"vary", b"Authorization, Cookie, Wow-Scope, Wow-Tenant"),
)


logger = logging.getLogger("wowquery.http")

PROBLEM_MEDIA_TYPE = "application/problem+json"
RETRYABLE_STATUSES = (409, 429, 503)


class Response(Struct):
    """A whole HTTP response."""

    status: int
    headers: Headers
    body: bytes = b""

    async def send(self, send: Send, method: str) -> None:
        """Write the response to an ASGI connection, without its body if the method is `HEAD`."""
        headers = list(self.headers)
        if self.status != 304:
            headers.append((b"content-length", b"%d" % len(self.body)))
        await send({"type": "http.response.start", "status": self.status, "headers": headers})
        await send({"type": "http.response.body", "body": b"" if method == "HEAD" else self.body})


def uncached_json(body: bytes, truncated: bool = False) -> Response:
    """Return a 200 with JSON that no cache may keep. `truncated` adds `Wow-Truncated`."""
    return Response(200, (*_UNCACHED, *_TRUNCATED) if truncated else _UNCACHED, body)


def json_with_etag(body: bytes, if_none_match: str | None, version: str | None = None) -> Response:
    """Return JSON that the client's own cache may keep if it asks before each use, or a 304 if it has it.

    The tag is `version`, or else a digest of what this caller gets: an aggregate's version would not tell
    masked from revealed.
    """
    tag = f'"{version or hashlib.blake2b(body, digest_size=12).hexdigest()}"'
    headers = (b"etag", tag.encode()), *_REVALIDATED
    if if_none_match and {tag, "*"} & {each.strip().removeprefix("W/") for each in if_none_match.split(",")}:
        return Response(304, headers)
    return Response(200, (*headers, *_JSON), body)


class MethodNotAllowed(WowError):
    """The path exists, but not for the request's method."""

    code, status = "wow.request.method-not-allowed", 405

    def __init__(self, allowed: str) -> None:
        super().__init__(f"this route takes only {allowed}")
        self.allowed = allowed


class BodyTooLarge(WowError):
    """The body is longer than `wow.http.max-body-size`."""

    code, status = "wow.request.too-large", 413


class UnsupportedMediaType(WowError):
    """The body is not uncompressed JSON."""

    code, status = "wow.request.unsupported-media-type", 415


class KeysUnavailable(WowError):
    """The token issuer's keys cannot be fetched, so no token can be verified."""

    code, status = "wow.auth.unavailable", 503


_SAFE_TO_SHOW = PlaneClosed, QueryTimeout, KeysUnavailable
"""The server's own failures whose text holds no address, statement or stored value."""


def problem_response(error: Exception) -> Response:
    """Turn any error into its response."""
    document = problem_document(error)
    status = document["status"]
    headers = [(b"content-type", PROBLEM_MEDIA_TYPE.encode()), NO_STORE, NO_SNIFF]
    if status in RETRYABLE_STATUSES:
        headers.append(RETRY_AFTER)
    if status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    if isinstance(error, MethodNotAllowed):
        headers.append((b"allow", error.allowed.encode()))
    return Response(status, headers, encode_document(document))


def problem_document(error: Exception) -> dict[str, Any]:
    """Describe an error as a problem. The text of the server's own failures is logged, and not sent."""
    if not isinstance(error, WowError) or (error.status >= 500 and not isinstance(error, _SAFE_TO_SHOW)):
        return _log_and_withhold(error)
    document = _common_members(error, str(error)) | {
        "violations": [asdict(each) for each in error.violations]
    }
    if isinstance(error, MinVersionNotReached):
        document["version"] = error.version
    if isinstance(error, Rejected):
        document["runStatus"] = error.run_status
    return document


def encode_document(document: dict[str, Any]) -> bytes:
    """Encode a problem, or another small object, as JSON."""
    # A message may quote a lone surrogate from the request, which msgspec refuses to write.
    return json.dumps(document, separators=(",", ":")).encode()


def _log_and_withhold(error: Exception) -> dict[str, Any]:
    instance = uuid4().urn
    logger.error("a request failed: %s", instance, exc_info=error)
    if not isinstance(error, WowError) or (error.status == 500 and not error.code.startswith("wow.query.")):
        error = QueryFailed()
    detail = f"the request could not be answered: the server's log has the cause under {instance}"
    return _common_members(error, detail) | {"instance": instance, "violations": []}


def _common_members(error: WowError, detail: str) -> dict[str, Any]:
    return {
        "type": f"urn:wow:error:{error.code}",
        "title": HTTPStatus(error.status).phrase,
        "status": error.status,
        "detail": detail,
        "code": error.code,
    }
