"""Streams: lists of any length, read in chunks by following a cursor.

Between two chunks a stream holds no permit and no connection.
"""

from collections.abc import AsyncGenerator, Sequence
from time import monotonic

from msgspec import Struct, json

from wowquery.gateway.answers import Answer, RecordMasker
from wowquery.gateway.includes import records_within_budget
from wowquery.gateway.read_path import ReadPath, require_none_set_aside
from wowquery.gateway.store_calls import timeout_seconds
from wowquery.gateway.targets import QueryTarget
from wowquery.planning.access import Access
from wowquery.planning.context import PlanContext
from wowquery.planning.cursors import encode_cursor
from wowquery.planning.planner import ChunkQuery, RowsPlan

_TENANTS_PER_CHUNK = 8
_MAX_CHUNKS = 64
_MAX_BYTES = 8_000_000
_SHARE_OF_TIMEOUT = 0.25
_UNINDEXED_GROWTH = 4
"""These five bound how far a stream reads ahead: see `_ReadAhead`."""


class _RecordTenant(Struct, rename="camel"):
    tenant_id: str


_RECORD_TENANT = json.Decoder(_RecordTenant)


class StreamChunk(Answer):
    """The next rows of a stream. There may be none."""

    def __init__(
        self, masker: RecordMasker, records: Sequence[bytes], planned: RowsPlan, skipped: int, more: bool
    ) -> None:
        super().__init__("list", masker, records, planned.field_selector)
        self._planned = planned
        self._sent = (planned.sent or 0) + skipped
        self.resumable = planned.sent is not None
        """False if the sort cannot order a cursor. The stream is then one chunk, within the list limits."""
        self.last = not more

    def position(self, index: int) -> str:
        """Return the position from which a stream resumes after the row at this index."""
        return encode_cursor(self._planned.ordering, self._records[index], self._sent + index + 1)


async def stream(
    path: ReadPath, target: QueryTarget, first: ChunkQuery, access: Access, always_wait: bool
) -> AsyncGenerator[StreamChunk, None]:
    """Yield a list's chunks, starting with `first`.

    Each chunk is planned anew, so the scope holds all along. Relative times stay as they were at the start.
    A chunk is made shorter if its rows would include more targets than the budget allows.
    """
    next_chunk, now, continuing = first, path.clock(), False
    read_ahead = _ReadAhead(first.size, timeout_seconds(access), enabled=target.backing is not None)

    async def fetch() -> tuple[_Fetched, StreamChunk]:
        planned, context = await path.prepare(target, next_chunk, access, now, continuing)
        assert isinstance(planned, RowsPlan)
        await require_none_set_aside(target.touched(context), access)
        start = monotonic()
        records, more = await path.select(target, planned, context, always_wait and continuing)
        fetched = _Fetched(planned, context, records, more, monotonic() - start)
        chunk = await chunk_from(fetched, 0)
        await require_none_set_aside(target.touched(context), access)
        return fetched, chunk

    async def chunk_read_ahead(fetched: _Fetched, start: int) -> StreamChunk | None:
        """`None` if the scope or the policy has changed since the records were read."""
        planned, context = await path.prepare(target, next_chunk, access, now, continuing)
        assert isinstance(planned, RowsPlan)
        if (planned.select, context.values) != (fetched.planned.select, fetched.context.values):
            return None
        chunk = await chunk_from(fetched, start)
        if planned.includes:
            await require_none_set_aside(target.touched(context), access)
        return chunk

    async def chunk_from(fetched: _Fetched, start: int) -> StreamChunk:
        planned, records = fetched.planned, fetched.records
        if planned.sent is not None:
            records = records[start : start + first.size]
            records = records[: records_within_budget(planned.includes, records, access)]
        more = fetched.more or start + len(records) < len(fetched.records)
        chunk = StreamChunk(target.masker(access), records, planned, start, more)
        if planned.includes:
            spent = 0.0 if start else fetched.seconds
            chunk.included = await path.include(
                target, planned.includes, records, fetched.context, spent, always_wait and continuing
            )
        return chunk

    while True:
        fetched, chunk = await path.observed("stream", target, access, fetch(), first.query)
        yield chunk
        start, continuing = chunk.size, True
        while start < len(fetched.records):
            ahead = await path.observed(
                "stream", target, access, chunk_read_ahead(fetched, start), first.query
            )
            if ahead is None:
                read_ahead.enabled = False
                break
            yield (chunk := ahead)
            start += chunk.size
        if chunk.last:
            return
        size = first.size * read_ahead.chunks_after(fetched)
        next_chunk = ChunkQuery(first.query, size, chunk.position(chunk.size - 1))


class _Fetched(Struct):
    """What one statement gave: the records of one chunk or more."""

    planned: RowsPlan
    context: PlanContext
    records: Sequence[bytes]
    more: bool
    seconds: float


class _ReadAhead:
    """Chooses how many chunks the next statement reads.

    Every index begins with the tenant, so a statement that sorts across tenants visits each of them, however
    few rows it gives. The more tenants a stream has met, the more chunks share that cost. A statement whose
    sort has no index reads every match, so each fetches several times as many chunks as the last.
    """

    def __init__(self, size: int, timeout: float | None, enabled: bool) -> None:
        self.enabled = enabled
        self._size = size
        self._timeout = timeout
        self._tenants: set[str] = set()

    def chunks_after(self, fetched: _Fetched) -> int:
        """Return how many chunks to fetch next, judging by the last fetch."""
        chunks = len(fetched.records) / self._size
        if not self.enabled or (wanted := self._wanted(fetched, chunks)) <= 1:
            return 1
        limits = [wanted, _MAX_CHUNKS, chunks * _MAX_BYTES / sum(map(len, fetched.records))]
        if self._timeout and fetched.seconds:
            # At worst, a statement's time grows as its rows do.
            limits.append(chunks * self._timeout * _SHARE_OF_TIMEOUT / fetched.seconds)
        return max(1, int(min(limits)))

    def _wanted(self, fetched: _Fetched, chunks: float) -> float:
        """Return how many chunks would be worth a statement, after one that gave `chunks`."""
        select, wanted = fetched.planned.select, 1.0
        # A query of one tenant has no tenant in its order.
        if any(term.field.steps == ("tenantId",) for term in select.order[1:]):
            if len(self._tenants) < _TENANTS_PER_CHUNK * _MAX_CHUNKS:
                self._tenants.update(_RECORD_TENANT.decode(record).tenant_id for record in fetched.records)
            wanted = len(self._tenants) / _TENANTS_PER_CHUNK
        unindexed = fetched.planned.ordering.unindexed_field(select.where)
        if unindexed is not None and unindexed.path != "tenantId":
            return max(wanted, chunks * _UNINDEXED_GROWTH)
        return wanted
