"""The routes that list and run the catalog's stored queries. Each handler is followed by its OpenAPI.

They know only the entries whose models this application serves.
"""

from collections.abc import Sequence
from contextlib import aclosing
from typing import Any, get_args
from urllib.parse import quote

import msgspec

from wowquery.catalog.catalog import Catalog, CatalogListing
from wowquery.catalog.entries import CatalogEntry, entry_not_found
from wowquery.catalog.queries import ResultType
from wowquery.catalog.tasks import CatalogTask, OnError
from wowquery.errors import InvalidQuery, MalformedQuery, RunFailed
from wowquery.handlers.arguments import json_arguments
from wowquery.http.openapi.components import (
    BOOLEAN,
    READ_PROBLEMS,
    TEXT,
    WHOLE_NUMBER,
    OperationContext,
    array,
    json_response,
    parameter,
    problems,
)
from wowquery.http.openapi.record_schemas import Json, object_of
from wowquery.http.responses import Response, uncached_json
from wowquery.http.routing import RouteRequest
from wowquery.language.parsing.faults import ParseFaults
from wowquery.language.parsing.text import parse_json
from wowquery.model.codec.exact import encode_json
from wowquery.planning.access import Access

_NAME = TEXT | {"minLength": 1}


class _RunBody(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    """The body of a request to run a stored query."""

    entities: list[dict[str, Any]] | None = None
    timeout: int = 0
    on_error: OnError = "stop"


async def catalogs(request: RouteRequest) -> Response:
    """List each catalog, with its stored queries of the models that the caller may read."""
    models = {each.name for each in request.authorize_all()}
    listing = CatalogListing(request.app_state.folder)
    listed = []
    for catalog in await listing.catalogs():
        if entries := [each for each in await listing.list(catalog.name) if each.model in models]:
            reads = [_entry_json(each) for each in entries if each.kind == "read"]
            counts = {"reads": len(reads), "writes": len(entries) - len(reads)}
            listed.append({"name": catalog.name, **counts, "entries": reads})
    return uncached_json(encode_json(listed))


def describe_catalogs(_: OperationContext) -> Json:
    """Describe `GET /wow/catalog`."""
    types = TEXT | {"enum": list(get_args(ResultType))}
    entry = object_of(
        id=TEXT, label=TEXT, description=TEXT, model=TEXT, type=types, placeholders=array(TEXT), path=TEXT
    )
    catalog = object_of(name=TEXT, reads=WHOLE_NUMBER, writes=WHOLE_NUMBER, entries=array(entry))
    listing = json_response("Each with its entries that read.", array(catalog))
    return {"summary": "List the catalogs", "parameters": [], "responses": {"200": listing, **problems()}}


async def run(request: RouteRequest) -> Response:
    """Run a stored query for the entities in the body, and answer with all its results."""
    app_state = request.app_state
    catalog, name = request.path_parameters["catalog"], request.path_parameters["entry"]
    authorized = {target.name: (target, access) for target, access in request.authorize_all().items()}
    body, entry = _parse_body(request.body), await CatalogListing(app_state.folder).get(catalog, name)
    if entry.model is None or entry.model not in authorized:
        raise entry_not_found(catalog, name)
    target, access = authorized[entry.model]
    _require_at_most(
        len(body.entities or ()), access.budget.max_filter_values, "entities", access, "max-filter-values"
    )
    task = await Catalog(app_state.folder, app_state.gateway, access).bind(
        catalog, entry.id, timeout=body.timeout, on_error=body.on_error
    )
    try:
        return await app_state.gateway.with_timeout(
            target, access, lambda: _run_task(task, target.name, body.entities, access)
        )
    except RunFailed as failed:
        # A failure that is not an entity's own fault is raised as itself, so that it keeps its status
        # and its text is withheld as usual.
        raise next((it.error for it in failed.failures if it.error.status != 400), failed) from None


def describe_run(_: OperationContext) -> Json:
    """Describe `POST /wow/catalog/{catalog}/{entry}`."""
    body = object_of(
        entities={"type": ["array", "null"], "items": {"type": "object"}},
        timeout=WHOLE_NUMBER
        | {"description": "For each execution, in milliseconds. 0 leaves it to the budget."},
        onError=TEXT | {"enum": list(get_args(OnError))},
    )
    statement = {"type": "array", "prefixItems": [TEXT, TEXT, {}], "minItems": 3, "maxItems": 3}
    result = {"anyOf": [{"type": "object"}, BOOLEAN, statement]}
    results = json_response("Rows, true or false, or `[id, path, value]`, entity by entity.", array(result))
    return {
        "summary": "Run a stored query",
        "parameters": [
            parameter("path", "catalog", "The catalog's name.", _NAME),
            parameter("path", "entry", "The entry's id, or a label that only it has.", _NAME),
        ],
        "requestBody": {"content": {"application/json": {"schema": body | {"required": []}}}},
        "responses": {"200": results, **problems(413, 415, *READ_PROBLEMS)},
    }


async def _run_task(
    task: CatalogTask, model: str, entities: Sequence[dict[str, Any]] | None, access: Access
) -> Response:
    action, records, included = task.reload(), 0, 0
    if action.model != model:
        # The file changed under the request, and the caller was authorized for the other model.
        raise entry_not_found(task.entry.catalog, task.entry.id)
    items: list[Any] = []
    async with aclosing(task.executions(action, entities)) as executions:
        async for results in executions:
            items += results.items
            records += results.records
            included += results.included
            _require_at_most(records, access.budget.max_list_size, "records", access, "max-list-size")
            _require_at_most(
                included, access.budget.max_included_rows, "targets", access, "max-included-rows"
            )
    return uncached_json(encode_json(items))


def _require_at_most(count: int, most: int, what: str, access: Access, key: str) -> None:
    if count > most > 0:
        raise InvalidQuery.at(
            "entities",
            "size-out-of-range",
            f"{count} {what} are above {most}: send fewer entities, or raise {access.setting(key)}",
        )


def _parse_body(body: bytes) -> _RunBody:
    try:
        return msgspec.convert(json_arguments(parse_json(body)), _RunBody) if body.strip() else _RunBody()
    except ParseFaults as faults:
        raise faults.error() from None
    except (msgspec.ValidationError, UnicodeError) as error:
        raise MalformedQuery.at("", "invalid-value", str(error)[:200]) from None


def _entry_json(entry: CatalogEntry) -> dict[str, Any]:
    """Describe an entry without its query, whose constants are not the caller's to see."""
    shown = "id", "label", "description", "model", "type", "placeholders"
    path = f"/wow/catalog/{quote(entry.catalog)}/{quote(entry.id)}"
    return {name: getattr(entry, name) for name in shown} | {"path": path}
