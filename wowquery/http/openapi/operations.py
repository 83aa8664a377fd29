"""What each route takes and gives."""

from typing import NamedTuple

from wowquery.gateway.targets import QueryTarget
from wowquery.http.openapi.components import SWITCH, TEXT, answer, array, header, parameter, problems
from wowquery.http.openapi.record_schemas import Json, RecordSchemas, closed, reference

_VERSION = {"type": "integer", "minimum": 1}
ID = parameter("path", "id", "The aggregate's id, percent-encoded.", TEXT | {"minLength": 1})
_KNOWN = parameter("header", "If-None-Match", "The `ETag` of an earlier answer.")
_TAG = {"ETag": header("For `If-None-Match`.") | {"required": True}}
_UNCHANGED = {"304": {"description": "It has not changed.", "headers": _TAG}}
TRUNCATED = {"Wow-Truncated": header("`true` if the default list size cut the answer short.")}
_QUERY = {"schema": reference("Query"), "example": {"kind": "list", "limit": 10}}
_QUERY_BODY = {"required": True, "content": {"application/json": _QUERY}}
READING = 409, 429, 504


class OperationContext(NamedTuple):
    """What an operation is about. A route of no model has no `served`."""

    records: RecordSchemas
    served: dict[str, QueryTarget]
    """The model's records, by kind."""
    kind: str

    def record(self, projected: bool = False) -> Json:
        return self.records.record(self.served[self.kind], projected)


def query(subject: OperationContext) -> Json:
    record = {"anyOf": [subject.record(), subject.record(projected=True)]}
    total = {"type": ["integer", "null"]}
    kinds = [
        array(record) | {"title": "list"},
        closed(total=total, exact=SWITCH, list=array(record)) | {"title": "paged"},
        closed(list=array(record), nextCursor={"type": ["string", "null"]}) | {"title": "cursor"},
        reference("Count"),
        reference("Groups"),
        *record["anyOf"],
    ]
    answered = answer("The answer, in the form of the query's `kind`.", {"anyOf": kinds}, TRUNCATED)
    events = "For a `list`: a `row` event for each record, then `end` (a StreamEnd) or `error` (a Problem)."
    answered["content"]["text/event-stream"] = {"schema": {"description": events}}
    return {
        "summary": "Run a query",
        "parameters": [parameter("header", "Last-Event-ID", "Resumes a stream after this row.")],
        "requestBody": _QUERY_BODY,
        "responses": {"200": answered, **problems(413, 415, *READING)},
    }


def watch(subject: OperationContext) -> Json:
    operation = {"parameters": [], "requestBody": _QUERY_BODY}
    if subject.kind == "dataset":
        return operation | {
            "summary": "Refused: a dataset has no log to watch",
            "responses": problems(413, 415),
        }
    events = "`result` events, each a whole answer, then `end` (a StreamEnd) or `error` (a Problem)."
    answered = {
        "description": "The answer now, then whenever it changes. A `single` with no match is null.",
        "content": {"text/event-stream": {"schema": {"description": events}}},
    }
    responses = {"200": answered, **problems(413, 415, *READING)}
    return operation | {"summary": "Watch a query", "responses": responses}


def descriptor(_: OperationContext) -> Json:
    return _tagged("Say what a query may ask", reference("Descriptor"))


def state(subject: OperationContext) -> Json:
    operation = _tagged("Read one aggregate", subject.record(), *READING)
    operation["parameters"] += [
        ID,
        parameter("query", "version", "As it was at this version.", _VERSION),
        parameter("query", "at", "As it was at this time: RFC 3339, or epoch milliseconds."),
        parameter("query", "minVersion", "The latest, once it has reached this version.", _VERSION),
    ]
    return operation


def trace(subject: OperationContext) -> Json:
    after = subject.records.members(subject.served["snapshot"], "deleted", "state")
    commit = {"allOf": [subject.records.record(subject.served["events"]), after]}
    answered = answer("Each commit, with the state after it.", closed(commits=array(commit)), TRUNCATED)
    return {
        "summary": "Read one aggregate's history",
        "parameters": [
            ID,
            parameter("query", "from", "The first version.", _VERSION),
            parameter("query", "to", "The last version.", _VERSION),
            parameter("query", "limit", "The most commits.", _VERSION),
        ],
        "responses": {"200": answered, **problems(*READING)},
    }


def datasets(_: OperationContext) -> Json:
    listing = answer("Each with the path of its query route.", array(closed(name=TEXT, path=TEXT)))
    return {"summary": "List the datasets", "parameters": [], "responses": {"200": listing, **problems()}}


def openapi(_: OperationContext) -> Json:
    return _tagged("Get this document", {"type": "object"})


def health() -> Json:
    def status(word: str) -> Json:
        return answer(f"It is {word}.", closed(status={"const": word}))

    return {
        "operationId": "health",
        "summary": "Say whether this node is ready",
        "tags": ["wow"],
        "security": [],
        "responses": {"200": status("up"), "503": status("down")},
    }


def _tagged(summary: str, schema: Json, *statuses: int) -> Json:
    responses = {"200": answer("The answer.", schema, _TAG), **_UNCHANGED, **problems(*statuses)}
    return {"summary": summary, "parameters": [_KNOWN], "responses": responses}
