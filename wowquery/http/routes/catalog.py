"""The routes of the catalog. They know only the entries whose models this application serves."""

from collections.abc import Sequence
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

import msgspec

from wowquery.catalog.catalog import Catalog, CatalogListing
from wowquery.catalog.entries import CatalogEntry, entry_not_found
from wowquery.catalog.tasks import CatalogTask, OnError
from wowquery.errors import InvalidQuery, MalformedQuery, RunFailed
from wowquery.gateway.read_path import timed
from wowquery.handlers.arguments import json_arguments
from wowquery.http.responses import Response, uncached_json
from wowquery.http.routing import RouteRequest
from wowquery.language.parsing.faults import ParseFaults
from wowquery.language.parsing.text import parse_json
from wowquery.model.codec.exact import encode_json
from wowquery.planning.access import Access


class _Run(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    entities: list[dict[str, Any]] | None = None
    timeout: int = 0
    on_error: OnError = "stop"


async def catalogs(exchange: RouteRequest) -> Response:
    models, listing = {each.name for each in exchange.admit_to_all()}, CatalogListing(exchange.site.folder)
    listed = []
    for catalog in await listing.catalogs():
        if entries := [each for each in await listing.list(catalog.name) if each.model in models]:
            reads = [_described(each) for each in entries if each.kind == "read"]
            counts = {"reads": len(reads), "writes": len(entries) - len(reads)}
            listed.append({"name": catalog.name, **counts, "entries": reads})
    return uncached_json(encode_json(listed))


async def run(exchange: RouteRequest) -> Response:
    site, catalog, name = exchange.site, exchange.segments["catalog"], exchange.segments["entry"]
    admitted = {served.name: (served, access) for served, access in exchange.admit_to_all().items()}
    asked, entry = _asked(exchange.body), await CatalogListing(site.folder).get(catalog, name)
    if entry.model is None or entry.model not in admitted:
        raise entry_not_found(catalog, name)
    served, access = admitted[entry.model]
    _limit(
        len(asked.entities or ()), access.budget.max_filter_values, "entities", access, "max-filter-values"
    )
    task = await Catalog(site.folder, site.gateway, access).bind(
        catalog, entry.id, timeout=asked.timeout, on_error=asked.on_error
    )
    try:
        return await timed(served, access, lambda: _results(task, served.name, asked.entities, access))
    except RunFailed as failed:
        # What is not an entity's own fault keeps its status, and the server's own text stays withheld.
        raise next((it.error for it in failed.failures if it.error.status != 400), failed) from None


async def _results(
    task: CatalogTask, model: str, entities: Sequence[dict[str, Any]] | None, access: Access
) -> Response:
    action, records = task.reload(), 0
    if action.model != model:
        # The file changed under the request, and the caller was admitted to the other model.
        raise entry_not_found(task.entry.catalog, task.entry.id)
    items: list[Any] = []
    async with aclosing(task.executions(action, entities)) as executions:
        async for results in executions:
            items += results.items
            records += results.records
            _limit(records, access.budget.max_list_size, "records", access, "max-list-size")
    return uncached_json(encode_json(items))


def _limit(count: int, most: int, what: str, access: Access, key: str) -> None:
    if count > most > 0:
        raise InvalidQuery.at(
            "entities",
            "size-out-of-range",
            f"{count} {what} are above {most}: send fewer entities, or raise {access.setting(key)}",
        )


def _asked(body: bytes) -> _Run:
    try:
        return msgspec.convert(json_arguments(parse_json(body)), _Run) if body.strip() else _Run()
    except ParseFaults as faults:
        raise faults.error() from None
    except (msgspec.ValidationError, UnicodeError) as error:
        raise MalformedQuery.at("", "invalid-value", str(error)[:200]) from None


def _described(entry: CatalogEntry) -> dict[str, Any]:
    """Without its query, whose constants are not the caller's to see."""
    shown = "id", "label", "description", "model", "type", "placeholders"
    path = f"/wow/catalog/{quote(entry.catalog)}/{quote(entry.id)}"
    return {name: getattr(entry, name) for name in shown} | {"path": path}
