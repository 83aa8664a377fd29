"""The query routes: answers, streams of rows, watches, descriptors and the list of datasets."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec import json

from wowquery.errors import MalformedRequest
from wowquery.gateway.answers import Answer
from wowquery.gateway.streams import StreamChunk
from wowquery.http.event_streams import EventBatches, event
from wowquery.http.headers import preferences
from wowquery.http.responses import Response, json_with_etag, uncached_json
from wowquery.http.routing import RouteRequest
from wowquery.language.parsing import parse_query
from wowquery.model.codec.exact import encode_json


async def query(exchange: RouteRequest) -> Response | EventBatches:
    served, access = exchange.admit()
    gateway, parsed = exchange.site.gateway, parse_query(exchange.body)
    as_events, as_json = preferences(exchange.headers.get("Accept", ""))
    after = exchange.headers.get("Last-Event-ID") or None
    if as_events and (not as_json or (as_events >= as_json and parsed.kind == "list")):
        return _rows(gateway.stream(served, parsed, access, after, patient=False))
    if after is not None:
        raise MalformedRequest.at(
            "Last-Event-ID", "invalid-request", "resumes a stream: send Accept: text/event-stream with it"
        )
    answer = await gateway.answer(served, parsed, access)
    return uncached_json(answer.json(), answer.truncated)


async def watch(exchange: RouteRequest) -> EventBatches:
    served, access = exchange.admit()
    return _results(exchange.site.gateway.watch(served, exchange.body, access))


async def descriptor(exchange: RouteRequest) -> Response:
    described = exchange.site.gateway.describe(*exchange.admit())
    return json_with_etag(encode_json(described), exchange.headers.get("If-None-Match"), described["version"])


async def datasets(exchange: RouteRequest) -> Response:
    names = [each.name for each in exchange.admit_to_all() if each.declared_rules.schema.kind == "dataset"]
    listing = [{"name": name, "path": f"/wow/dataset/{name.replace('.', '/')}/query"} for name in names]
    return uncached_json(json.encode(listing))


async def _results(answers: AsyncGenerator[Answer, None]) -> EventBatches:
    async with aclosing(answers):
        async for answer in answers:
            yield event(b"result", answer.json())


async def _rows(chunks: AsyncGenerator[StreamChunk, None]) -> EventBatches:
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
