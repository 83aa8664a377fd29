"""Keeps each count until its generation next changes. `ReadPath` asks this cache before the store."""

import asyncio
import hashlib
from collections.abc import Callable, Coroutine, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cachetools import TTLCache

from wowquery.ir.statements import CountStatement
from wowquery.settings import CountCacheProperties
from wowquery.stores.values import Checkpoint


@dataclass
class _RunningCount:
    """A count that is under way, and how many reads wait for it."""

    task: asyncio.Task[int]
    waiters: int = 0


class CountCache:
    """Remembers counts, each with the checkpoints at which it was made.

    The key is the lowered filter, which holds the scope, so no count crosses from one scope to another.
    """

    def __init__(self, properties: CountCacheProperties) -> None:
        self._counts: TTLCache[Hashable, tuple[tuple[Checkpoint, ...], int]] = TTLCache(
            properties.max_entries, properties.ttl.total_seconds()
        )
        self._running: dict[Hashable, _RunningCount] = {}
        self.hits = 0
        self.misses = 0

    async def count(
        self,
        target: Hashable,
        count: CountStatement,
        values: Sequence[object],
        checkpoints: tuple[Checkpoint, ...],
        seconds: float | None,
        run_count: Callable[[], Coroutine[Any, Any, int]],
    ) -> int:
        """Return the cached count if it was made at these `checkpoints`, or else call `run_count`.

        The checkpoints were read before this call, so that a write during the count invalidates it. Equal
        misses share one `run_count` if they have the same timeout, in `seconds`.
        """
        # A digest keeps an entry small however many values the filter has, and holds none of them.
        key = (target, count, hashlib.blake2b(repr(values).encode()).digest())
        with suppress(KeyError):
            counted_at, cached = self._counts[key]
            if counted_at == checkpoints:
                self.hits += 1
                return cached
        self.misses += 1

        async def count_and_keep() -> int:
            found = await run_count()
            self._counts[key] = checkpoints, found
            return found

        return await self._count_once((key, checkpoints, seconds), count_and_keep)

    async def _count_once(self, key: Hashable, run_count: Callable[[], Coroutine[Any, Any, int]]) -> int:
        """Join the count that runs under this key, or start it. The last waiter to leave cancels it."""
        running = self._running.get(key)
        if running is None:
            running = self._running[key] = _RunningCount(asyncio.create_task(run_count()))
        running.waiters += 1
        try:
            return await asyncio.shield(running.task)
        finally:
            running.waiters -= 1
            if not running.waiters:
                del self._running[key]
                if running.task.cancel():
                    # So that its permit is back by the time that the last waiter has left.
                    await asyncio.wait([running.task])
