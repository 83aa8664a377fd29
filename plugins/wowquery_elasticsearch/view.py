"""One generation: one index, behind an alias."""

import time
from collections.abc import Collection, Mapping
from functools import partial

from msgspec.structs import replace

from wowquery.spi import AggregateKey, Changes, Checkpoint, Generation, WowError
from wowquery_elasticsearch.alias import Alias
from wowquery_elasticsearch.keys import unpacker
from wowquery_elasticsearch.layout import AGGREGATE, RECORD, lay_out
from wowquery_elasticsearch.mapping import properties
from wowquery_elasticsearch.options import SearchOptions
from wowquery_elasticsearch.reading.records import SearchRecords
from wowquery_elasticsearch.reading.scrolling import PAGE, bytes_in, hits_in
from wowquery_elasticsearch.reading.source import Source
from wowquery_elasticsearch.server import Server
from wowquery_elasticsearch.writing.documents import Documents, aggregate_of
from wowquery_elasticsearch.writing.ledger import LEASE, PROGRESS, Lease
from wowquery_elasticsearch.writing.rows import Rows, snapshot_id


class SearchView:
    def __init__(
        self, primary: Server, queries: Server, alias: str, generation: Generation, options: SearchOptions
    ) -> None:
        self.generation = generation
        self._primary = primary
        self._alias = alias
        self._fresh = Alias(primary, alias)
        self._queried = self._fresh if queries is primary else Alias(queries, alias)
        self._largest = options.max_document_size
        roots = {schema: lay_out(schema) for schema in (generation.snapshots, generation.events)}
        self.fields = properties(*roots.values())
        self.snapshots, self.events = (
            SearchRecords(
                Source(self._fresh, self._queried, it, root, unpacker(it.root), options.max_scanned)
            )
            for it, root in roots.items()
        )
        self._documents = [Documents(it, root, options.max_document_size) for it, root in roots.items()]

    async def checkpoint(self, *, fresh: bool = True) -> Checkpoint:
        alias = self._fresh if fresh else self._queried
        return (await alias.reading(alias.progress)).value.checkpoint

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        """A record that was too large to copy is not there, so the follower folds its history again."""
        wanted = {aggregate_of(key): key for key in keys}
        ids, found = list(map(snapshot_id, wanted)), {}
        for start in range(0, len(ids), PAGE):
            some = ids[start : start + PAGE]
            body = {"query": {"ids": {"values": some}}, "size": len(some), "stored_fields": "_none_"}
            body["docvalue_fields"] = [AGGREGATE, RECORD]
            search = partial(self._primary.search, self._alias, body, self._primary.timeout)
            for hit in hits_in(await self._fresh.reading(search)):
                if RECORD in hit:
                    found[wanted[hit[AGGREGATE][0]]] = bytes_in(hit[RECORD])
        return found

    async def advance(self, since: int, changes: Changes) -> bool:
        written = None
        while True:
            found = await PROGRESS.read(self._primary, self._alias)
            before = found.value.checkpoint
            if before.position != since or written not in (None, found.index):
                return False
            if written is None:
                written = found.index
                if not await self._write(written, since, changes):
                    return False
            unkeyed = before.unkeyed + changes.unkeyed
            after = found.value.with_checkpoint(position=changes.position, mark=changes.mark, unkeyed=unkeyed)
            if await PROGRESS.swap(self._primary, found, after):
                return True

    async def lease(self, holder: str, seconds: float) -> bool:
        def taken(lease: Lease) -> Lease | None:
            now = time.time()
            return Lease(holder, now + seconds) if lease.holder == holder or lease.until <= now else None

        return await LEASE.change(self._primary, self._alias, taken)

    async def report(self, error: str | None) -> None:
        await PROGRESS.change(
            self._primary, self._alias, lambda it: replace(it.with_checkpoint(error=error), used=time.time())
        )

    async def _write(self, index: str, since: int, changes: Changes) -> bool:
        """False if a rebuild has put another index in its place meanwhile."""
        try:
            await Rows(self._primary, index, self._largest).apply(since, changes, *self._documents)
        except WowError:
            if (await PROGRESS.read(self._primary, self._alias)).index == index:
                raise
            return False
        return True
