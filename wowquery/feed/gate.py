"""The way to a model's lock, which a rebuild shuts while it swaps generations.

A swap takes the lock itself, so a write could otherwise land between the last look at the log and the swap,
and be missing from the snapshots after its receipt. The sign is kept in the log's head, for every process.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from uuid import uuid4

from msgspec.structs import replace

from wowquery.errors import WowError
from wowquery.feed.batch import unchanged
from wowquery.feed.sources.bookmark import Bookmark
from wowquery.stores.roles import Log, Transaction, View
from wowquery.stores.values import Head

_LONGEST_SHUT = 3.0
"""Seconds after which a writer takes the rebuild for dead. Each goes by its own clock."""
_RETRY = 0.01


class Gate:
    def __init__(self, log: Log, view: View) -> None:
        self._log = log
        self._view = view

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        seen, since = None, 0.0
        while True:
            async with self._log.transaction(self._view) as transaction:
                if (sign := _sign(transaction.head)) is None:
                    yield transaction
                    return
                if sign != seen:
                    seen, since = sign, time.monotonic()
                elif time.monotonic() - since > _LONGEST_SHUT:
                    await _put(transaction, None)
            await asyncio.sleep(_RETRY)

    @asynccontextmanager
    async def shut(self) -> AsyncIterator[Callable[[], bool]]:
        """Gives a function that says whether the writers will wait for a while yet."""
        sign = uuid4().hex
        try:
            async with self.transaction() as transaction:
                since = time.monotonic()
                await _put(transaction, sign)
            yield lambda: time.monotonic() - since < _LONGEST_SHUT * 2 / 3
        finally:
            with suppress(WowError):
                async with self._log.transaction(self._view) as transaction:
                    if _sign(transaction.head) == sign:
                        await _put(transaction, None)


def _sign(head: Head) -> str | None:
    return None if head.source is None else Bookmark.of(head.source).swap


async def _put(transaction: Transaction, sign: str | None) -> None:
    head = transaction.head
    bookmark = replace(Bookmark.of(head.source), swap=sign)
    stored = None if bookmark == Bookmark() else bookmark.encoded()
    await transaction.commit((), Head(head.position, stored), unchanged(transaction.checkpoint))
