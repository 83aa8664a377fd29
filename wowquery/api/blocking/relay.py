"""Feeds a blocking caller's iterable to a coroutine, a few items a hop."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from itertools import islice
from typing import Generic, TypeVar

Item = TypeVar("Item")
T = TypeVar("T")

_ITEMS_PER_HOP = 200


class Relay(Generic[Item, T]):
    """The caller's thread and the loop take turns: `draw` runs only while the work waits for items."""

    def __init__(self, items: Iterable[Item], work: Callable[[AsyncIterator[Item]], Awaitable[T]]) -> None:
        self._items = iter(items)
        self._work = work
        self._drawn: list[Item] = []
        self._failure: Exception | None = None
        self._task: asyncio.Future[T] | None = None
        self._paused = asyncio.Event()
        self._resumed = asyncio.Event()

    def draw(self) -> None:
        self._drawn = []
        try:
            self._drawn.extend(islice(self._items, _ITEMS_PER_HOP))
        except Exception as error:
            self._failure = error

    async def resume(self) -> bool:
        """Let the work go on until it needs items or is done, and say whether it is done."""
        if self._task is None:
            self._task = asyncio.ensure_future(self._work(self._relayed()))
            self._task.add_done_callback(lambda _: self._paused.set())
        self._paused.clear()
        self._resumed.set()
        await self._paused.wait()
        return self._task.done()

    def cancel(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def result(self) -> T:
        assert self._task is not None
        return self._task.result()

    async def _relayed(self) -> AsyncIterator[Item]:
        while True:
            self._resumed.clear()
            self._paused.set()
            await self._resumed.wait()
            for item in self._drawn:
                yield item
            if self._failure is not None:
                raise self._failure
            if len(self._drawn) < _ITEMS_PER_HOP:
                return
