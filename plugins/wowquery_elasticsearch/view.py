"""One generation: one index, behind an alias."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import aclosing
from functools import partial

from msgspec.structs import replace

from wowquery.spi.store import AggregateKey, Changes, Checkpoint, Generation, View
from wowquery_elasticsearch import bookkeeping
from wowquery_elasticsearch.alias import Alias
from wowquery_elasticsearch.bookkeeping import LEASE, Found, Lease, Progress
from wowquery_elasticsearch.documents import Documents, aggregate_in, aggregate_of, snapshot_id, unpacker
from wowquery_elasticsearch.indexes import properties
from wowquery_elasticsearch.layout import AGGREGATE, KIND, POSITION, RECORD, SET_ASIDE, lay_out
from wowquery_elasticsearch.reading.candidates import Source
from wowquery_elasticsearch.reading.records import SearchRecords
from wowquery_elasticsearch.server import PAGE, bytes_in, hits_in, pages
from wowquery_elasticsearch.settings import SearchOptions
from wowquery_elasticsearch.writer import Rows


class SearchView(View):
    def __init__(self, fresh: Alias, queried: Alias, generation: Generation, options: SearchOptions) -> None:
        self.generation = generation
        self._server = fresh.server
        self._fresh = fresh
        self._queried = queried
        self._largest = options.max_document_size
        schema = generation.schema
        root = lay_out(schema)
        self.fields = properties(root)
        source = Source(fresh, queried, schema, root, unpacker(schema.root), options.max_scanned)
        self.records = SearchRecords(source)
        self._documents = Documents(schema, root, options.max_document_size)

    async def create_indexes(self) -> None:
        """Every field is indexed."""

    async def checkpoint(self, *, fresh: bool = True) -> Checkpoint:
        alias = self._fresh if fresh else self._queried
        async with self._server.deadline():
            return (await alias.reading(alias.progress)).value.checkpoint

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        """A record that was too large to copy is not there, so the follower folds its history again."""
        wanted = {aggregate_of(key): key for key in keys}
        ids, found = list(map(snapshot_id, wanted)), {}
        async with self._server.deadline():
            for start in range(0, len(ids), PAGE):
                some = ids[start : start + PAGE]
                body = {"query": {"ids": {"values": some}}, "size": len(some), "stored_fields": "_none_"}
                body["docvalue_fields"] = [AGGREGATE, RECORD]
                search = partial(self._server.search, self._fresh.name, body, self._server.timeout)
                for hit in hits_in(await self._fresh.reading(search)):
                    if RECORD in hit:
                        found[wanted[hit[AGGREGATE][0]]] = bytes_in(hit[RECORD])
        return found

    async def history_snapshot(self, key: AggregateKey, version: int) -> bytes | None:
        """A copy keeps none."""
        return None

    async def set_aside(self, after: int) -> Sequence[bytes]:
        later = [{"term": {KIND: SET_ASIDE}}, {"range": {POSITION: {"gt": after}}}]
        body = {"query": {"bool": {"filter": later}}, "docvalue_fields": [RECORD]}

        async def read() -> list[bytes]:
            async with aclosing(pages(self._server, self._fresh.name, body, self._server.timeout)) as found:
                return [bytes_in(hit[RECORD]) async for hits, _ in found for hit in hits]

        async with self._server.deadline():
            return await self._fresh.reading(read)

    async def advance(self, before: Checkpoint, after: Checkpoint, changes: Changes) -> bool:
        events = changes.rows if self._documents.are_events else ()
        pending = {row.position: aggregate_in(row) for row in events}

        def begun(found: Found[Progress]) -> Progress | None:
            progress = found.value
            return (
                replace(progress, pending={**progress.pending, **pending}) if progress.is_at(before) else None
            )

        def finished(found: Found[Progress]) -> Progress | None:
            return found.value.moved(after, pending) if found.value.is_at(before) else None

        async with self._server.deadline():
            if (found := await self._fresh.change(begun)) is None:
                return False
            rows = Rows(self._server, found.index, self._largest)
            if not await self._fresh.written(found.index, rows.write(changes, self._documents)):
                return False
            return await self._fresh.change(finished) is not None

    async def lease(self, holder: str, seconds: float) -> bool:
        server, alias = self._server, self._fresh.name
        async with server.deadline():
            while True:
                found = await LEASE.read(server, alias)
                if (now := await bookkeeping.now(server, [alias])) is None:
                    continue
                if found.value.holder != holder and found.value.until > now:
                    return False
                lease = Lease(holder, now + math.ceil(seconds * 1000)) if seconds else Lease()
                if await LEASE.swap(server, found, lease):
                    return True
