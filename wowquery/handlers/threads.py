"""The threads that handlers run on."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, Self, TypeAlias, TypeVar

from wowquery.admission import Permits

T = TypeVar("T")
_Job: TypeAlias = tuple[Context, Callable[[], Any], asyncio.AbstractEventLoop, Callable[..., None]]


class Threads:
    """They are daemons, as one may be stuck for ever: the standard pool would wait for it at exit."""

    def __init__(self, permits: Permits) -> None:
        self.permits = permits
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._started = 0

    def seat(self) -> "Seat":
        """Entering it waits for a free thread, or raises `Busy`."""
        return Seat(self)

    def submit(self, job: _Job) -> None:
        if self._started < self.permits.running:
            threading.Thread(target=_serve, args=[self._jobs], name="wowquery handler", daemon=True).start()
            self._started += 1
        self._jobs.put(job)

    def close(self) -> None:
        for _ in range(self._started):
            self._jobs.put(None)
        self._started = 0


class Seat:
    """The right to one thread. It is given up once both the caller and the work are done with it."""

    __slots__ = ("_threads", "_users")

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._users = 1

    async def __aenter__(self) -> Self:
        await self._threads.permits.acquire()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._leave()

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """Cancelling the future leaves the work running."""
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[T] = loop.create_future()
        self._threads.submit((copy_context(), work, loop, partial(self._finish, outcome)))
        self._users += 1
        return outcome

    def _finish(self, outcome: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
        self._leave()
        if outcome.cancelled():
            return
        if error is None:
            outcome.set_result(result)
        else:
            outcome.set_exception(error)

    def _leave(self) -> None:
        self._users -= 1
        if not self._users:
            self._threads.permits.release()


def _serve(jobs: SimpleQueue[_Job | None]) -> None:
    while job := jobs.get():
        _do(*job)
        # An idle thread must not keep a run alive: it may be erased.
        del job


def _do(
    context: Context, work: Callable[[], Any], loop: asyncio.AbstractEventLoop, finish: Callable[..., None]
) -> None:
    outcome: tuple[object, Exception | None]
    try:
        outcome = context.run(work), None
    except Exception as error:
        outcome = None, error
    # The loop may have closed while the handler was stuck.
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(finish, *outcome)
