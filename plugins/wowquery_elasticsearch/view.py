"""The store's `View` role: writes and loads the rows of one generation, and moves its checkpoint."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from wowquery.spi.store import AggregateKey, Changes, Checkpoint, Generation, KeyCodec, StoredRow, View
from wowquery_elasticsearch import bookkeeping
from wowquery_elasticsearch.alias import GenerationAlias
from wowquery_elasticsearch.bookkeeping import LEASE, IndexLease, IndexProgress, Versioned
from wowquery_elasticsearch.documents import (
    DocumentEncoder,
    aggregate_digest,
    commit_position,
    row_aggregate_digest,
    snapshot_id,
)
from wowquery_elasticsearch.indexes import mapped_fields
from wowquery_elasticsearch.layout import AGGREGATE, KIND, POSITION, RECORD, SET_ASIDE, lay_out
from wowquery_elasticsearch.reading.candidates import SearchTarget
from wowquery_elasticsearch.reading.records import SearchRecords
from wowquery_elasticsearch.server import PAGE_SIZE, binary_value, hit_fields, scroll_pages
from wowquery_elasticsearch.settings import SearchOptions
from wowquery_elasticsearch.writer import IndexWriter

_BUILD_REFRESH_ROWS = 20_000
"""A build refreshes after this many rows. Doing so for each batch would take a third of its time."""


class _Unrefreshed(NamedTuple):
    """The batches of a build that this process has stored, and that no search finds yet."""

    rows: int
    checkpoint: Checkpoint
    last_row: StoredRow
    """A build goes aggregate by aggregate, so the next batch may need this snapshot and no other."""


class SearchView(View):
    """One generation: one index, behind an alias.

    `fresh` is that alias through the store's `url`, and `queried` is the same through its `query-url`.
    """

    def __init__(
        self, fresh: GenerationAlias, queried: GenerationAlias, generation: Generation, options: SearchOptions
    ) -> None:
        self.generation = generation
        self._server = fresh.server
        self._fresh = fresh
        self._queried = queried
        self._max_document_size = options.max_document_size
        schema = generation.schema
        root = lay_out(schema)
        self.fields = mapped_fields(root)
        target = SearchTarget(fresh, queried, schema, root, KeyCodec(schema), options.max_scanned)
        self.records = SearchRecords(target)
        self._encoder = DocumentEncoder(schema, root, options.max_document_size)
        self._unrefreshed: _Unrefreshed | None = None

    async def create_indexes(self) -> None:
        """Do nothing, since every field is indexed."""

    async def checkpoint(self, *, fresh: bool = True) -> Checkpoint:
        alias = self._fresh if fresh else self._queried
        async with self._server.deadline():
            return (await alias.retry_if_replaced(alias.progress)).value.checkpoint

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        """Leaves out a record that was too large to copy, so the follower folds its history again."""
        wanted = {aggregate_digest(key): key for key in keys}
        ids, found = list(map(snapshot_id, wanted)), {}
        async with self._server.deadline():
            # A build's latest batches, which may be another process's, are not refreshed yet.
            if (checkpoint := await self.checkpoint()).cursor is not None:
                if (own := self._unrefreshed) and own.checkpoint == checkpoint:
                    last = row_aggregate_digest(own.last_row)
                    if wanted.keys() == {last}:
                        return {wanted[last]: own.last_row.record}
                await self._fresh.retry_if_replaced(partial(self._server.refresh, self._fresh.name))
            for start in range(0, len(ids), PAGE_SIZE):
                some = ids[start : start + PAGE_SIZE]
                body = {"query": {"ids": {"values": some}}, "size": len(some), "stored_fields": "_none_"}
                body["docvalue_fields"] = [AGGREGATE, RECORD]
                search = partial(self._server.search, self._fresh.name, body, self._server.timeout)
                for hit in hit_fields(await self._fresh.retry_if_replaced(search)):
                    if RECORD in hit:
                        found[wanted[hit[AGGREGATE][0]]] = binary_value(hit[RECORD])
        return found

    async def history_snapshot(self, key: AggregateKey, version: int) -> bytes | None:
        """Always `None`, since a copy keeps no history snapshots."""
        return None

    async def set_aside(self, after: int) -> Sequence[bytes]:
        later = [{"term": {KIND: SET_ASIDE}}, {"range": {POSITION: {"gt": after}}}]
        body = {"query": {"bool": {"filter": later}}, "docvalue_fields": [RECORD]}

        async def read() -> list[bytes]:
            async with aclosing(
                scroll_pages(self._server, self._fresh.name, body, self._server.timeout)
            ) as found:
                return [binary_value(hit[RECORD]) async for hits, _ in found for hit in hits]

        async with self._server.deadline():
            return await self._fresh.retry_if_replaced(read)

    async def advance(self, before: Checkpoint, after: Checkpoint, changes: Changes) -> bool:
        """Note the event records as pending, write and refresh the rows, and then move the checkpoint.

        Only a build's batches may go without a refresh. An empty one does not: it may end a build, or leave
        out the snapshots that another process has written already.
        """
        unrefreshed = len(changes.rows) + (self._unrefreshed.rows if self._unrefreshed else 0)
        builds = after.cursor is not None and bool(changes.rows) and not changes.set_aside
        refresh = not builds or unrefreshed >= _BUILD_REFRESH_ROWS
        events = changes.rows if self._encoder.are_events else ()
        pending = {commit_position(row): row_aggregate_digest(row) for row in events}

        def note_pending(found: Versioned[IndexProgress]) -> IndexProgress | None:
            progress = found.value
            return (
                replace(progress, pending={**progress.pending, **pending}) if progress.is_at(before) else None
            )

        def move_checkpoint(found: Versioned[IndexProgress]) -> IndexProgress | None:
            return found.value.with_checkpoint(after, pending) if found.value.is_at(before) else None

        async with self._server.deadline():
            if (found := await self._fresh.update_progress(note_pending)) is None:
                return False
            writer = IndexWriter(self._server, found.index, self._max_document_size)
            writing = writer.write(changes, self._encoder, refresh=refresh)
            if not await self._fresh.write_unless_replaced(found.index, writing):
                return False
            self._unrefreshed = None if refresh else _Unrefreshed(unrefreshed, after, changes.rows[-1])
            return await self._fresh.update_progress(move_checkpoint) is not None

    async def lease(self, holder: str, seconds: float) -> bool:
        server, alias = self._server, self._fresh.name
        async with server.deadline():
            while True:
                found = await LEASE.read(server, alias)
                if (now := await bookkeeping.server_time(server, [alias])) is None:
                    continue
                if found.value.holder != holder and found.value.until > now:
                    return False
                lease = IndexLease(holder, now + math.ceil(seconds * 1000)) if seconds else IndexLease()
                if await LEASE.compare_and_set(server, found, lease):
                    return True
