"""What the routes describe themselves with: small builders, and the components that every model shares."""

from typing import NamedTuple

from wowquery.gateway.targets import QueryTarget
from wowquery.http.event_streams import END_REASONS
from wowquery.http.openapi.record_schemas import Json, RecordSchemas, object_of, reference
from wowquery.http.responses import PROBLEM_MEDIA_TYPE, RETRYABLE_STATUSES

TEXT: Json = {"type": "string"}
WHOLE_NUMBER: Json = {"type": "integer", "minimum": 0}
BOOLEAN: Json = {"type": "boolean"}

_PROBLEMS = {
    400: "The query or a header is malformed, or is over a limit.",
    401: "The request is not authenticated.",
    403: "The caller may not read in this scope.",
    404: "It is missing, or hidden from the caller.",
    409: "The store has not reached the version or the write that was asked for, or a run is closed.",
    413: "The body is over `wow.http.max-body-size`.",
    415: "The body is not JSON.",
    429: "The store is busy.",
    500: "The query failed. The cause is in the server's log.",
    503: "The plane is not open, or its store cannot be reached.",
    504: "The query ran out of time.",
}


class OperationContext(NamedTuple):
    """What a route's `describe` function is given: the model for which it is being described."""

    schemas: RecordSchemas
    targets: dict[str, QueryTarget]
    """The model's targets, by kind of record. Empty for a route of no model."""
    kind: str

    def record(self, projected: bool = False) -> Json:
        """Return the schema of the route's own kind of record."""
        return self.schemas.record(self.targets[self.kind], projected)


def array(items: Json) -> Json:
    """Return the schema of an array."""
    return {"type": "array", "items": items}


def parameter(location: str, name: str, description: str, schema: Json = TEXT) -> Json:
    """Describe a parameter in the `path`, the `query` string or a `header`."""
    required = location == "path"
    return {"name": name, "in": location, "required": required, "description": description, "schema": schema}


def header(description: str) -> Json:
    """Describe a response's header."""
    return {"description": description, "schema": TEXT}


def json_response(description: str, schema: Json, headers: Json | None = None) -> Json:
    """Describe a response whose body is JSON."""
    content = {"application/json": {"schema": schema}}
    return {"description": description, "headers": headers or {}, "content": content}


def problems(*statuses: int) -> Json:
    """Describe the error responses with these statuses, and those that any route can give."""
    every = sorted({400, 401, 403, 404, 500, 503, *statuses})
    return {str(status): {"$ref": f"#/components/responses/Problem{status}"} for status in every}


def get_with_etag(summary: str, schema: Json, *statuses: int) -> Json:
    """Describe a whole operation whose answer has an `ETag`, and that may fail with these statuses."""
    responses = {"200": json_response("The answer.", schema, _ETAG), **_UNCHANGED, **problems(*statuses)}
    return {"summary": summary, "parameters": [_IF_NONE_MATCH], "responses": responses}


def _problem(status: int) -> Json:
    headers = {"Retry-After": header("Seconds.") | {"required": True}} if status in RETRYABLE_STATUSES else {}
    content = {PROBLEM_MEDIA_TYPE: {"schema": reference("Problem")}}
    return {"description": _PROBLEMS[status], "headers": headers, "content": content}


ID_PARAMETER = parameter("path", "id", "The aggregate's id, percent-encoded.", TEXT | {"minLength": 1})
_IF_NONE_MATCH = parameter("header", "If-None-Match", "The `ETag` of an earlier answer.")
_ETAG = {"ETag": header("For `If-None-Match`.") | {"required": True}}
_UNCHANGED = {"304": {"description": "It has not changed.", "headers": _ETAG}}
TRUNCATED_HEADER = {"Wow-Truncated": header("`true` if the default list size cut the answer short.")}
READ_PROBLEMS = 409, 429, 504
"""The statuses with which any read of a store may fail."""

RESPONSES = {f"Problem{status}": _problem(status) for status in _PROBLEMS}
_CALLER_HEADERS = (
    ("Wow-Scope", 'For a `cross_scope` caller: an RFC 8941 dictionary, such as `tenant="t1"`.', TEXT),
    ("Wow-Tenant", "The tenant of a caller that pins none, if `require-authenticated-scope` is off.", TEXT),
    ("Wow-Consistency", "To see every write committed before the request.", TEXT | {"enum": ["strong"]}),
)
PARAMETERS = {name: parameter("header", name, text, schema) for name, text, schema in _CALLER_HEADERS}

_VIOLATION = object_of(path=TEXT, code=TEXT, message=TEXT)
_PROBLEM = object_of(
    type=TEXT, title=TEXT, status=WHOLE_NUMBER, detail=TEXT, code=TEXT, violations=array(_VIOLATION)
)
_PROBLEM["properties"] |= {
    "instance": TEXT | {"description": "Names the entry in the server's log that has the cause."},
    "version": WHOLE_NUMBER | {"description": "The current one, if `minVersion` was not reached."},
    "runStatus": TEXT | {"description": "That of a run that `reject` refused."},
}
_FIELDS_AND_ELEMENTS = {
    "fields": array(reference("FieldDescriptor")),
    "elements": array(reference("ElementsDescriptor")),
}
SCHEMAS = {
    "Problem": _PROBLEM,
    "Count": object_of(count=WHOLE_NUMBER, exact=BOOLEAN),
    "Groups": array(
        {
            "type": "object",
            "description": "Each group and metric, under its alias. Decimals keep every digit.",
        }
    ),
    "StreamEnd": object_of(reason={"type": "string", "enum": list(END_REASONS)}, resumable=BOOLEAN),
    "Descriptor": object_of(
        model=TEXT,
        version=TEXT,
        record=object_of(
            kind=TEXT,
            key=array(TEXT),
            indexes=array(array(TEXT)),
            requiresAggregateIds=BOOLEAN,
            cursor=BOOLEAN,
        ),
        limits={"type": "object"},
        analysis=object_of(operators=array(TEXT), search=array(TEXT)),
        **_FIELDS_AND_ELEMENTS,
        references=array(reference("ReferenceDescriptor")),
        referrers=array(object_of(model=TEXT, reference=TEXT)),
    ),
    "ReferenceDescriptor": object_of(
        name=TEXT,
        target=TEXT,
        path=TEXT,
        many=BOOLEAN,
        include=BOOLEAN,
        filter=BOOLEAN,
        sort=object_of(paged=BOOLEAN, cursor=BOOLEAN),
        aggregate=BOOLEAN,
    ),
    "ElementsDescriptor": object_of(path=TEXT, **_FIELDS_AND_ELEMENTS),
    "FieldDescriptor": object_of(
        path=TEXT,
        types=array(TEXT),
        nullable=BOOLEAN,
        enum={"type": ["array", "null"]},
        sensitivity={"enum": ["display", "confidential", None]},
        filter=object_of(operators=array(TEXT)),
        sort=object_of(paged=BOOLEAN, cursor=BOOLEAN, indexed=BOOLEAN),
        aggregate=object_of(groups=array(TEXT), metrics=array(TEXT)),
    ),
}
