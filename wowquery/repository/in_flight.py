"""Tracks the calls that a repository is serving, so that closing it can cut them short.

`SharedWork` lets concurrent calls share a step that each of them needs.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from wowquery.errors import PlaneClosed


class InFlightCalls:
    """The calls under way on one repository. Each runs inside `call()`."""

    def __init__(self) -> None:
        self._running: set[asyncio.Timeout] = set()
        self._closed = False
        self._ended = asyncio.Event()

    @asynccontextmanager
    async def call(self) -> AsyncIterator[None]:
        """Run a block as one call. Raises `PlaneClosed` if the repository closes before or during it."""
        if self._closed:
            raise PlaneClosed("the plane is closed")
        # A timeout is asyncio's way to cancel a block, and not its whole task.
        scope = asyncio.timeout(None)
        try:
            async with scope:
                self._running.add(scope)
                yield
        except Exception:
            if scope.expired():
                raise PlaneClosed("the plane was closed during the call") from None
            raise
        finally:
            self._running.discard(scope)
            self._ended.set()

    async def close(self) -> None:
        """Cancel the calls, refuse new ones, and return once none of them uses a store any more."""
        self._closed = True
        for scope in self._running:
            scope.reschedule(0)
        while self._running:
            self._ended.clear()
            await self._ended.wait()


class SharedWork:
    """Work that runs once at a time. A run serves all the calls that came before it began.

    It first lets through those that wait for the lock `queue`, as they are about to call too.
    """

    def __init__(self, work: Callable[[], Awaitable[None]], queue: asyncio.Lock) -> None:
        self._queue = queue
        self._work = work
        self._lock = asyncio.Lock()
        self._calls = self._served = 0
        self._failure: Exception | None = None

    async def run(self) -> None:
        """Return, or raise, as a run that began after this call did."""
        self._calls = number = self._calls + 1
        async with self._lock:
            if self._served < number:
                async with self._queue:
                    calls, self._failure = self._calls, None
                try:
                    await self._work()
                except Exception as error:
                    self._failure = error
                self._served = calls
            if self._failure is not None:
                raise self._failure
