"""Every route that needs a caller. The router and the OpenAPI document are both made from this table."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias
from urllib.parse import quote

from msgspec import json

from wowquery.errors import NotFound
from wowquery.http.event_streams import EventBatches
from wowquery.http.openapi import catalog as stored
from wowquery.http.openapi import operations
from wowquery.http.openapi.asking import ask
from wowquery.http.openapi.document import Described, document
from wowquery.http.responses import MethodNotAllowed, Response, json_with_etag
from wowquery.http.routes import aggregates as states
from wowquery.http.routes import catalog, queries
from wowquery.http.routes import named_queries as asking
from wowquery.http.routing import RouteRequest
from wowquery.model.schema.shapes import RecordKind

Answering: TypeAlias = Callable[[RouteRequest], Awaitable[Response | EventBatches]]

# The server has decoded the path, so an id may hold slashes. What follows it tells where it ends.
_SEGMENTS = {"model": "[^/]+/[^/]+", "id": ".+", "entry": ".+"}


@dataclass(frozen=True)
class HttpRoute(Described):
    answer: Answering
    parameters: tuple[str, ...] = ()
    """Those that it takes in its query string."""


async def openapi(exchange: RouteRequest) -> Response:
    site, admitted = exchange.site, exchange.admit_to_all()
    reveals = exchange.caller.reveal
    key = tuple(admitted), reveals
    if key not in site.documents:
        site.documents[key] = document(ROUTES, list(admitted), reveals, site.takes_tokens)
    servers = [{"url": quote(exchange.scope.get("root_path", "")) or "/"}]
    return json_with_etag(
        json.encode({**site.documents[key], "servers": servers}), exchange.headers.get("If-None-Match")
    )


def _query_routes(path: str, kind: RecordKind) -> Iterator[HttpRoute]:
    yield HttpRoute("POST", f"{path}/query", kind, operations.query, queries.query)
    yield HttpRoute("GET", f"{path}/query", kind, operations.descriptor, queries.descriptor)
    yield HttpRoute("POST", f"{path}/watch", kind, operations.watch, queries.watch)


ROUTES = (
    # First, since a catalog and its entry may be named `snapshot` and `query`.
    HttpRoute("POST", "/wow/catalog/{catalog}/{entry}", None, stored.run, catalog.run),
    HttpRoute("GET", "/wow/catalog", None, stored.catalogs, catalog.catalogs),
    *_query_routes("/{model}/snapshot", "snapshot"),
    *_query_routes("/{model}/events", "events"),
    *_query_routes("/wow/dataset/{model}", "dataset"),
    HttpRoute(
        "GET",
        "/{model}/{id}/state",
        "snapshot",
        operations.state,
        states.state,
        ("version", "at", "minVersion"),
    ),
    HttpRoute(
        "GET",
        "/{model}/{id}/state/trace",
        "snapshot",
        operations.trace,
        states.trace,
        ("from", "to", "limit"),
    ),
    HttpRoute("POST", "/{model}/{id}/ask/{name}", "snapshot", ask, asking.ask, ("reject",)),
    HttpRoute("GET", "/wow/dataset", None, operations.datasets, queries.datasets),
    HttpRoute("GET", "/wow/openapi", None, operations.openapi, openapi),
)


def _pattern(path: str) -> re.Pattern[str]:
    return re.compile(
        re.sub(r"{(\w+)}", lambda name: f"(?P<{name[1]}>{_SEGMENTS.get(name[1], '[^/]+')})", path), re.DOTALL
    )


_PATTERNS = [(_pattern(route.path), route) for route in ROUTES]


def find_route(method: str, path: str) -> tuple[HttpRoute, Mapping[str, str]]:
    allowed = []
    for pattern, route in _PATTERNS:
        if found := pattern.fullmatch(path):
            if route.method == ("GET" if method == "HEAD" else method):
                return route, found.groupdict()
            allowed += ["GET", "HEAD"] if route.method == "GET" else [route.method]
    if allowed:
        raise MethodNotAllowed(", ".join(sorted(set(allowed))))
    raise NotFound(f"there is no route {path[:200]!r}: GET /wow/openapi lists them")
