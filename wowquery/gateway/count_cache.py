"""Counts that are kept until their generation next changes."""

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
class _Counting:
    task: asyncio.Task[int]
    sharers: int = 0


class CountCache:
    """The key is the lowered filter, which holds the scope, so that no count crosses from one to another."""

    def __init__(self, properties: CountCacheProperties) -> None:
        self._counts: TTLCache[Hashable, tuple[tuple[Checkpoint, ...], int]] = TTLCache(
            properties.max_entries, properties.ttl.total_seconds()
        )
        self._running: dict[Hashable, _Counting] = {}
        self.hits = 0
        self.misses = 0

    async def count(
        self,
        source: Hashable,
        tally: CountStatement,
        values: Sequence[object],
        checkpoints: tuple[Checkpoint, ...],
        seconds: float | None,
        count: Callable[[], Coroutine[Any, Any, int]],
    ) -> int:
        """`checkpoints` were read before this call, so that a write during the count invalidates it.

        Equal misses share one `count` if it may take equally many `seconds`.
        """
        # A digest keeps an entry small however many values the filter has, and holds none of them.
        key = (source, tally, hashlib.blake2b(repr(values).encode()).digest())
        with suppress(KeyError):
            counted_at, kept = self._counts[key]
            if counted_at == checkpoints:
                self.hits += 1
                return kept
        self.misses += 1

        async def count_and_keep() -> int:
            found = await count()
            self._counts[key] = checkpoints, found
            return found

        return await self._shared((key, checkpoints, seconds), count_and_keep)

    async def _shared(self, key: Hashable, count: Callable[[], Coroutine[Any, Any, int]]) -> int:
        counting = self._running.get(key)
        if counting is None:
            counting = self._running[key] = _Counting(asyncio.create_task(count()))
        counting.sharers += 1
        try:
            return await asyncio.shield(counting.task)
        finally:
            counting.sharers -= 1
            if not counting.sharers:
                del self._running[key]
                if counting.task.cancel():
                    # So that its permit is back by the time that the last sharer has left.
                    await asyncio.wait([counting.task])
