"""An event loop on a thread of its own, on which blocking callers run coroutines and wait for them."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from contextvars import copy_context
from itertools import islice
from typing import Any, Generic, TypeVar, TypeVarTuple

from wowquery.errors import PlaneClosed, WowError
from wowquery.projections.gc_threshold import raised_gc_threshold

Args = TypeVarTuple("Args")
Item = TypeVar("Item")
T = TypeVar("T")

_FEED_BATCH_SIZE = 200
_UNFINISHED = BaseException()
"""Stands for the error of a call that has neither returned nor raised."""


class LoopCaller:
    """Lets any number of threads call into an event loop that another thread runs."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._running_calls: set[_PendingCall[Any]] = set()
        self._close_lock = threading.Lock()
        self._closed = False

    def call(self, work: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
        """Await `work(*args)` on the loop, in a copy of the caller's context, and block until it ends.

        An interrupt of the caller, such as Ctrl-C, cancels the work.
        """
        if _running_loop() is self._loop:
            raise WowError("the blocking API cannot be called from its own event loop: that would deadlock")
        call = _PendingCall(work, args, self._running_calls)
        with self._close_lock:
            if self._closed or self._loop.is_closed():
                raise PlaneClosed("the plane is closed")
            self._loop.call_soon_threadsafe(call.start, self._loop, context=copy_context())
        try:
            call.done.acquire()
        except BaseException:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(call.cancel)
            raise
        return call.result()

    def iterate(self, items: AsyncIterator[Item], batch_size: int) -> Iterator[Item]:
        """Yield the items of an async iterator, which the loop fetches a batch at a time.

        If the iterator raises, the items before the error are yielded first.
        """
        batch: list[Item] = []

        async def fill_batch() -> bool:
            async for item in items:
                batch.append(item)
                if len(batch) == batch_size:
                    return True
            return False

        # If the caller stops early, the loop's finaliser closes the async generator.
        more = True
        while more:
            try:
                # The collector would walk the growing batch again and again.
                with raised_gc_threshold() if batch_size > 1 else nullcontext():
                    more = self.call(fill_batch)
            except Exception:
                yield from batch
                raise
            yield from batch
            batch.clear()

    def call_with(
        self, function: Callable[..., Item], work: Callable[[Callable[..., Awaitable[Item]]], Awaitable[T]]
    ) -> T:
        """Run work on the loop, and give it an async function that runs `function` on the calling thread."""
        turns = _Turns(function, work)
        try:
            while not self.call(turns.resume):
                turns.call_function()
        except BaseException:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(turns.cancel)
            raise
        return turns.result()

    def feed(self, items: Iterable[Item], work: Callable[[AsyncIterator[Item]], Awaitable[T]]) -> T:
        """Run work that consumes `items` on the loop, while the calling thread does the iterating."""
        remaining = iter(items)

        async def fed(read_into: Callable[[list[Item]], Awaitable[None]]) -> AsyncIterator[Item]:
            while True:
                batch: list[Item] = []
                failure = None
                try:
                    await read_into(batch)
                except Exception as error:
                    failure = error
                # Items that were read before an error are delivered first.
                for item in batch:
                    yield item
                if failure is not None:
                    raise failure
                if len(batch) < _FEED_BATCH_SIZE:
                    return

        return self.call_with(
            lambda batch: batch.extend(islice(remaining, _FEED_BATCH_SIZE)), lambda read: work(fed(read))
        )


class LoopThread(LoopCaller):
    """A thread that runs an event loop until it is closed."""

    def __init__(self) -> None:
        # Not uvloop's, which can crash a forked child at its exit, and aborts a process that has no stdin.
        super().__init__(asyncio.new_event_loop())
        self._thread = threading.Thread(target=self._run, name="wowquery", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop the loop and wait for its thread. Calls that are still running raise `PlaneClosed`."""
        with self._close_lock:
            self._closed = True
            self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def _run(self) -> None:
        try:
            # The runner cancels what is left when it closes, which wakes the callers.
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.get_loop().run_forever()
        finally:
            for call in list(self._running_calls):
                call.finish()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class _PendingCall(Generic[T]):
    """One coroutine that runs on the loop, and its outcome for the thread that waits.

    That thread waits on a bare lock, `done`, which takes half the time of a `concurrent.futures.Future`.
    """

    __slots__ = ("_args", "_error", "_result", "_running_calls", "_task", "_work", "done")
    _result: T

    def __init__(
        self, work: Callable[..., Awaitable[T]], args: tuple[Any, ...], running: "set[_PendingCall[Any]]"
    ) -> None:
        self._work = work
        self._args = args
        self._running_calls = running
        self._error: BaseException | None = _UNFINISHED
        self.done = threading.Lock()
        self.done.acquire()

    def start(self, loop: asyncio.AbstractEventLoop) -> None:
        self._running_calls.add(self)
        self._task = loop.create_task(self._run())

    def cancel(self) -> None:
        self._task.cancel()

    def finish(self) -> None:
        self._running_calls.discard(self)
        self.done.release()

    def result(self) -> T:
        if self._error is _UNFINISHED:
            raise PlaneClosed("the plane was closed during the call")
        if self._error is not None:
            raise self._error
        return self._result

    async def _run(self) -> None:
        try:
            self._result = await self._work(*self._args)
            self._error = None
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self._error = error
        finally:
            self.finish()


class _Turns(Generic[Item, T]):
    """Lets a coroutine call a blocking caller's function, on that caller's thread.

    The thread and the loop take turns: `call_function` runs only while the work waits for its result.
    """

    _returned: Item

    def __init__(
        self, function: Callable[..., Item], work: Callable[[Callable[..., Awaitable[Item]]], Awaitable[T]]
    ) -> None:
        self._function = function
        self._work = work
        self._arguments: tuple[Any, ...] = ()
        self._failure: Exception | None = None
        self._task: asyncio.Future[T] | None = None
        self._paused = asyncio.Event()
        self._resumed = asyncio.Event()

    def call_function(self) -> None:
        """Make the call that the work waits for, on the caller's thread."""
        try:
            self._returned, self._failure = self._function(*self._arguments), None
        except Exception as error:
            self._failure = error

    async def resume(self) -> bool:
        """Let the work go on until it calls the function or is done, and say whether it is done."""
        if self._task is None:
            self._task = asyncio.ensure_future(self._work(self._ask))
            self._task.add_done_callback(lambda _: self._paused.set())
        if not self._task.done():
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

    async def _ask(self, *arguments: Any) -> Item:
        self._arguments = arguments
        self._resumed.clear()
        self._paused.set()
        await self._resumed.wait()
        if self._failure is not None:
            raise self._failure
        return self._returned
