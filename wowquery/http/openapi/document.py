"""Puts the document together from the table of routes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version

from wowquery.gateway.targets import QueryTarget
from wowquery.http.openapi import operations
from wowquery.http.openapi.components import PARAMETERS, RESPONSES, SCHEMAS
from wowquery.http.openapi.operations import OperationContext
from wowquery.http.openapi.record_schemas import Json, RecordSchemas
from wowquery.language.parsing import query_schemas
from wowquery.model.schema.shapes import RecordKind

HEALTH = "/wow/health"

_BEARER = {"token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}}


@dataclass(frozen=True)
class Described:
    method: str
    path: str
    """`{model}` stands for `<context>/<name>`."""
    kind: RecordKind | None
    """It is there for each model that has such records, or else once."""
    operation: Callable[[OperationContext], Json]


def document(
    routes: Iterable[Described], served: Sequence[QueryTarget], revealed: bool, tokens: bool
) -> Json:
    records = RecordSchemas(revealed)
    paths: dict[str, Json] = {HEALTH: {"get": operations.health()}}
    for route in routes:
        for name, subject in _subjects(route, served, records):
            path = route.path.replace("{model}", name.replace(".", "/"))
            paths.setdefault(path, {})[route.method.lower()] = _operation(route, name, subject)
    components = {
        "schemas": query_schemas() | SCHEMAS | records.schemas,
        "responses": RESPONSES,
        "parameters": PARAMETERS,
        "securitySchemes": _BEARER if tokens else {},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "wowquery", "version": version("wowquery")},
        "security": [{"token": []}] if tokens else [],
        "paths": dict(sorted(paths.items())),
        "components": components,
    }


def _subjects(
    route: Described, served: Sequence[QueryTarget], records: RecordSchemas
) -> Iterator[tuple[str, OperationContext]]:
    if route.kind is None:
        yield "wow", OperationContext(records, {}, "")
    for name in (each.name for each in served if each.declared_rules.schema.kind == route.kind):
        kinds: dict[str, QueryTarget] = {
            each.declared_rules.schema.kind: each for each in served if each.name == name
        }
        yield name, OperationContext(records, kinds, route.kind or "")


def _operation(route: Described, name: str, subject: OperationContext) -> Json:
    operation = route.operation(subject)
    shared = [{"$ref": f"#/components/parameters/{header}"} for header in PARAMETERS]
    return operation | {
        "operationId": ".".join(filter(None, (name, subject.kind, route.operation.__name__))),
        "tags": [name],
        "parameters": operation["parameters"] + shared,
    }
