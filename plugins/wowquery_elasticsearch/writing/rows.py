"""Writes and erases rows so that the order in which writers arrive does not matter.

A row's version is twice the position up to which its writer had read the log. An erased row becomes a
blank with a higher version, because the server soon forgets the version of a deleted document.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from contextlib import aclosing
from typing import NamedTuple

import msgspec

from wowquery.spi import AggregateKey, Changes
from wowquery_elasticsearch.layout import AGGREGATE, KIND, POSITION
from wowquery_elasticsearch.names import own_alias
from wowquery_elasticsearch.reading.scrolling import PAGE, pages
from wowquery_elasticsearch.server import CONFLICT, Json, Server
from wowquery_elasticsearch.writing.documents import Documents, aggregate_in, aggregate_of

_FOR_GOOD = 2**62
"""The version of a blank at a position of the log, which is never used again."""
_REQUEST_BYTES = 4 * 1024 * 1024
_BETWEEN_YIELDS = 100
_BULK_REPLY = "filter_path=error,errors,items.*.error,items.*.status"


class _Write(NamedTuple):
    id: str
    version: int
    document: bytes


class Rows:
    """Those of one index."""

    def __init__(self, server: Server, index: str, largest: int) -> None:
        """No request is longer than the `largest` document with its header, so a server's limit is kept."""
        self._server = server
        self._request_bytes = min(largest, _REQUEST_BYTES)
        self._alias = own_alias(index)

    async def apply(self, since: int, changes: Changes, snapshots: Documents, events: Documents) -> None:
        erased = {aggregate_of(key) for key in changes.erased}
        written = {row.position for row in changes.events}
        # A writer who read the log before an erasure may yet come with a commit that is now a gap.
        void = set(range(since + 1, changes.position + 1))
        if erased:
            void |= {at async for at in self._positions(erased, changes.position)}
        await self._write(_writes(changes, erased, void - written, snapshots, events))
        await self.refresh()

    async def erase(self, key: AggregateKey) -> None:
        """Only a later batch can write these rows again, as it must if the log's own erasure then fails."""
        aggregate = aggregate_of(key)
        query = {"bool": {"filter": [{"term": {AGGREGATE: aggregate}}, {"exists": {"field": KIND}}]}}
        body = {"query": query, "size": PAGE, "version": True, "docvalue_fields": [POSITION]}
        while True:
            await self.refresh()
            reply = await self._server.search(self._alias, body, self._server.timeout)
            if not (hits := reply["hits"].get("hits")):
                return
            await self._write(_blank(aggregate, hit) for hit in hits)

    async def refresh(self) -> None:
        self._server.require_all_shards(await self._server.call("POST", f"/{self._alias}/_refresh"))

    async def _positions(self, aggregates: Collection[str], up_to: int) -> AsyncIterator[int]:
        """Of their event records, and of the blanks that `erase` has made of them."""
        query = {"bool": {"filter": [{"terms": {AGGREGATE: list(aggregates)}}]}}
        body = {"query": query, "docvalue_fields": [POSITION]}
        async with aclosing(pages(self._server, self._alias, body, self._server.timeout)) as found:
            async for page in found:
                for hit in page.hits:
                    if (position := hit[POSITION][0]) <= up_to:
                        yield position

    async def _write(self, writes: Iterable[_Write]) -> None:
        lines: list[bytes] = []
        size = 0
        for count, write in enumerate(writes, 1):
            action = {"_id": write.id, "version": write.version, "version_type": "external_gte"}
            line = b"%b\n%b\n" % (msgspec.json.encode({"index": action}), write.document)
            if lines and size + len(line) > self._request_bytes:
                await self._send(lines)
                lines, size = [], 0
            elif count % _BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
            lines.append(line)
            size += len(line)
        if lines:
            await self._send(lines)

    async def _send(self, lines: list[bytes]) -> None:
        target = f"/{self._alias}/_bulk?require_alias=true&{_BULK_REPLY}"
        reply = await self._server.call("POST", target, b"".join(lines))
        for item in reply["items"]:
            outcome: Json = item["index"]
            # A conflict is a row that another writer has taken further.
            if "error" in outcome and outcome["error"]["type"] != CONFLICT:
                raise self._server.refusal(outcome["status"], outcome["error"])


def snapshot_id(aggregate: str) -> str:
    return f"s{aggregate}"


def _blank(aggregate: str, hit: Json) -> _Write:
    """The tombstone can still find it."""
    document = {AGGREGATE: aggregate, POSITION: hit["fields"][POSITION][0]}
    return _Write(hit["_id"], hit["_version"] + 1, msgspec.json.encode(document))


def _writes(
    changes: Changes, erased: set[str], void: set[int], snapshots: Documents, events: Documents
) -> Iterator[_Write]:
    version = 2 * changes.position
    current = {aggregate_in(row): row for row in changes.snapshots}
    for aggregate in erased - current.keys():
        yield _Write(snapshot_id(aggregate), version, b"{}")
    for position in void:
        yield _Write(f"e{position}", _FOR_GOOD, b"{}")
    for aggregate, row in current.items():
        yield _Write(snapshot_id(aggregate), version, snapshots.of(row, aggregate))
    for row in changes.events:
        yield _Write(f"e{row.position}", version, events.of(row, aggregate_in(row)))
