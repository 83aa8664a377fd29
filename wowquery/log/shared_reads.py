"""Lets the reads of concurrent commands share a round trip, as their appends share a write."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextvars import Context
from typing import Generic, TypeVar

from wowquery.projections.log_reading import FIRST_BATCH_SIZE

K = TypeVar("K")
T = TypeVar("T")


class SharedReads(Generic[K, T]):
    """Calls `read` once for the keys that are asked for in one turn of the event loop.

    No call waits for an earlier read, and each is answered by one that began after it. While no read is under
    way, a call makes its own at once.
    """

    def __init__(self, read: Callable[[Collection[K]], Awaitable[T]]) -> None:
        self._read = read
        self._calls = 0
        self._gathering: _SharedRead[K, T] | None = None

    async def get(self, key: K) -> T:
        """The result of a read of this key, and perhaps of others."""
        self._calls += 1
        try:
            if self._calls == 1:
                return await self._read([key])
            if (shared := self._gathering) is None or not shared.takes_more:
                shared = self._gathering = _SharedRead(self._read)
            return await shared.join(key)
        finally:
            self._calls -= 1
            if not self._calls:
                self._gathering = None


class _SharedRead(Generic[K, T]):
    """A read that begins in the loop's next turn. It is cancelled once all who joined it have been."""

    def __init__(self, read: Callable[[Collection[K]], Awaitable[T]]) -> None:
        self.takes_more = True
        self._keys: set[K] = set()
        self._waiters = 0
        self._task: asyncio.Task[T] = asyncio.create_task(self._run(read), context=Context())

    async def join(self, key: K) -> T:
        self._keys.add(key)
        self._waiters += 1
        self.takes_more = len(self._keys) < FIRST_BATCH_SIZE
        try:
            return await asyncio.shield(self._task)
        finally:
            self._waiters -= 1
            if not self._waiters and self._task.cancel():
                self.takes_more = False
                await asyncio.wait([self._task])

    async def _run(self, read: Callable[[Collection[K]], Awaitable[T]]) -> T:
        self.takes_more = False
        return await read(self._keys)
