"""The parts of the document that are the same for every model."""

from wowquery.http.event_streams import END_REASONS
from wowquery.http.openapi.record_schemas import Json, closed, reference
from wowquery.http.responses import MEDIA_TYPE, RETRIED

TEXT: Json = {"type": "string"}
WHOLE: Json = {"type": "integer", "minimum": 0}
SWITCH: Json = {"type": "boolean"}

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


def array(items: Json) -> Json:
    return {"type": "array", "items": items}


def parameter(place: str, name: str, description: str, schema: Json = TEXT) -> Json:
    required = place == "path"
    return {"name": name, "in": place, "required": required, "description": description, "schema": schema}


def header(description: str) -> Json:
    return {"description": description, "schema": TEXT}


def answer(description: str, schema: Json, headers: Json | None = None) -> Json:
    content = {"application/json": {"schema": schema}}
    return {"description": description, "headers": headers or {}, "content": content}


def problems(*statuses: int) -> Json:
    """These, and the ones that any route can give."""
    every = sorted({400, 401, 403, 404, 500, 503, *statuses})
    return {str(status): {"$ref": f"#/components/responses/Problem{status}"} for status in every}


def _problem(status: int) -> Json:
    headers = {"Retry-After": header("Seconds.") | {"required": True}} if status in RETRIED else {}
    content = {MEDIA_TYPE: {"schema": reference("Problem")}}
    return {"description": _PROBLEMS[status], "headers": headers, "content": content}


RESPONSES = {f"Problem{status}": _problem(status) for status in _PROBLEMS}
_CALLER_HEADERS = (
    ("Wow-Scope", 'For a `cross_scope` caller: an RFC 8941 dictionary, such as `tenant="t1"`.', TEXT),
    ("Wow-Tenant", "The tenant of a caller that pins none, if `require-authenticated-scope` is off.", TEXT),
    ("Wow-Consistency", "To see every write committed before the request.", TEXT | {"enum": ["strong"]}),
)
PARAMETERS = {name: parameter("header", name, text, schema) for name, text, schema in _CALLER_HEADERS}

_VIOLATION = closed(path=TEXT, code=TEXT, message=TEXT)
_PROBLEM = closed(type=TEXT, title=TEXT, status=WHOLE, detail=TEXT, code=TEXT, violations=array(_VIOLATION))
_PROBLEM["properties"] |= {
    "instance": TEXT | {"description": "Names the entry in the server's log that has the cause."},
    "version": WHOLE | {"description": "The current one, if `minVersion` was not reached."},
    "runStatus": TEXT | {"description": "That of a run that `reject` refused."},
}
_LEVEL = {"fields": array(reference("FieldDescriptor")), "elements": array(reference("ElementsDescriptor"))}
SCHEMAS = {
    "Problem": _PROBLEM,
    "Count": closed(count=WHOLE, exact=SWITCH),
    "Groups": array(
        {
            "type": "object",
            "description": "Each group and metric, under its alias. Decimals keep every digit.",
        }
    ),
    "StreamEnd": closed(reason={"type": "string", "enum": list(END_REASONS)}, resumable=SWITCH),
    "Descriptor": closed(
        model=TEXT,
        version=TEXT,
        record=closed(
            kind=TEXT, key=array(TEXT), indexes=array(array(TEXT)), requiresAggregateIds=SWITCH, cursor=SWITCH
        ),
        limits={"type": "object"},
        analysis=closed(operators=array(TEXT), search=array(TEXT)),
        **_LEVEL,
    ),
    "ElementsDescriptor": closed(path=TEXT, **_LEVEL),
    "FieldDescriptor": closed(
        path=TEXT,
        types=array(TEXT),
        nullable=SWITCH,
        enum={"type": ["array", "null"]},
        sensitivity={"enum": ["display", "confidential", None]},
        filter=closed(operators=array(TEXT)),
        sort=closed(paged=SWITCH, cursor=SWITCH, indexed=SWITCH),
        aggregate=closed(groups=array(TEXT), metrics=array(TEXT)),
    ),
}
