"""What the routes of the catalog take and give."""

from typing import get_args

from wowquery.catalog.queries import ResultType
from wowquery.catalog.tasks import OnError
from wowquery.http.openapi.components import SWITCH, TEXT, WHOLE, answer, array, parameter, problems
from wowquery.http.openapi.operations import READING, OperationContext
from wowquery.http.openapi.record_schemas import Json, closed

_NAME = TEXT | {"minLength": 1}


def catalogs(_: OperationContext) -> Json:
    types = TEXT | {"enum": list(get_args(ResultType))}
    entry = closed(
        id=TEXT, label=TEXT, description=TEXT, model=TEXT, type=types, placeholders=array(TEXT), path=TEXT
    )
    catalog = closed(name=TEXT, reads=WHOLE, writes=WHOLE, entries=array(entry))
    listing = answer("Each with its entries that read.", array(catalog))
    return {"summary": "List the catalogs", "parameters": [], "responses": {"200": listing, **problems()}}


def run(_: OperationContext) -> Json:
    body = closed(
        entities={"type": ["array", "null"], "items": {"type": "object"}},
        timeout=WHOLE | {"description": "For each execution, in milliseconds. 0 leaves it to the budget."},
        onError=TEXT | {"enum": list(get_args(OnError))},
    )
    statement = {"type": "array", "prefixItems": [TEXT, TEXT, {}], "minItems": 3, "maxItems": 3}
    result = {"anyOf": [{"type": "object"}, SWITCH, statement]}
    results = answer("Rows, true or false, or `[id, path, value]`, entity by entity.", array(result))
    return {
        "summary": "Run a stored query",
        "parameters": [
            parameter("path", "catalog", "The catalog's name.", _NAME),
            parameter("path", "entry", "The entry's id, or a label that only it has.", _NAME),
        ],
        "requestBody": {"content": {"application/json": {"schema": body | {"required": []}}}},
        "responses": {"200": results, **problems(413, 415, *READING)},
    }
