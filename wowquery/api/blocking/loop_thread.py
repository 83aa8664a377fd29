"""Runs coroutines on a loop thread for callers that block.

Feeds a blocking caller's iterable to a coroutine, a few items a hop.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress
from contextvars import copy_context
from itertools import islice
from typing import Any, Generic, TypeVar

from wowquery.errors import PlaneClosed, WowError

Item = TypeVar("Item")
T = TypeVar("T")


class Portal:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._calls: set[_Call[Any]] = set()
        self._gate = threading.Lock()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="wowquery", daemon=True)
        self._thread.start()

    def call(self, work: Callable[[], Awaitable[T]]) -> T:
        if threading.get_ident() == self._thread.ident:
            raise WowError("the blocking API was called from code that it runs, which would wait for itself")
        call = _Call(work, self._calls)
        with self._gate:
            if self._closed:
                raise PlaneClosed("the plane is closed")
            self._loop.call_soon_threadsafe(call.start, self._loop, context=copy_context())
        try:
            call.done.acquire()
        except BaseException:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(call.cancel)
            raise
        return call.outcome()

    def call_with(self, items: Iterable[Item], work: Callable[[AsyncIterator[Item]], Awaitable[T]]) -> T:
        """As `call`, for work that consumes items, which are drawn on the calling thread as it asks."""
        relay = Relay(items, work)
        try:
            while not self.call(relay.resume):
                relay.draw()
        except BaseException:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(relay.cancel)
            raise
        return relay.result()

    def close(self) -> None:
        with self._gate:
            self._closed = True
            self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def _run(self) -> None:
        try:
            # The runner cancels what is left when it closes, which wakes the callers.
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.get_loop().run_forever()
        finally:
            for call in list(self._calls):
                call.finish()


class _Call(Generic[T]):
    """Waited for on a bare lock, which takes half the time of a `concurrent.futures.Future`."""

    __slots__ = ("_calls", "_error", "_result", "_task", "_work", "done")
    _result: T

    def __init__(self, work: Callable[[], Awaitable[T]], calls: "set[_Call[Any]]") -> None:
        self._work = work
        self._calls = calls
        self._error: BaseException | None = _CUT_SHORT
        self.done = threading.Lock()
        self.done.acquire()

    def start(self, loop: asyncio.AbstractEventLoop) -> None:
        self._calls.add(self)
        self._task = loop.create_task(self._run())

    def cancel(self) -> None:
        self._task.cancel()

    def finish(self) -> None:
        self._calls.discard(self)
        self.done.release()

    def outcome(self) -> T:
        if self._error is _CUT_SHORT:
            raise PlaneClosed("the plane was closed during the call")
        if self._error is not None:
            raise self._error
        return self._result

    async def _run(self) -> None:
        try:
            self._result = await self._work()
            self._error = None
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self._error = error
        finally:
            self.finish()


_CUT_SHORT = BaseException()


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
