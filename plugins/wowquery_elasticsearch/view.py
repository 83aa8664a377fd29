"""One generation: one index, behind an alias."""

import time
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from wowquery.spi import AggregateKey, Changes, Checkpoint, Generation, StorageFailed
from wowquery_elasticsearch.keys import unpacker
from wowquery_elasticsearch.layout import AGGREGATE, RECORD, lay_out
from wowquery_elasticsearch.mapping import properties
from wowquery_elasticsearch.options import SearchOptions
from wowquery_elasticsearch.reading.records import SearchRecords
from wowquery_elasticsearch.reading.scrolling import PAGE, bytes_in, hits_in
from wowquery_elasticsearch.reading.source import Source
from wowquery_elasticsearch.server import Server
from wowquery_elasticsearch.writing.documents import Documents, aggregate_of
from wowquery_elasticsearch.writing.ledger import LEASE, PROGRESS, Found, Lease, Progress
from wowquery_elasticsearch.writing.rows import Rows, snapshot_id


class SearchView:
    def __init__(
        self, primary: Server, queries: Server, alias: str, generation: Generation, options: SearchOptions
    ) -> None:
        self.generation = generation
        self._primary = primary
        self._queries = queries
        self._alias = alias
        self._latest: dict[Server, tuple[Found[Progress], float]] = {}
        """With when to forget it, so that an index restored from a backup is noticed."""
        roots = {schema: lay_out(schema) for schema in (generation.snapshots, generation.events)}
        self.fields = properties(*roots.values())
        self.snapshots, self.events = (
            SearchRecords(Source(primary, queries, alias, it, root, unpacker(it.root), options.max_scanned))
            for it, root in roots.items()
        )
        self._documents = [Documents(it, root, options.max_document_size) for it, root in roots.items()]

    async def checkpoint(self, *, fresh: bool = True) -> Checkpoint:
        server = self._primary if fresh else self._queries
        found = await PROGRESS.read(server, self._alias)
        # While a write is on its way, one copy of the shard may answer with less than another just did.
        seen, now = self._latest.get(server), time.monotonic()
        if seen and now < seen[1] and seen[0].index == found.index and seen[0].revision > found.revision:
            return seen[0].value.checkpoint
        self._latest[server] = found, now + self._primary.timeout
        return found.value.checkpoint

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        """A record that was too large to copy is not there, so the follower folds its history again."""
        wanted = {aggregate_of(key): key for key in keys}
        ids, found = list(map(snapshot_id, wanted)), {}
        for start in range(0, len(ids), PAGE):
            some = ids[start : start + PAGE]
            body = {"query": {"ids": {"values": some}}, "size": len(some), "stored_fields": "_none_"}
            body["docvalue_fields"] = [AGGREGATE, RECORD]
            for hit in hits_in(await self._primary.search(self._alias, body, self._primary.timeout)):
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
            await Rows(self._primary, index).apply(since, changes, *self._documents)
        except StorageFailed:
            if (await PROGRESS.read(self._primary, self._alias)).index == index:
                raise
            return False
        return True
