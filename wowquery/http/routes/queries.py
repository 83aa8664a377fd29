"""The routes that query a model's records, or list the datasets. Each handler is followed by its OpenAPI."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec import json

from wowquery.errors import MalformedRequest
from wowquery.gateway.answers import Answer
from wowquery.gateway.streams import StreamChunk
from wowquery.http.event_streams import EventBatches, event
from wowquery.http.headers import accept_weights
from wowquery.http.openapi.components import (
    BOOLEAN,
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
from wowquery.http.openapi.record_schemas import Json, object_of, reference
from wowquery.http.responses import Response, json_with_etag, uncached_json
from wowquery.http.routing import RouteRequest
from wowquery.language.parsing import parse_query
from wowquery.model.codec.exact import encode_json

_QUERY = {"schema": reference("Query"), "example": {"kind": "list", "limit": 10}}
_QUERY_BODY = {"required": True, "content": {"application/json": _QUERY}}


async def query(request: RouteRequest) -> Response | EventBatches:
    """Answer a query as JSON, or stream a `list` as server-sent events if the client prefers those."""
    target, access = request.authorize()
    gateway, parsed = request.app_state.gateway, parse_query(request.body)
    as_events, as_json = accept_weights(request.headers.get("Accept", ""))
    after = request.headers.get("Last-Event-ID") or None
    if as_events and (not as_json or (as_events >= as_json and parsed.kind == "list")):
        return _row_events(gateway.stream(target, parsed, access, after, always_wait=False))
    if after is not None:
        raise MalformedRequest.at(
            "Last-Event-ID", "invalid-request", "resumes a stream: send Accept: text/event-stream with it"
        )
    answer = await gateway.answer(target, parsed, access)
    return uncached_json(answer.json(), answer.truncated)


def describe_query(context: OperationContext) -> Json:
    """Describe `POST .../query`."""
    record = {"anyOf": [context.record(), context.record(projected=True)]}
    total = {"type": ["integer", "null"]}
    kinds = [
        array(record) | {"title": "list"},
        object_of(total=total, exact=BOOLEAN, list=array(record)) | {"title": "paged"},
        object_of(list=array(record), nextCursor={"type": ["string", "null"]}) | {"title": "cursor"},
        reference("Count"),
        reference("Groups"),
        *record["anyOf"],
    ]
    response = json_response(
        "The answer, in the form of the query's `kind`.", {"anyOf": kinds}, TRUNCATED_HEADER
    )
    events = "For a `list`: a `row` event for each record, then `end` (a StreamEnd) or `error` (a Problem)."
    response["content"]["text/event-stream"] = {"schema": {"description": events}}
    return {
        "summary": "Run a query",
        "parameters": [parameter("header", "Last-Event-ID", "Resumes a stream after this row.")],
        "requestBody": _QUERY_BODY,
        "responses": {"200": response, **problems(413, 415, *READ_PROBLEMS)},
    }


async def watch(request: RouteRequest) -> EventBatches:
    """Send a live query's answers as server-sent events."""
    target, access = request.authorize()
    return _result_events(request.app_state.gateway.watch(target, request.body, access))


def describe_watch(context: OperationContext) -> Json:
    """Describe `POST .../watch`."""
    operation = {"parameters": [], "requestBody": _QUERY_BODY}
    if context.kind == "dataset":
        return operation | {
            "summary": "Refused: a dataset has no log to watch",
            "responses": problems(413, 415),
        }
    events = "`result` events, each a whole answer, then `end` (a StreamEnd) or `error` (a Problem)."
    response = {
        "description": "The answer now, then whenever it changes. A `single` with no match is null.",
        "content": {"text/event-stream": {"schema": {"description": events}}},
    }
    responses = {"200": response, **problems(413, 415, *READ_PROBLEMS)}
    return operation | {"summary": "Watch a query", "responses": responses}


async def explain(request: RouteRequest) -> Response:
    """Say how a query would run. The store's own statement and plan, which name its tables, are left out."""
    target, access = request.authorize()
    it = await request.app_state.gateway.explain(target, request.body, access)
    shown = {"query": it.query, "scans": it.scans, "index": it.index, "store": it.store}
    return uncached_json(json.encode({**shown, "columnCopy": it.column_copy}))


def describe_explain(_: OperationContext) -> Json:
    """Describe `POST .../explain`."""
    text, paths = {"type": ["string", "null"]}, {"type": ["array", "null"], "items": TEXT}
    explanation = object_of(query=TEXT, scans=BOOLEAN, index=paths, store=text, columnCopy=text)
    response = json_response("Which store would answer, and what would make it faster.", explanation)
    responses = {"200": response, **problems(413, 415, *READ_PROBLEMS)}
    return {
        "summary": "Explain a query",
        "parameters": [],
        "requestBody": _QUERY_BODY,
        "responses": responses,
    }


async def descriptor(request: RouteRequest) -> Response:
    """Answer with the model's fields, and what this caller may do with each."""
    described = request.app_state.gateway.describe(*request.authorize())
    return json_with_etag(encode_json(described), request.headers.get("If-None-Match"), described["version"])


def describe_descriptor(_: OperationContext) -> Json:
    """Describe `GET .../query`."""
    return get_with_etag("Say what a query may ask", reference("Descriptor"))


async def datasets(request: RouteRequest) -> Response:
    """List the datasets that the caller may read."""
    names = [each.name for each in request.authorize_all() if each.declared_rules.schema.kind == "dataset"]
    listing = [{"name": name, "path": f"/wow/dataset/{name.replace('.', '/')}/query"} for name in names]
    return uncached_json(json.encode(listing))


def describe_datasets(_: OperationContext) -> Json:
    """Describe `GET /wow/dataset`."""
    listing = json_response("Each with the path of its query route.", array(object_of(name=TEXT, path=TEXT)))
    return {"summary": "List the datasets", "parameters": [], "responses": {"200": listing, **problems()}}


async def _row_events(chunks: AsyncGenerator[StreamChunk, None]) -> EventBatches:
    async with aclosing(chunks):
        async for chunk in chunks:
            events = [
                event(b"row", record, chunk.position(index) if chunk.resumable else None)
                for index, record in enumerate(chunk.records())
            ]
            yield b"".join(events)
            if not chunk.last:
                # A store in memory never waits, and nor does a fast reader.
                await asyncio.sleep(0)


async def _result_events(answers: AsyncGenerator[Answer, None]) -> EventBatches:
    async with aclosing(answers):
        async for answer in answers:
            yield event(b"result", answer.json())
