"""Runs named queries' handlers on threads, so that a slow one cannot stall the event loop.

Each ask holds a `ThreadPermit`, which bounds the number of threads. Python cannot stop a thread, so a handler
that passes its timeout keeps its permit until it returns.
"""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from time import perf_counter
from typing import Any, Self, TypeVar

from wowquery.admission import Permits
from wowquery.gateway.gateway import Gateway
from wowquery.gateway.targets import QueryTarget
from wowquery.planning.access import Access
from wowquery.threads import Job, ThreadPool

T = TypeVar("T")

_BLOCKING_WAIT = 0.0005
"""Seconds for which the loop blocks on a handler. It could do little while that holds the GIL, and being
woken takes longer than most handlers do."""
_YIELD_SECONDS = 0.005
"""For how long asks may follow each other before other tasks get a turn."""


class HandlerThreads:
    """A plane's pool of threads for handlers. It grows to one thread for each permit that is taken."""

    def __init__(self, permits: Permits) -> None:
        self.permits = permits
        self.yield_at = 0.0
        self.pool = ThreadPool("wowquery handler")

    def permit(self, gateway: Gateway, target: QueryTarget, access: Access) -> "ThreadPermit":
        """Return a permit for `async with`. Entering it waits for a free thread, or raises `Busy`."""
        return ThreadPermit(self, gateway, target, access)

    def close(self) -> None:
        """Have the threads end, without waiting for a handler that is stuck."""
        self.pool.close()


class ThreadPermit:
    """The right to one thread. It is given back once both the caller and the work are done with it."""

    __slots__ = ("_access", "_gateway", "_holders", "_target", "_threads")

    def __init__(
        self, threads: HandlerThreads, gateway: Gateway, target: QueryTarget, access: Access
    ) -> None:
        self._threads = threads
        self._gateway = gateway
        self._target = target
        self._access = access
        self._holders = 1

    async def __aenter__(self) -> Self:
        threads = self._threads
        if perf_counter() > threads.yield_at:
            # Neither a store in memory nor a brief handler suspends, so polling would starve other tasks.
            await asyncio.sleep(0)
            threads.yield_at = perf_counter() + _YIELD_SECONDS
        await threads.permits.acquire()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._release()

    async def run(self, work: Callable[[], T]) -> T:
        """Run work on a thread, in a copy of the caller's context, within the budget's timeout.

        The timeout, or a cancellation, leaves the work running.
        """
        job, threads = Job(partial(copy_context().run, work)), self._threads
        threads.pool.submit(job, threads.permits.running)
        if not job.ended.acquire(timeout=_BLOCKING_WAIT):
            await self._wait_for(job)
        return job.result()

    async def _wait_for(self, job: Job[Any]) -> None:
        loop, ended, noticed = asyncio.get_running_loop(), job.ended, asyncio.Event()

        def notice(_: object = None) -> None:
            if ended.acquire(blocking=False):
                self._release()
                noticed.set()

        self._holders += 1
        job.on_end = partial(loop.call_soon_threadsafe, notice)
        # The work may have ended before `on_end` was set.
        notice()
        await self._gateway.with_timeout(self._target, self._access, noticed.wait)

    def _release(self) -> None:
        self._holders -= 1
        if not self._holders:
            self._threads.permits.release()
