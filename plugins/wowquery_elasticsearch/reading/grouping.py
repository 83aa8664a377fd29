"""Runs groupings."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import aclosing, suppress
from itertools import islice
from typing import Any

from wowquery.spi.plan import Bindings, Grouping
from wowquery.spi.store import StoredRow
from wowquery.stores.evaluation.grouping import group_rows
from wowquery_elasticsearch.reading.buckets import Buckets, Inexact, counted_out
from wowquery_elasticsearch.reading.scrolling import PAGE
from wowquery_elasticsearch.reading.source import Candidates, Source


async def group(source: Source, grouping: Grouping, call: Bindings) -> Sequence[Sequence[Any]]:
    candidates = Candidates(source, grouping.where, call)
    with suppress(Inexact):
        buckets = buckets_for(candidates, grouping)
        if reply := await candidates.search(buckets.body(), candidates.translation.doubts | buckets.texts):
            rows = counted_out(buckets.rows(reply, source.max_scanned))
            return buckets.finished(await group_rows(_in_batches(rows), buckets.grouping, candidates.run()))
    async with aclosing(_scanned(candidates)) as batches:
        return await group_rows(batches, grouping, candidates.run())


def buckets_for(candidates: Candidates, grouping: Grouping) -> Buckets:
    return Buckets(grouping, candidates.source.root, candidates.call.values, candidates.translation)


async def _in_batches(rows: Iterator[StoredRow]) -> AsyncIterator[list[StoredRow]]:
    while batch := list(islice(rows, PAGE)):
        yield batch
        await asyncio.sleep(0)


async def _scanned(candidates: Candidates) -> AsyncGenerator[list[StoredRow], None]:
    async with aclosing(candidates.matches({}, to_the_end=True)) as batches:
        async for batch in batches:
            yield [row for row, _ in batch]
