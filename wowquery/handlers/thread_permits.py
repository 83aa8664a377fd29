"""The threads that handlers run on."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from time import perf_counter
from typing import Any, Generic, Self, TypeVar

from wowquery.admission import Permits
from wowquery.gateway.read_path import timed
from wowquery.gateway.targets import QueryTarget
from wowquery.planning.access import Access

T = TypeVar("T")

_BRIEF = 0.0005
"""Seconds that the loop stands still for a handler. It could do little while that holds the GIL, and being
woken takes longer than most handlers do."""
_TURN = 0.005
"""Seconds of asking before other tasks get their turn."""


class HandlerThreads:
    """They are daemons, as one may be stuck for ever: the standard pool would wait for it at exit."""

    def __init__(self, permits: Permits) -> None:
        self.permits = permits
        self.turn_ends = 0.0
        self._jobs: SimpleQueue[_Job[Any] | None] = SimpleQueue()
        self._started = 0

    def seat(self, served: QueryTarget, access: Access) -> "ThreadPermit":
        """Entering it waits for a free thread, or raises `Busy`."""
        return ThreadPermit(self, served, access)

    def submit(self, job: "_Job[Any]") -> None:
        if self._started < self.permits.running:
            threading.Thread(target=_serve, args=[self._jobs], name="wowquery handler", daemon=True).start()
            self._started += 1
        self._jobs.put(job)

    def close(self) -> None:
        for _ in range(self._started):
            self._jobs.put(None)
        self._started = 0


class ThreadPermit:
    """The right to one thread. It is given up once both the caller and the work are done with it."""

    __slots__ = ("_access", "_served", "_threads", "_users")

    def __init__(self, threads: HandlerThreads, served: QueryTarget, access: Access) -> None:
        self._threads = threads
        self._served = served
        self._access = access
        self._users = 1

    async def __aenter__(self) -> Self:
        threads = self._threads
        if perf_counter() > threads.turn_ends:
            # Neither a store in memory nor a brief handler suspends, so polling would starve other tasks.
            await asyncio.sleep(0)
            threads.turn_ends = perf_counter() + _TURN
        await threads.permits.acquire()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._leave()

    async def run(self, work: Callable[[], T]) -> T:
        """The timeout, or a cancellation, leaves the work running."""
        job = _Job(work)
        self._threads.submit(job)
        if not job.ended.acquire(timeout=_BRIEF):
            await self._wait_for(job)
        return job.outcome()

    async def _wait_for(self, job: "_Job[Any]") -> None:
        loop, ended, noticed = asyncio.get_running_loop(), job.ended, asyncio.Event()

        def notice() -> None:
            if ended.acquire(blocking=False):
                self._leave()
                noticed.set()

        self._users += 1
        job.on_end = partial(loop.call_soon_threadsafe, notice)
        notice()
        await timed(self._served, self._access, noticed.wait)

    def _leave(self) -> None:
        self._users -= 1
        if not self._users:
            self._threads.permits.release()


class _Job(Generic[T]):
    __slots__ = ("_context", "_error", "_result", "_work", "ended", "on_end")
    _result: T

    def __init__(self, work: Callable[[], T]) -> None:
        self._context = copy_context()
        self._work = work
        self._error: Exception | None = None
        self.on_end: Callable[[], object] | None = None
        self.ended = threading.Lock()
        """Released once, when the work ends."""
        self.ended.acquire()

    def do(self) -> None:
        try:
            self._result = self._context.run(self._work)
        except Exception as error:
            self._error = error
        self.ended.release()
        if self.on_end is not None:
            # The loop may have closed while the handler was stuck.
            with suppress(RuntimeError):
                self.on_end()

    def outcome(self) -> T:
        if self._error is not None:
            raise self._error
        return self._result


def _serve(jobs: SimpleQueue[_Job[Any] | None]) -> None:
    while job := jobs.get():
        job.do()
        # An idle thread must not keep a run alive: it may be erased.
        del job
