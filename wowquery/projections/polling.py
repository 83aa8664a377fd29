"""The background tasks of the write side: how they are run, woken and awaited, and how they log failures."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

from wowquery.errors import PlaneClosed

T = TypeVar("T")

logger = logging.getLogger("wowquery.feed")

HEARTBEAT = 20.0
"""Seconds between a process's notes that it uses a generation."""
IN_USE_FOR = HEARTBEAT * 6
"""Seconds after the last such note for which a generation counts as used."""
_INTERVAL_WHILE_AWAITED = 0.01


class Poll:
    """A background task that calls `work` at intervals, or at once when it is woken. Each call is a *pass*.

    With no interval it makes a pass only when it is woken or waited for. A pass that fails does not end it.
    """

    def __init__(self, name: str, work: Callable[[], Awaitable[None]], interval: float | None = None) -> None:
        self._name = name
        self._work = work
        self._interval = interval
        self._woken = asyncio.Event()
        self._progress = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._stopped = False
        self.waiters = 0
        """How many calls are waiting in `until`."""
        self.failure: BaseException | None = None
        """Why the last pass failed. The next one is made all the same."""

    def start(self) -> None:
        """Begin the task, unless it has been begun or stopped."""
        if self._task is None and not self._stopped:
            self._task = asyncio.create_task(self._run(), name=f"wowquery {self._name}", context=Context())

    async def stop(self) -> None:
        """Cancel the task and wait for it. Whoever waits in `until` gets `PlaneClosed`."""
        self._stopped = True
        self.announce()
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    def wake(self) -> None:
        """Have a pass made now, or right after the one that is under way."""
        self._woken.set()

    def wake_after(self, seconds: float) -> None:
        """Have a pass made after a while. This takes the place of an earlier call's."""
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self.wake)

    def announce(self) -> None:
        """Tell whoever waits in `until` or `announced` that something has changed."""
        self._progress.set()
        self._progress.clear()

    async def announced(self) -> None:
        """Wait for the next `announce`."""
        await self._progress.wait()

    async def until(self, done: Callable[[], bool]) -> None:
        """Wait until `done()` holds, which is asked at each `announce`. Passes are made often meanwhile."""
        self.waiters += 1
        self.wake()
        try:
            while not done():
                if self._stopped:
                    raise PlaneClosed("the plane was closed during the call")
                await self.announced()
        finally:
            self.waiters -= 1

    async def _run(self) -> None:
        # A store that fails while it cleans up raises its own error in the place of the cancellation.
        while self._task is not None and not self._task.cancelling():
            with suppress(TimeoutError):
                async with asyncio.timeout(_INTERVAL_WHILE_AWAITED if self.waiters else self._interval):
                    await self._woken.wait()
            self._woken.clear()
            try:
                await self._work()
            except (KeyboardInterrupt, SystemExit, GeneratorExit):
                raise
            except BaseException as error:
                if self._task.cancelling() and isinstance(error, asyncio.CancelledError):
                    raise
                if self.failure is None:
                    logger.warning("%s failed and will keep trying", self._name, exc_info=error)
                self.failure = error
            else:
                self.failure = None


async def run_concurrently(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run coroutines at once, and return their results. If one fails, the others are cancelled.

    Followers are run so, in order that one folds while the store writes for another.
    """
    tasks = [asyncio.create_task(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        if running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running)


def log_without_cause_text(message: str, error: BaseException) -> None:
    """Log an error with the traceback and class of its root cause.

    The cause's text is left out, since it may quote a sensitive value.
    """
    while error.__cause__ is not None:
        error = error.__cause__
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("%s\n%s%s", message, frames, type(error).__name__)
