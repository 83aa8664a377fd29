"""Lists of any length, as chunks. Between two chunks a stream holds no permit and no connection."""

from collections.abc import AsyncGenerator, Sequence

from wowquery.gateway.answers import Answer, Masking
from wowquery.gateway.path import ReadPath, masking
from wowquery.gateway.served import Served
from wowquery.planning.access import Access
from wowquery.planning.planner import Chunk, RowsPlan
from wowquery.planning.positions import position


class StreamChunk(Answer):
    """Some rows of a stream. There may be none."""

    def __init__(self, seen: Masking, records: Sequence[bytes], planned: RowsPlan, more: bool) -> None:
        super().__init__("list", seen, records, planned.projector)
        self._planned = planned
        self.resumable = planned.sent is not None
        """If not, its sort cannot order a cursor: it is the only chunk, and whole within the list limits."""
        self.last = not more

    def position(self, index: int) -> str:
        """Where a resumable stream is after the row at this index."""
        return position(self._planned.ordering, self._records[index], (self._planned.sent or 0) + index + 1)


async def stream(
    path: ReadPath, served: Served, first: Chunk, access: Access, patient: bool
) -> AsyncGenerator[StreamChunk, None]:
    """Each chunk is planned anew, so the scope holds all along. Relative times stay as they began."""
    wanted, now, later = first, path.clock(), False

    async def read() -> StreamChunk:
        planned, lowering = await path.prepare(served, wanted, access, now, later)
        assert isinstance(planned, RowsPlan)
        records, more = await path.select(served, planned, lowering, patient and later)
        return StreamChunk(masking(served, access), records, planned, more)

    while True:
        chunk = await path.observed("stream", served, access, read(), first.query)
        yield chunk
        if chunk.last:
            return
        wanted, later = Chunk(first.query, first.size, chunk.position(chunk.size - 1)), True
