"""What the route of named queries takes and gives."""

from wowquery.handlers.named_queries import QUERY_TYPES, STACK_TRACE, description
from wowquery.handlers.workflows.workflow_type import WorkflowType
from wowquery.http.openapi.components import SWITCH, TEXT, answer, array, parameter, problems
from wowquery.http.openapi.operations import ID, READING, OperationContext
from wowquery.http.openapi.record_schemas import Json, RecordSchemas, closed
from wowquery.model.named_queries.registry import NamedQuery

_PARAMETER = closed(name=TEXT, type=TEXT, required=SWITCH)
_LISTING = array(closed(name=TEXT, parameters=array(_PARAMETER), returns=TEXT, description=TEXT))
_CLOSED = TEXT | {"enum": ["not-open", "not-completed-cleanly"]}


def ask(subject: OperationContext) -> Json:
    followed, records = subject.served["snapshot"].backing, subject.records
    assert followed is not None
    model = followed.repository.model
    bodies, replies = {QUERY_TYPES: closed()}, {QUERY_TYPES: _LISTING}
    for name, query in model.queries.by_name.items():
        bodies[name] = _arguments(query, f"{model.name}.{name}", records)
        replies[name] = records.value(query.reply.shape, f"{model.name}.{name}.Reply")
    names, parameters = TEXT | {"enum": list(bodies)}, []
    if isinstance(model, WorkflowType):
        names = TEXT | {"minLength": 1, "examples": [*bodies, STACK_TRACE]}
        parameters = [parameter("query", "reject", "Refuses a run that is closed, or that failed.", _CLOSED)]
        registered = "a query that the run registers"
        bodies[registered], replies[registered], replies[STACK_TRACE] = {"type": "object"}, {}, TEXT
    return {
        "summary": "Ask a named query",
        "parameters": [ID, parameter("path", "name", "The query's name.", names), *parameters],
        "requestBody": {"content": {"application/json": {"schema": _any_of(bodies)}}},
        "responses": {"200": answer("Its reply.", _any_of(replies)), **problems(413, 415, *READING)},
    }


def _arguments(query: NamedQuery, name: str, records: RecordSchemas) -> Json:
    taken = query.parameters.by_name
    schema = closed(**{it: records.argument(each.codec.shape, f"{name}.{it}") for it, each in taken.items()})
    required = [it for it, each in taken.items() if each.required]
    return schema | {"required": required, "description": description(query)}


def _any_of(schemas: dict[str, Json]) -> Json:
    return {"anyOf": [schema | {"title": title} for title, schema in schemas.items()]}
