"""The parameters in a URL's query string.

An authenticated request, as a route sees it.
"""

import re
from collections.abc import Collection, Mapping
from urllib.parse import parse_qsl

from msgspec import Struct, structs
from starlette.types import Scope

from wowquery.errors import Forbidden, MalformedQuery, nearest
from wowquery.gateway.targets import QueryTarget
from wowquery.http.app_state import AppState
from wowquery.http.headers import is_strong, read_scope
from wowquery.model.caller import Caller
from wowquery.model.schema.shapes import RecordKind
from wowquery.planning.access import Access

_INTEGER = re.compile(r"-?[0-9]{1,30}")
_CACHE_BUSTER = "_"


class UrlParameters:
    """Those that a route takes. Any other is refused, unless the resolver has asked for it."""

    def __init__(self, query: bytes, known: Collection[str], for_resolver: Collection[str]) -> None:
        self._values: dict[str, str] = {}
        if not query:
            return
        # None of them holds a space, and people do not escape the + of a time's offset.
        for name, value in parse_qsl(query.decode("latin-1").replace("+", "%2B"), keep_blank_values=True):
            if name in self._values:
                raise MalformedQuery.at(name, "duplicate-property", "is given more than once: give one")
            if name in known:
                self._values[name] = value
            elif name not in for_resolver and name != _CACHE_BUSTER:
                near = nearest(name, known, 0.8)
                way = f"write {near}" if near else f"it takes {', '.join(known) or 'none'}"
                raise MalformedQuery.at(
                    name[:40], "unknown-property", f"is no parameter of this route: {way}"
                )

    def text(self, name: str) -> str | None:
        return self._values.get(name)

    def number(self, name: str, least: int) -> int | None:
        text = self._values.get(name)
        if text is None:
            return None
        if not _INTEGER.fullmatch(text) or int(text) < least:
            raise MalformedQuery.at(
                name, "invalid-value", f"is {text[:40]!r}: give a whole number, {least} or more"
            )
        return int(text)

    def instant(self, name: str) -> str | int | None:
        """RFC 3339 text, or epoch milliseconds."""
        text = self._values.get(name)
        return int(text) if text is not None and _INTEGER.fullmatch(text) else text


class RouteRequest(Struct):
    site: AppState
    scope: Scope
    headers: Mapping[str, str]
    body: bytes
    caller: Caller
    kind: RecordKind | None
    segments: Mapping[str, str]
    """What stands in the path for each `{name}` of the route."""
    parameters: UrlParameters

    def admit(self) -> tuple[QueryTarget, Access]:
        """The records that the path names, and the caller's access to them."""
        assert self.kind is not None
        served = self.site.find(self.segments["model"], self.kind)
        return served, self._access(served)

    def admit_to_all(self) -> dict[QueryTarget, Access]:
        """For a listing: what the caller is admitted to. It is refused if that is nothing."""
        admitted, refusal = {}, None
        for served in self.site.served.values():
            try:
                admitted[served] = self._access(served)
            except Forbidden as error:
                refusal = error
        if refusal and not admitted:
            raise refusal
        return admitted

    def _access(self, served: QueryTarget) -> Access:
        headers = self.headers
        scope = read_scope(headers["Wow-Scope"]) if "Wow-Scope" in headers else None
        access = self.site.gateway.authorize(served, self.caller, "http", scope, headers.get("Wow-Tenant"))
        return structs.replace(access, strong=True) if is_strong(headers.get("Wow-Consistency")) else access
