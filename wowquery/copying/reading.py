"""Reads all the logs of a store in the store's order, up to a high-water mark that stays fixed.

A `MergedLog` follows a few logs, and reads a whole batch ahead in each. A copy may have hundreds, so here
they share the memory of one batch.
"""

import asyncio
import math
from bisect import bisect_left
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from heapq import heappop, heappush

from wowquery.projections.log_reading import BATCH_BYTES, FIRST_BATCH_SIZE, BatchSize
from wowquery.projections.merged_log import NamedCommit, in_store_order
from wowquery.stores.roles import Log

BATCH_SIZE = 4000
"""About how many commits a copy reads or writes at once. More only if they were stored together."""
_LARGEST_PAGE = 256


async def batches_up_to(
    sequence: int, logs: Mapping[str, Log], positions: Mapping[str, int]
) -> AsyncGenerator[list[NamedCommit], None]:
    """Yields the commits after these positions, in batches that never end inside a write.

    The next batch is read while the caller works on one.
    """
    async with aclosing(_batches(sequence, logs, dict(positions))) as batches:
        reading = asyncio.ensure_future(anext(batches, None))
        try:
            while batch := await reading:
                reading = asyncio.ensure_future(anext(batches, None))
                yield batch
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)


async def _batches(
    sequence: int, logs: Mapping[str, Log], positions: dict[str, int]
) -> AsyncGenerator[list[NamedCommit], None]:
    # A heap of the logs that have more, each with its last sequence so far. All before the first is read.
    ends: list[tuple[float, str]] = [(-math.inf, name) for name in sorted(logs)]
    sizes = {name: BatchSize(1 + FIRST_BATCH_SIZE // len(logs), _LARGEST_PAGE) for name in logs}
    ahead: list[NamedCommit] = []
    count = total_bytes = 0
    while ends:
        _, name = heappop(ends)
        asked = min(sizes[name].commits, BATCH_SIZE, 1 + 4 * BATCH_SIZE // (1 + len(ends)))
        page = [it for it in await logs[name].read(positions[name], asked) if it.sequence <= sequence]
        page_bytes = sum([len(it.events) for it in page])
        if len(page) == asked:
            positions[name] = page[-1].position
            heappush(ends, (page[-1].sequence, name))
            sizes[name].adjust(asked, asked, page_bytes * len(ends))
        ahead += [(name, it) for it in page]
        count, total_bytes = count + len(page), total_bytes + page_bytes
        if not ends or count >= BATCH_SIZE or total_bytes >= BATCH_BYTES:
            ahead, count, total_bytes = in_store_order(ahead), 0, 0
            if whole := bisect_left(ahead, ends[0][0] if ends else math.inf, key=lambda it: it[1].sequence):
                batch, ahead = ahead[:whole], ahead[whole:]
                yield batch
