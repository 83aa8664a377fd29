"""What a route is, how a request finds its route, and the request that the route's handler is given."""

import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import parse_qsl

from msgspec import Struct, structs
from starlette.types import Scope

from wowquery.errors import Forbidden, MalformedQuery, NotFound, nearest
from wowquery.gateway.targets import QueryTarget
from wowquery.http.app_state import AppState
from wowquery.http.event_streams import EventBatches
from wowquery.http.headers import is_strong, read_scope
from wowquery.http.openapi.components import OperationContext
from wowquery.http.openapi.record_schemas import Json
from wowquery.http.responses import MethodNotAllowed, Response
from wowquery.model.caller import Caller
from wowquery.model.schema.shapes import RecordKind
from wowquery.planning.access import Access

_INTEGER = re.compile(r"-?[0-9]{1,30}")
_CACHE_BUSTER = "_"


# The server has decoded the path, so an id may hold slashes. What follows it tells where it ends.
_PATH_PATTERNS = {"model": "[^/]+/[^/]+", "id": ".+", "entry": ".+"}


@dataclass(frozen=True)
class HttpRoute:
    """One method and path, with the functions that answer it and that describe it in OpenAPI."""

    method: str
    path: str
    """Each `{name}` is a path parameter. `{model}` stands for `<context>/<name>`."""
    kind: RecordKind | None
    """The route exists for each model that has such records. With `None` it exists once."""
    handle: Callable[["RouteRequest"], Awaitable[Response | EventBatches]]
    """Its name ends the route's `operationId`, which generated clients use."""
    describe: Callable[[OperationContext], Json]
    parameters: tuple[str, ...] = ()
    """The names that it takes in its query string."""
    reads_log: bool = False
    """A projection refuses it, so its OpenAPI document leaves it out."""


class Router:
    """Finds the route of a request."""

    def __init__(self, routes: Iterable[HttpRoute]) -> None:
        self._patterns = [(_pattern(route.path), route) for route in routes]

    def find(self, method: str, path: str) -> tuple[HttpRoute, Mapping[str, str]]:
        """Return the first route that matches, with its path parameters, or raise a 404 or a 405."""
        allowed = []
        for pattern, route in self._patterns:
            if found := pattern.fullmatch(path):
                if route.method == ("GET" if method == "HEAD" else method):
                    return route, found.groupdict()
                allowed += ["GET", "HEAD"] if route.method == "GET" else [route.method]
        if allowed:
            raise MethodNotAllowed(", ".join(sorted(set(allowed))))
        raise NotFound(f"there is no route {path[:200]!r}: GET /wow/openapi lists them")


def _pattern(path: str) -> re.Pattern[str]:
    return re.compile(
        re.sub(r"{(\w+)}", lambda name: f"(?P<{name[1]}>{_PATH_PATTERNS.get(name[1], '[^/]+')})", path),
        re.DOTALL,
    )


class RouteRequest(Struct):
    """An authenticated request whose body has been read, as a route's handler gets it."""

    app_state: AppState
    scope: Scope
    """The ASGI scope, not the caller's."""
    headers: Mapping[str, str]
    body: bytes
    caller: Caller
    kind: RecordKind | None
    path_parameters: Mapping[str, str]
    """What stands in the path for each `{name}` of the route."""
    parameters: "UrlParameters"

    def authorize(self) -> tuple[QueryTarget, Access]:
        """Return the target that the path names, and the caller's access to it."""
        assert self.kind is not None
        target = self.app_state.find_target(self.path_parameters["model"], self.kind)
        return target, self._access(target)

    def authorize_all(self) -> dict[QueryTarget, Access]:
        """Return each target that the caller may read, with its access, or raise if all refuse it."""
        authorized, refusal = {}, None
        for target in self.app_state.targets.values():
            try:
                authorized[target] = self._access(target)
            except Forbidden as error:
                refusal = error
        if refusal and not authorized:
            raise refusal
        return authorized

    def _access(self, target: QueryTarget) -> Access:
        headers = self.headers
        scope = read_scope(headers["Wow-Scope"]) if "Wow-Scope" in headers else None
        access = self.app_state.gateway.authorize(
            target, self.caller, "http", scope, headers.get("Wow-Tenant"), self.app_state.models
        )
        return structs.replace(access, strong=True) if is_strong(headers.get("Wow-Consistency")) else access


class UrlParameters:
    """The parameters in a URL's query string.

    One that the route does not take is refused, unless the application's resolver has asked for it.
    """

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
                advice = f"write {near}" if near else f"it takes {', '.join(known) or 'none'}"
                raise MalformedQuery.at(
                    name[:40], "unknown-property", f"is no parameter of this route: {advice}"
                )

    def text(self, name: str) -> str | None:
        """Return a parameter as it was given, or `None`."""
        return self._values.get(name)

    def number(self, name: str, least: int) -> int | None:
        """Return a parameter as a whole number of at least `least`, or `None`."""
        text = self._values.get(name)
        if text is None:
            return None
        if not _INTEGER.fullmatch(text) or int(text) < least:
            raise MalformedQuery.at(
                name, "invalid-value", f"is {text[:40]!r}: give a whole number, {least} or more"
            )
        return int(text)

    def names(self, name: str) -> tuple[str, ...]:
        """Return a parameter as the names that commas separate in it."""
        text = self._values.get(name)
        return tuple(text.split(",")) if text else ()

    def instant(self, name: str) -> str | int | None:
        """Return a time as RFC 3339 text or as epoch milliseconds, or `None`."""
        text = self._values.get(name)
        return int(text) if text is not None and _INTEGER.fullmatch(text) else text
