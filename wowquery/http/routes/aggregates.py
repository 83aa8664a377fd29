"""The routes that read one aggregate by its id. Each handler is followed by its OpenAPI."""

from wowquery.errors import AggregateNotFound
from wowquery.gateway.aggregate_read import AggregateRead
from wowquery.http.openapi.components import (
    ID_PARAMETER,
    READ_PROBLEMS,
    TEXT,
    TRUNCATED_HEADER,
    OperationContext,
    array,
    get_with_etag,
    json_response,
    parameter,
    problems,
)
from wowquery.http.openapi.record_schemas import Json, object_of
from wowquery.http.responses import Response, json_with_etag, uncached_json
from wowquery.http.routing import RouteRequest

_NOT_FOUND = "there is no such aggregate, or it had no state at that point"
"""An aggregate that is hidden from the caller gets the same message."""


_VERSION = {"type": "integer", "minimum": 1}


async def state(request: RouteRequest) -> Response:
    """Answer with one aggregate's snapshot: the latest, or an earlier one."""
    aggregate, parameters = _read_aggregate(request), request.parameters
    answer = await aggregate.get(
        parameters.number("version", 1),
        parameters.instant("at"),
        parameters.number("minVersion", 1),
        parameters.names("include"),
    )
    if answer is None:
        raise AggregateNotFound(_NOT_FOUND)
    return json_with_etag(answer.json(), request.headers.get("If-None-Match"))


def describe_state(context: OperationContext) -> Json:
    """Describe `GET .../{id}/state`."""
    operation = get_with_etag("Read one aggregate", context.record(), *READ_PROBLEMS)
    past = [
        parameter("query", "version", "As it was at this version.", _VERSION),
        parameter("query", "at", "As it was at this time: RFC 3339, or epoch milliseconds."),
    ]
    operation["parameters"] += [
        ID_PARAMETER,
        *(past if "events" in context.targets else ()),
        parameter("query", "minVersion", "The latest, once it has reached this version.", _VERSION),
    ]
    if names := list(context.schemas.references(context.targets["snapshot"])):
        include = parameter(
            "query", "include", "Adds the targets of these references.", array(TEXT | {"enum": names})
        )
        operation["parameters"].append(include | {"explode": False})
    return operation


async def trace(request: RouteRequest) -> Response:
    """Answer with one aggregate's history: its commits, each with the state after it."""
    aggregate, parameters = _read_aggregate(request), request.parameters
    history = await aggregate.history(
        parameters.number("from", 1) or 1, parameters.number("to", 1), parameters.number("limit", 0)
    )
    if history is None:
        raise AggregateNotFound(_NOT_FOUND)
    return uncached_json(history.json(), history.truncated)


def describe_trace(context: OperationContext) -> Json:
    """Describe `GET .../{id}/state/trace`."""
    after = context.schemas.members(context.targets["snapshot"], "deleted", "state")
    commit = {"allOf": [context.schemas.record(context.targets["events"]), after]}
    response = json_response(
        "Each commit, with the state after it.", object_of(commits=array(commit)), TRUNCATED_HEADER
    )
    return {
        "summary": "Read one aggregate's history",
        "parameters": [
            ID_PARAMETER,
            parameter("query", "from", "The first version.", _VERSION),
            parameter("query", "to", "The last version.", _VERSION),
            parameter("query", "limit", "The most commits.", _VERSION),
        ],
        "responses": {"200": response, **problems(*READ_PROBLEMS)},
    }


def _read_aggregate(request: RouteRequest) -> AggregateRead:
    target, access = request.authorize()
    return request.app_state.gateway.read_aggregate(target.name, request.path_parameters["id"], access)
