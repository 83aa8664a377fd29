"""Lists of any length, as chunks. Between two chunks a stream holds no permit and no connection."""

from collections.abc import AsyncGenerator, Sequence
from time import monotonic

from msgspec import Struct, json

from wowquery.gateway.answers import Answer, RecordMasker
from wowquery.gateway.read_path import ReadPath, require_whole, seconds
from wowquery.gateway.targets import QueryTarget
from wowquery.planning.access import Access
from wowquery.planning.context import PlanContext
from wowquery.planning.cursors import encode_cursor
from wowquery.planning.planner import ChunkQuery, RowsPlan

_TENANTS_PER_CHUNK = 8
_MOST_CHUNKS = 64
_MOST_BYTES = 8_000_000
_SHARE_OF_TIMEOUT = 0.25


class _Tenant(Struct, rename="camel"):
    tenant_id: str


_TENANT = json.Decoder(_Tenant)


class StreamChunk(Answer):
    """Some rows of a stream. There may be none."""

    def __init__(
        self, seen: RecordMasker, records: Sequence[bytes], planned: RowsPlan, skipped: int, more: bool
    ) -> None:
        super().__init__("list", seen, records, planned.field_selector)
        self._planned = planned
        self._sent = (planned.sent or 0) + skipped
        self.resumable = planned.sent is not None
        """If not, its sort cannot order a cursor: it is the only chunk, and whole within the list limits."""
        self.last = not more

    def position(self, index: int) -> str:
        """Where a resumable stream is after the row at this index."""
        return encode_cursor(self._planned.ordering, self._records[index], self._sent + index + 1)


class _Read(Struct):
    """What one statement gave: the records of one chunk or more."""

    planned: RowsPlan
    lowering: PlanContext
    records: Sequence[bytes]
    more: bool
    seconds: float


class _ReadAhead:
    """Chooses how many chunks the next statement reads.

    Every index begins with the tenant, so a statement that sorts across tenants visits each of them, however
    few rows it gives. The more tenants a stream has met, the more chunks share that cost.
    """

    def __init__(self, size: int, timeout: float | None, enabled: bool) -> None:
        self.enabled = enabled
        self._size = size
        self._timeout = timeout
        self._tenants: set[str] = set()

    def chunks_after(self, read: _Read) -> int:
        # A tenant that is pinned is not in the order.
        across = any(term.field.steps == ("tenantId",) for term in read.planned.select.order[1:])
        if not (self.enabled and across):
            return 1
        if len(self._tenants) < _TENANTS_PER_CHUNK * _MOST_CHUNKS:
            self._tenants.update(_TENANT.decode(record).tenant_id for record in read.records)
        chunks = len(read.records) / self._size
        limits = [
            len(self._tenants) / _TENANTS_PER_CHUNK,
            _MOST_CHUNKS,
            chunks * _MOST_BYTES / sum(map(len, read.records)),
        ]
        if self._timeout and read.seconds:
            # At worst, a statement's time grows as its rows do.
            limits.append(chunks * self._timeout * _SHARE_OF_TIMEOUT / read.seconds)
        return max(1, int(min(limits)))


async def stream(
    path: ReadPath, served: QueryTarget, first: ChunkQuery, access: Access, patient: bool
) -> AsyncGenerator[StreamChunk, None]:
    """Each chunk is planned anew, so the scope holds all along. Relative times stay as they began."""
    wanted, now, later = first, path.clock(), False
    ahead = _ReadAhead(first.size, seconds(access), enabled=served.backing is not None)

    async def fetch() -> _Read:
        planned, lowering = await path.prepare(served, wanted, access, now, later)
        assert isinstance(planned, RowsPlan)
        await require_whole(served, access)
        start = monotonic()
        records, more = await path.select(served, planned, lowering, patient and later)
        took = monotonic() - start
        await require_whole(served, access)
        return _Read(planned, lowering, records, more, took)

    async def has_same_scope(read: _Read) -> bool:
        planned, lowering = await path.prepare(served, wanted, access, now, later)
        assert isinstance(planned, RowsPlan)
        return (planned.select, lowering.values) == (read.planned.select, read.lowering.values)

    while True:
        read = await path.observed("stream", served, access, fetch(), first.query)
        count = len(read.records) or 1
        step = count if read.planned.sent is None else first.size
        for start in range(0, count, step):
            if start and not await path.observed("stream", served, access, has_same_scope(read), first.query):
                ahead.enabled = False
                break
            records, more = read.records[start : start + step], read.more or start + step < count
            chunk = StreamChunk(served.masker(access), records, read.planned, start, more)
            yield chunk
        if chunk.last:
            return
        size = first.size * ahead.chunks_after(read)
        wanted, later = ChunkQuery(first.query, size, chunk.position(chunk.size - 1)), True
