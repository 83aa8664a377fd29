"""Puts the OpenAPI document together from each route's own description."""

from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version

from wowquery.gateway.targets import QueryTarget
from wowquery.http.openapi.components import (
    PARAMETERS,
    RESPONSES,
    SCHEMAS,
    OperationContext,
    json_response,
)
from wowquery.http.openapi.record_schemas import Json, RecordSchemas, object_of
from wowquery.http.routing import HttpRoute
from wowquery.language.parsing import query_schemas

HEALTH_PATH = "/wow/health"

_BEARER = {"token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}}


def openapi_document(
    routes: Iterable[HttpRoute], targets: Sequence[QueryTarget], revealed: bool, tokens: bool
) -> Json:
    """Describe the routes for these targets, with records as a caller who is `revealed` or not gets them.

    `tokens` says that the application takes bearer tokens.
    """
    schemas = RecordSchemas(revealed, targets)
    paths: dict[str, Json] = {HEALTH_PATH: {"get": _describe_health()}}
    for route in routes:
        for name, context in _contexts(route, targets, schemas):
            path = route.path.replace("{model}", name.replace(".", "/"))
            paths.setdefault(path, {})[route.method.lower()] = _operation(route, name, context)
    components = {
        "schemas": query_schemas() | SCHEMAS | schemas.schemas,
        "responses": RESPONSES,
        "parameters": PARAMETERS,
        "securitySchemes": _BEARER if tokens else {},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "wowquery", "version": version("wowquery")},
        "security": [{"token": []}] if tokens else [],
        # In the order of their declaration. The console opens on the first.
        "tags": [{"name": name} for name in dict.fromkeys([*(each.name for each in targets), "wow"])],
        "paths": dict(sorted(paths.items())),
        "components": components,
    }


def _contexts(
    route: HttpRoute, targets: Sequence[QueryTarget], schemas: RecordSchemas
) -> Iterator[tuple[str, OperationContext]]:
    """Yield each model that has the route, by its name. A route of no model is there once, as `wow`."""
    if route.kind is None:
        yield "wow", OperationContext(schemas, {}, "")
    for name in (each.name for each in targets if each.declared_rules.schema.kind == route.kind):
        kinds: dict[str, QueryTarget] = {
            each.declared_rules.schema.kind: each for each in targets if each.name == name
        }
        if "events" in kinds or not route.reads_log:
            yield name, OperationContext(schemas, kinds, route.kind or "")


def _operation(route: HttpRoute, name: str, context: OperationContext) -> Json:
    operation = route.describe(context)
    shared = [{"$ref": f"#/components/parameters/{header}"} for header in PARAMETERS]
    return operation | {
        "operationId": ".".join(filter(None, (name, context.kind, route.handle.__name__))),
        "tags": [name],
        "parameters": operation["parameters"] + shared,
    }


def _describe_health() -> Json:
    def status(word: str) -> Json:
        return json_response(f"It is {word}.", object_of(status={"const": word}))

    return {
        "operationId": "health",
        "summary": "Say whether this node is ready",
        "tags": ["wow"],
        "security": [],
        "responses": {"200": status("up"), "503": status("down")},
    }
