"""Parses the request headers that the routes use, such as `Accept` and `Wow-Scope`."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import http_sf

from wowquery.errors import MalformedRequest
from wowquery.gateway import Scope
from wowquery.model.identifiers import Identifier

_SINGLE_VALUED = (
    "Authorization",
    "Content-Length",
    "Content-Type",
    "Last-Event-ID",
    "Wow-Consistency",
    "Wow-Scope",
    "Wow-Tenant",
)
_LIST_VALUED = "Accept", "Content-Encoding", "If-None-Match"
_NAMES = {name.lower().encode(): name for name in (*_SINGLE_VALUED, *_LIST_VALUED)}
_WOW_HEADERS = ", ".join(name for name in _SINGLE_VALUED if name.startswith("Wow-"))
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_PADDED_NUMBER = re.compile(r"[=( ](-0|0[0-9])")


def read_headers(raw: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    """Pick the known headers out of a request's, under their usual spelling.

    An unknown `Wow-` header is refused. So is a repeated one that is not a list, since a proxy may have
    checked the other.
    """
    found: dict[str, str] = {}
    for key, value in raw:
        if name := _NAMES.get(key):
            text = value.decode(errors="surrogateescape")
            if name not in found:
                found[name] = text
            elif name in _LIST_VALUED:
                found[name] += f",{text}"
            else:
                raise MalformedRequest.at(name, "duplicate-property", "is sent more than once: send one")
        elif key.startswith(b"wow-"):
            unknown = key[:40].decode("latin-1")
            raise MalformedRequest.at(unknown, "unknown-property", f"is no header: there are {_WOW_HEADERS}")
    return found


def is_strong(consistency: str | None) -> bool:
    """Say whether `Wow-Consistency` asks for a strong read. Any other value is refused."""
    if consistency is not None and consistency.lower() != "strong":
        raise MalformedRequest.at(
            "Wow-Consistency", "unknown-value", f"is {consistency[:40]!r}: send strong, or leave it out"
        )
    return consistency is not None


@lru_cache(maxsize=64)
def is_json(content_type: str) -> bool:
    """Say whether a `Content-Type` is JSON."""
    media = content_type.partition(";")[0].strip().lower()
    return media == "application/json" or (media.startswith("application/") and media.endswith("+json"))


@lru_cache(maxsize=64)
def accept_weights(accept: str) -> tuple[float, float]:
    """Return the weights that `Accept` gives to server-sent events, which no wildcard covers, and to JSON."""
    wanted: dict[str, float] = {}
    for option in accept.lower().replace(" ", "").split(","):
        media, *parameters = option.split(";")
        weight = next((each[2:] for each in parameters if each.startswith("q=")), "1")
        wanted[media] = float(weight) if weight.isascii() and weight.replace(".", "", 1).isdigit() else 0
    as_json = (wanted[media] for media in ("application/json", "application/*", "*/*") if media in wanted)
    return wanted.get("text/event-stream", 0), next(as_json, 0)


def read_scope(header: str) -> Scope:
    """Parse `Wow-Scope`, an RFC 8941 dictionary such as `tenant="t1", owner="u1"`."""
    try:
        members: Any = http_sf.parse(
            header.encode("ascii"), tltype="dictionary", on_duplicate_key=_refuse_repeated
        )
    except ValueError:
        members = {}
    if not members:
        raise _bad_scope('is not an RFC 8941 dictionary: write it as tenant="t1", owner="u1"')
    if _PADDED_NUMBER.search(_QUOTED.sub("", header)):
        raise _bad_scope('has a number that starts with 0, which would be lost: quote it, as in tenant="007"')
    if unknown := members.keys() - {"tenant", "owner", "space"}:
        raise _bad_scope(f"has the member {min(unknown)[:40]!r}: give only tenant, owner and space")
    others: dict[str, Any] = {
        name: _scope_member(name, item) for name, item in members.items() if name != "tenant"
    }
    match members.get("tenant"):
        case None:
            return Scope(**others)
        case http_sf.Token() as token, parameters if token == "*" and not parameters:
            return Scope(all_tenants=True, **others)
        case list() as items, parameters if not parameters:
            return Scope(tenant=[_scope_member("tenant", item) for item in items], **others)
        case item:
            return Scope(tenant=_scope_member("tenant", item), **others)


def _scope_member(name: str, item: tuple[object, object]) -> Identifier:
    value, parameters = item
    if not parameters:
        if isinstance(value, str) or type(value) is int:
            return value
        if isinstance(value, http_sf.DisplayString) or (isinstance(value, http_sf.Token) and value != "*"):
            return str(value)
    raise _bad_scope(f'gives no single name for {name}: write it as {name}="name"')


def _refuse_repeated(name: str, _: str) -> None:
    raise _bad_scope(f"names {name[:40]!r} twice: give it once")


def _bad_scope(message: str) -> MalformedRequest:
    return MalformedRequest.at("Wow-Scope", "invalid-value", message)
