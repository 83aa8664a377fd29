"""Every route that needs a caller. The router and the OpenAPI document are both made from this table."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias
from urllib.parse import quote

from msgspec import json

from wowquery.errors import NotFound
from wowquery.http import asking, catalog, queries, states
from wowquery.http.events import Source
from wowquery.http.exchange import Exchange
from wowquery.http.openapi import catalog as stored
from wowquery.http.openapi import operations
from wowquery.http.openapi.asking import ask
from wowquery.http.openapi.document import Described, document
from wowquery.http.problems import MethodNotAllowed
from wowquery.http.replies import Reply, tagged
from wowquery.model.schema.shapes import RecordKind

Answering: TypeAlias = Callable[[Exchange], Awaitable[Reply | Source]]

# The server has decoded the path, so an id may hold slashes. What follows it tells where it ends.
_SEGMENTS = {"model": "[^/]+/[^/]+", "id": ".+", "entry": ".+"}


@dataclass(frozen=True)
class Route(Described):
    answer: Answering
    parameters: tuple[str, ...] = ()
    """Those that it takes in its query string."""


async def openapi(exchange: Exchange) -> Reply:
    site, admitted = exchange.site, exchange.admit_to_all()
    reveals = exchange.caller.reveal
    key = tuple(admitted), reveals
    if key not in site.documents:
        site.documents[key] = document(ROUTES, list(admitted), reveals, site.takes_tokens)
    servers = [{"url": quote(exchange.scope.get("root_path", "")) or "/"}]
    return tagged(
        json.encode({**site.documents[key], "servers": servers}), exchange.headers.get("If-None-Match")
    )


def _query_routes(path: str, kind: RecordKind) -> Iterator[Route]:
    yield Route("POST", f"{path}/query", kind, operations.query, queries.query)
    yield Route("GET", f"{path}/query", kind, operations.descriptor, queries.descriptor)
    yield Route("POST", f"{path}/watch", kind, operations.watch, queries.watch)


ROUTES = (
    # First, since a catalog and its entry may be named `snapshot` and `query`.
    Route("POST", "/wow/catalog/{catalog}/{entry}", None, stored.run, catalog.run),
    Route("GET", "/wow/catalog", None, stored.catalogs, catalog.catalogs),
    *_query_routes("/{model}/snapshot", "snapshot"),
    *_query_routes("/{model}/events", "events"),
    *_query_routes("/wow/dataset/{model}", "dataset"),
    Route(
        "GET",
        "/{model}/{id}/state",
        "snapshot",
        operations.state,
        states.state,
        ("version", "at", "minVersion"),
    ),
    Route(
        "GET",
        "/{model}/{id}/state/trace",
        "snapshot",
        operations.trace,
        states.trace,
        ("from", "to", "limit"),
    ),
    Route("POST", "/{model}/{id}/ask/{name}", "snapshot", ask, asking.ask, ("reject",)),
    Route("GET", "/wow/dataset", None, operations.datasets, queries.datasets),
    Route("GET", "/wow/openapi", None, operations.openapi, openapi),
)


def _pattern(path: str) -> re.Pattern[str]:
    return re.compile(
        re.sub(r"{(\w+)}", lambda name: f"(?P<{name[1]}>{_SEGMENTS.get(name[1], '[^/]+')})", path), re.DOTALL
    )


_PATTERNS = [(_pattern(route.path), route) for route in ROUTES]


def find_route(method: str, path: str) -> tuple[Route, Mapping[str, str]]:
    allowed = []
    for pattern, route in _PATTERNS:
        if found := pattern.fullmatch(path):
            if route.method == ("GET" if method == "HEAD" else method):
                return route, found.groupdict()
            allowed += ["GET", "HEAD"] if route.method == "GET" else [route.method]
    if allowed:
        raise MethodNotAllowed(", ".join(sorted(set(allowed))))
    raise NotFound(f"there is no route {path[:200]!r}: GET /wow/openapi lists them")
