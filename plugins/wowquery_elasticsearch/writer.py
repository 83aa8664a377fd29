"""Writes and erases rows, so that the order in which writers reach the server does not matter.

A document's version is its row's position. An erased row becomes an empty document with its tombstone's
position as its version, because the server soon forgets the version of a deleted one. A redacted row has
that position too, and replaces the empty document, but is never replaced by it.

An erasure leaves such a document under every id that a late writer can still send. A snapshot's id follows
from its aggregate. An event record's is found by a search, or in `IndexProgress.pending`: a writer must note
it there first, which it can do only while the epoch is the one that it read.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import aclosing
from functools import partial

from msgspec.structs import replace

from wowquery.spi.store import Changes, StoredCommit, StoredRow
from wowquery_elasticsearch.alias import GenerationAlias
from wowquery_elasticsearch.bookkeeping import IndexProgress, Versioned
from wowquery_elasticsearch.documents import (
    DocumentEncoder,
    aggregate_digest,
    commit_position,
    event_id,
    row_aggregate_digest,
    set_aside_document,
    set_aside_id,
    snapshot_id,
)
from wowquery_elasticsearch.indexes import write_alias
from wowquery_elasticsearch.layout import AGGREGATE, KIND, POSITION
from wowquery_elasticsearch.server import PAGE_SIZE, ServerApi, bulk_line, scroll_pages

_REQUEST_BYTES = 4 * 1024 * 1024
_ROWS_BETWEEN_YIELDS = 100


class IndexWriter:
    """Writes documents to one index, in bulk.

    No request is longer than `max_document_size` and one header, so that a server's limit on requests is
    kept.
    """

    def __init__(self, server: ServerApi, index: str, max_document_size: int) -> None:
        self._server = server
        self._request_bytes = min(max_document_size, _REQUEST_BYTES)
        self._alias = write_alias(index)

    async def write(self, changes: Changes, encoder: DocumentEncoder, *, refresh: bool) -> None:
        """Write a batch durably. With `refresh`, also make it and all before it visible."""
        await self._send_in_batches(_row_line(row, encoder) for row in changes.rows)
        await self._send_in_batches(
            bulk_line(set_aside_id(aggregate_digest(it.key)), it.position, set_aside_document(it))
            for it in changes.set_aside
        )
        if refresh:
            await self._server.refresh(self._alias)

    async def erase(self, tombstones: Mapping[str, int], pending: Mapping[int, str]) -> None:
        """Replace the aggregates' documents with empty ones.

        `tombstones` has each tombstone's position by its aggregate's digest, and `pending` the event records
        that no search finds yet. It looks for both kinds of record, since an erasure is not told which one a
        generation holds.
        """
        # Refresh first, to find a build's rows, and not what an earlier call emptied before its timeout.
        await self._server.refresh(self._alias)
        await self._send_in_batches(
            bulk_line(id_of(aggregate), position)
            for aggregate, position in tombstones.items()
            for id_of in (snapshot_id, set_aside_id)
        )
        await self._erase_events(pending.items(), tombstones)
        aggregates = list(tombstones)
        for start in range(0, len(aggregates), PAGE_SIZE):
            await self._erase_visible_events(aggregates[start : start + PAGE_SIZE], tombstones)
        await self._server.refresh(self._alias)

    async def _erase_visible_events(self, aggregates: list[str], tombstones: Mapping[str, int]) -> None:
        query = {"bool": {"filter": [{"terms": {AGGREGATE: aggregates}}, {"term": {KIND: "events"}}]}}
        body = {"query": query, "docvalue_fields": [POSITION, AGGREGATE]}
        async with aclosing(scroll_pages(self._server, self._alias, body, self._server.timeout)) as found:
            async for hits, _ in found:
                await self._erase_events(((hit[POSITION][0], hit[AGGREGATE][0]) for hit in hits), tombstones)

    async def _erase_events(self, events: Iterable[tuple[int, str]], tombstones: Mapping[str, int]) -> None:
        await self._send_in_batches(
            bulk_line(event_id(position), tombstones[aggregate])
            for position, aggregate in events
            if position < tombstones.get(aggregate, 0)
        )

    async def _send_in_batches(self, lines: Iterable[bytes]) -> None:
        request: list[bytes] = []
        size = 0
        for count, line in enumerate(lines, 1):
            if request and size + len(line) > self._request_bytes:
                await self._server.bulk(f"/{self._alias}", request)
                request, size = [], 0
            elif count % _ROWS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
            request.append(line)
            size += len(line)
        if request:
            await self._server.bulk(f"/{self._alias}", request)


def _row_line(row: StoredRow, encoder: DocumentEncoder) -> bytes:
    aggregate = row_aggregate_digest(row)
    id = event_id(commit_position(row)) if encoder.are_events else snapshot_id(aggregate)
    return bulk_line(id, row.position, encoder.encode(row, aggregate))


async def erase(alias: GenerationAlias, tombstones: Sequence[StoredCommit], max_document_size: int) -> None:
    """Erase aggregates from a generation: raise its epoch, empty their documents, and then move `erased`.

    `erased` moves last, so the next call finishes one that was cut short.
    """
    last = tombstones[-1].position
    while begun := await alias.update_progress(lambda it: _begin_erasure(it.value, last)):
        applied = begun.value.checkpoint.erased_up_to
        due = {aggregate_digest(it.key): it.position for it in tombstones if it.position > applied}
        writer = IndexWriter(alias.server, begun.index, max_document_size)
        written = await alias.write_unless_replaced(begun.index, writer.erase(due, begun.value.pending))
        if written and await alias.update_progress(partial(_finish_erasure, begun, due, last)):
            return


def _begin_erasure(progress: IndexProgress, last: int) -> IndexProgress | None:
    """The progress with its epoch raised, which stops earlier batches. `None` if the erasure is done."""
    return progress.with_epoch_raised() if progress.checkpoint.erased_up_to < last else None


def _finish_erasure(
    begun: Versioned[IndexProgress], due: Mapping[str, int], last: int, now: Versioned[IndexProgress]
) -> IndexProgress | None:
    """The progress with `erased` moved, or `None` if the index was replaced or another process has done so.

    The epoch is raised again, since the rows have changed, and a writer must not put `erased` back.
    """
    if now.index != begun.index or now.value.checkpoint.erased_up_to >= last:
        return None
    emptied = {
        position: aggregate
        for position, aggregate in begun.value.pending.items()
        if position < due.get(aggregate, 0)
    }
    return now.value.with_checkpoint(replace(now.value.checkpoint, erased=last), emptied).with_epoch_raised()
