"""The route that asks a named query of one aggregate or workflow run, and its OpenAPI."""

from wowquery.handlers.arguments import json_arguments
from wowquery.handlers.named_queries import QUERY_TYPES, STACK_TRACE, query_description
from wowquery.http.openapi.components import (
    BOOLEAN,
    ID_PARAMETER,
    READ_PROBLEMS,
    TEXT,
    OperationContext,
    array,
    json_response,
    parameter,
    problems,
)
from wowquery.http.openapi.record_schemas import Json, RecordSchemas, object_of
from wowquery.http.responses import Response, uncached_json
from wowquery.http.routing import RouteRequest
from wowquery.language.parsing.faults import ParseFaults
from wowquery.language.parsing.text import parse_json
from wowquery.model.named_queries.registry import NamedQuery
from wowquery.model.workflow import Workflow

_PARAMETER = object_of(name=TEXT, type=TEXT, required=BOOLEAN)
_QUERY_TYPES_REPLY = array(object_of(name=TEXT, parameters=array(_PARAMETER), returns=TEXT, description=TEXT))
_REJECT_CONDITION = TEXT | {"enum": ["not-open", "not-completed-cleanly"]}


async def ask(request: RouteRequest) -> Response:
    """Answer with the reply of a named query. The body holds its arguments, and may be empty."""
    target, access = request.authorize()
    reject, path_parameters = request.parameters.text("reject"), request.path_parameters
    try:
        args = json_arguments(parse_json(request.body)) if request.body.strip() else None
    except ParseFaults as faults:
        raise faults.error() from None
    call = request.app_state.named_queries.prepare(
        target.name, path_parameters["id"], path_parameters["name"], args, access
    )
    return uncached_json(await call.json(reject))


def describe_ask(context: OperationContext) -> Json:
    """Describe `POST .../{id}/ask/{name}`, with the arguments and reply of each of the model's queries."""
    backing, schemas = context.targets["snapshot"].backing, context.schemas
    assert backing is not None
    model = backing.repository.model
    bodies, replies = {QUERY_TYPES: object_of()}, {QUERY_TYPES: _QUERY_TYPES_REPLY}
    for name, query in model.queries.by_name.items():
        bodies[name] = _arguments_schema(query, f"{model.name}.{name}", schemas)
        replies[name] = schemas.value(query.reply.shape, f"{model.name}.{name}.Reply")
    names, parameters = TEXT | {"enum": list(bodies)}, []
    if isinstance(model, Workflow):
        names = TEXT | {"minLength": 1, "examples": [*bodies, STACK_TRACE]}
        parameters = [
            parameter("query", "reject", "Refuses a run that is closed, or that failed.", _REJECT_CONDITION)
        ]
        registered = "a query that the run registers"
        bodies[registered], replies[registered], replies[STACK_TRACE] = {"type": "object"}, {}, TEXT
    return {
        "summary": "Ask a named query",
        "parameters": [ID_PARAMETER, parameter("path", "name", "The query's name.", names), *parameters],
        "requestBody": {"content": {"application/json": {"schema": _any_of(bodies)}}},
        "responses": {
            "200": json_response("Its reply.", _any_of(replies)),
            **problems(413, 415, *READ_PROBLEMS),
        },
    }


def _arguments_schema(query: NamedQuery, name: str, schemas: RecordSchemas) -> Json:
    taken = query.parameters.by_name
    schema = object_of(
        **{it: schemas.argument(each.codec.shape, f"{name}.{it}") for it, each in taken.items()}
    )
    required = [it for it, each in taken.items() if each.required]
    return schema | {"required": required, "description": query_description(query)}


def _any_of(schemas: dict[str, Json]) -> Json:
    return {"anyOf": [schema | {"title": title} for title, schema in schemas.items()]}
