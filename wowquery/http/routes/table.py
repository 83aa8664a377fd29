"""The table of every route that needs a caller. Both the router and the OpenAPI document are made from it.

The route that serves that document is here too, since it reads the table.
"""

from collections.abc import Iterator
from urllib.parse import quote

from msgspec import json

from wowquery.http.openapi.components import OperationContext, get_with_etag
from wowquery.http.openapi.record_schemas import Json
from wowquery.http.responses import Response, json_with_etag
from wowquery.http.routes.aggregates import describe_state, describe_trace, state, trace
from wowquery.http.routes.catalog import catalogs, describe_catalogs, describe_run, run
from wowquery.http.routes.named_queries import ask, describe_ask
from wowquery.http.routes.openapi_document import openapi_document
from wowquery.http.routes.queries import (
    datasets,
    describe_datasets,
    describe_descriptor,
    describe_explain,
    describe_query,
    describe_watch,
    descriptor,
    explain,
    query,
    watch,
)
from wowquery.http.routing import HttpRoute, RouteRequest
from wowquery.model.schema.shapes import RecordKind


async def openapi(request: RouteRequest) -> Response:
    """Answer with the OpenAPI document of the models that the caller may read."""
    app_state, authorized = request.app_state, request.authorize_all()
    reveals = request.caller.reveal
    key = tuple(authorized), reveals
    if key not in app_state.openapi_documents:
        app_state.openapi_documents[key] = openapi_document(
            ROUTES, list(authorized), reveals, app_state.uses_tokens
        )
    servers = [{"url": quote(request.scope.get("root_path", "")) or "/"}]
    return json_with_etag(
        json.encode({**app_state.openapi_documents[key], "servers": servers}),
        request.headers.get("If-None-Match"),
    )


def describe_openapi(_: OperationContext) -> Json:
    """Describe `GET /wow/openapi`."""
    return get_with_etag("Get this document", {"type": "object"})


def _query_routes(path: str, kind: RecordKind) -> Iterator[HttpRoute]:
    yield HttpRoute("POST", f"{path}/query", kind, query, describe_query)
    yield HttpRoute("GET", f"{path}/query", kind, descriptor, describe_descriptor)
    yield HttpRoute("POST", f"{path}/watch", kind, watch, describe_watch)
    yield HttpRoute("POST", f"{path}/explain", kind, explain, describe_explain)


ROUTES = (
    # First, since a catalog and its entry may be named `snapshot` and `query`.
    HttpRoute("POST", "/wow/catalog/{catalog}/{entry}", None, run, describe_run),
    HttpRoute("GET", "/wow/catalog", None, catalogs, describe_catalogs),
    *_query_routes("/{model}/snapshot", "snapshot"),
    *_query_routes("/{model}/events", "events"),
    *_query_routes("/wow/dataset/{model}", "dataset"),
    HttpRoute(
        "GET",
        "/{model}/{id}/state",
        "snapshot",
        state,
        describe_state,
        ("version", "at", "minVersion", "include"),
    ),
    HttpRoute(
        "GET",
        "/{model}/{id}/state/trace",
        "snapshot",
        trace,
        describe_trace,
        ("from", "to", "limit"),
        reads_log=True,
    ),
    HttpRoute("POST", "/{model}/{id}/ask/{name}", "snapshot", ask, describe_ask, ("reject",)),
    HttpRoute("GET", "/wow/dataset", None, datasets, describe_datasets),
    HttpRoute("GET", "/wow/openapi", None, openapi, describe_openapi),
)
"""The first that matches a request answers it."""
