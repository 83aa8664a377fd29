"""Errors as RFC 9457 problems."""

import json
import logging
from dataclasses import asdict
from http import HTTPStatus
from typing import Any
from uuid import uuid4

from wowquery.errors import (
    MinVersionNotReached,
    PlaneClosed,
    QueryFailed,
    QueryTimeout,
    Rejected,
    WowError,
)
from wowquery.http.replies import NO_SNIFF, NO_STORE, RETRY, Reply

logger = logging.getLogger("wowquery.http")

MEDIA_TYPE = "application/problem+json"
RETRIED = (409, 429, 503)


class MethodNotAllowed(WowError):
    code, status = "wow.request.method-not-allowed", 405

    def __init__(self, allowed: str) -> None:
        super().__init__(f"this route takes only {allowed}")
        self.allowed = allowed


class BodyTooLarge(WowError):
    code, status = "wow.request.too-large", 413


class UnsupportedMediaType(WowError):
    code, status = "wow.request.unsupported-media-type", 415


class KeysUnavailable(WowError):
    code, status = "wow.auth.unavailable", 503


_HARMLESS = PlaneClosed, QueryTimeout, KeysUnavailable
"""The server's own failures whose text holds no address, statement or stored value."""


def problem(error: Exception) -> Reply:
    document = problem_document(error)
    status = document["status"]
    headers = [(b"content-type", MEDIA_TYPE.encode()), NO_STORE, NO_SNIFF]
    if status in RETRIED:
        headers.append(RETRY)
    if status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    if isinstance(error, MethodNotAllowed):
        headers.append((b"allow", error.allowed.encode()))
    return Reply(status, headers, encoded(document))


def encoded(document: dict[str, Any]) -> bytes:
    # A message may quote a lone surrogate from the request, which msgspec refuses to write.
    return json.dumps(document, separators=(",", ":")).encode()


def problem_document(error: Exception) -> dict[str, Any]:
    if not isinstance(error, WowError) or (error.status >= 500 and not isinstance(error, _HARMLESS)):
        return _withheld(error)
    document = _document(error, str(error)) | {"violations": [asdict(each) for each in error.violations]}
    if isinstance(error, MinVersionNotReached):
        document["version"] = error.version
    if isinstance(error, Rejected):
        document["runStatus"] = error.run_status
    return document


def _withheld(error: Exception) -> dict[str, Any]:
    instance = uuid4().urn
    logger.error("a request failed: %s", instance, exc_info=error)
    if not isinstance(error, WowError) or (error.status == 500 and not error.code.startswith("wow.query.")):
        error = QueryFailed()
    detail = f"the request could not be answered: the server's log has the cause under {instance}"
    return _document(error, detail) | {"instance": instance, "violations": []}


def _document(error: WowError, detail: str) -> dict[str, Any]:
    return {
        "type": f"urn:wow:error:{error.code}",
        "title": HTTPStatus(error.status).phrase,
        "status": error.status,
        "detail": detail,
        "code": error.code,
    }
