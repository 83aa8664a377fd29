"""Starts a copy afresh.

The old commits leave as erased ones do, by tombstones, so every generation and copy follows without knowing
of it. The tombstones of real erasures stay. Any process can go on with it from the bookmark.
"""

import asyncio

from msgspec.structs import replace

from wowquery.feed.backlog import BATCH, read_some
from wowquery.feed.batch import unchanged
from wowquery.feed.sources.bookmark import Bookmark
from wowquery.feed.tombstones import tombstone
from wowquery.feed.writer import Writer
from wowquery.stores.values import Head

NOTICE = 0.5
"""Seconds from a fresh start to the first removal. No process answers on older news of the bookmark."""


async def start_afresh(writer: Writer) -> None:
    async with writer.locked() as transaction:
        head = transaction.head
        bookmark = Bookmark(round=Bookmark.of(head.source).round + 1, clearing=0)
        await transaction.commit(
            (), Head(head.position, bookmark.encoded()), unchanged(transaction.checkpoint)
        )


async def clear_some(writer: Writer, seen: Bookmark) -> None:
    if seen.clearing == 0:
        await asyncio.sleep(NOTICE)
    async with writer.locked() as transaction:
        head, now = transaction.head, writer.now()
        bookmark = Bookmark.of(head.source)
        if bookmark.clearing is None or bookmark.round != seen.round:
            return
        commits = await read_some(transaction.read, bookmark.clearing, BATCH)
        keys = dict.fromkeys(commit.key for commit in commits if not commit.is_tombstone)
        tombstones = [tombstone(position, key, now) for position, key in enumerate(keys, head.position + 1)]
        bookmark = replace(bookmark, clearing=commits[-1].position if commits else None)
        head = Head(head.position + len(tombstones), bookmark.encoded())
        await transaction.commit(tombstones, head, unchanged(transaction.checkpoint))
