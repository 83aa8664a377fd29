"""Tracks the calls that a repository is serving, so that closing it can cut them short."""

import asyncio
from collections.abc import AsyncIterator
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
