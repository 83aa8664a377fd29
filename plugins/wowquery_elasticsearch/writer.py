"""Writes and erases rows so that the order in which writers arrive does not matter.

A row's version is its position. An erased row becomes an empty document with its tombstone's position as its
version, because the server soon forgets the version of a deleted document.

Erases aggregates from a generation, whatever writers are still on their way to it.

An erasure leaves a document of a higher version under every id that such a writer can still send. A
snapshot's id follows from its aggregate. An event record's is found by a search, or in `Progress.pending`,
where a writer must note it first, which it can only do under the epoch that it read.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import aclosing
from functools import partial

from msgspec.structs import replace

from wowquery.spi.store import Changes, StoredCommit, StoredRow
from wowquery_elasticsearch.alias import Alias
from wowquery_elasticsearch.bookkeeping import Found, Progress
from wowquery_elasticsearch.documents import (
    Documents,
    aggregate_in,
    aggregate_of,
    event_id,
    set_aside_document,
    set_aside_id,
    snapshot_id,
)
from wowquery_elasticsearch.indexes import own_alias
from wowquery_elasticsearch.layout import AGGREGATE, KIND, POSITION
from wowquery_elasticsearch.server import PAGE, Server, bulk_line, pages

_REQUEST_BYTES = 4 * 1024 * 1024
_BETWEEN_YIELDS = 100


class Rows:
    """Those of one index."""

    def __init__(self, server: Server, index: str, largest: int) -> None:
        """No request is longer than the `largest` document with its header, so a server's limit is kept."""
        self._server = server
        self._request_bytes = min(largest, _REQUEST_BYTES)
        self._alias = own_alias(index)

    async def write(self, changes: Changes, documents: Documents) -> None:
        """It refreshes even with none: a batch leaves out the snapshots that a rival has written already."""
        await self._write(_line(row, documents) for row in changes.rows)
        await self._write(
            bulk_line(set_aside_id(aggregate_of(it.key)), it.position, set_aside_document(it))
            for it in changes.set_aside
        )
        await self._refresh()

    async def erase(self, tombstones: Mapping[str, int], pending: Mapping[int, str]) -> None:
        """`tombstones` gives each aggregate's, and `pending` the event records that no search finds yet.

        It looks for both kinds of record, since an erasure is not told which one a generation holds.
        """
        # So that a call that ran out of time leaves less for the next.
        await self._refresh()
        await self._write(
            bulk_line(id_of(aggregate), at)
            for aggregate, at in tombstones.items()
            for id_of in (snapshot_id, set_aside_id)
        )
        await self._erase_events(pending.items(), tombstones)
        aggregates = list(tombstones)
        for start in range(0, len(aggregates), PAGE):
            await self._erase_visible_events(aggregates[start : start + PAGE], tombstones)
        await self._refresh()

    async def _erase_visible_events(self, aggregates: list[str], tombstones: Mapping[str, int]) -> None:
        query = {"bool": {"filter": [{"terms": {AGGREGATE: aggregates}}, {"term": {KIND: "events"}}]}}
        body = {"query": query, "docvalue_fields": [POSITION, AGGREGATE]}
        async with aclosing(pages(self._server, self._alias, body, self._server.timeout)) as found:
            async for hits, _ in found:
                await self._erase_events(((hit[POSITION][0], hit[AGGREGATE][0]) for hit in hits), tombstones)

    async def _erase_events(self, events: Iterable[tuple[int, str]], tombstones: Mapping[str, int]) -> None:
        await self._write(
            bulk_line(event_id(position), tombstones[aggregate])
            for position, aggregate in events
            if position < tombstones.get(aggregate, 0)
        )

    async def _refresh(self) -> None:
        self._server.require_all_shards(await self._server.call("POST", f"/{self._alias}/_refresh"))

    async def _write(self, lines: Iterable[bytes]) -> None:
        request: list[bytes] = []
        size = 0
        for count, line in enumerate(lines, 1):
            if request and size + len(line) > self._request_bytes:
                await self._server.bulk(f"/{self._alias}", request)
                request, size = [], 0
            elif count % _BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
            request.append(line)
            size += len(line)
        if request:
            await self._server.bulk(f"/{self._alias}", request)


def _line(row: StoredRow, documents: Documents) -> bytes:
    aggregate = aggregate_in(row)
    id = event_id(row.position) if documents.are_events else snapshot_id(aggregate)
    return bulk_line(id, row.position, documents.of(row, aggregate))


async def erase(alias: Alias, tombstones: Sequence[StoredCommit], largest: int) -> None:
    """`erased` moves last, so the next call finishes one that was cut short."""
    last = tombstones[-1].position
    while begun := await alias.change(lambda it: _begun(it.value, last)):
        applied = begun.value.checkpoint.erased_up_to
        due = {aggregate_of(it.key): it.position for it in tombstones if it.position > applied}
        rows = Rows(alias.server, begun.index, largest)
        if await alias.written(begun.index, rows.erase(due, begun.value.pending)) and await alias.change(
            partial(_finished, begun, due, last)
        ):
            return


def _begun(progress: Progress, last: int) -> Progress | None:
    return progress.with_epoch_raised() if progress.checkpoint.erased_up_to < last else None


def _finished(
    begun: Found[Progress], due: Mapping[str, int], last: int, now: Found[Progress]
) -> Progress | None:
    """The epoch is raised again, since the rows have changed, and a writer must not put `erased` back."""
    if now.index != begun.index or now.value.checkpoint.erased_up_to >= last:
        return None
    emptied = {at: aggregate for at, aggregate in begun.value.pending.items() if at < due.get(aggregate, 0)}
    return now.value.moved(replace(now.value.checkpoint, erased=last), emptied).with_epoch_raised()
