"""A background task that makes a pass at intervals, or at once when it is woken."""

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
_EAGER_INTERVAL = 0.01


def log_stop(message: str, error: BaseException) -> None:
    """With the place of the first cause, but not its text, which may quote a sensitive value."""
    while error.__cause__ is not None:
        error = error.__cause__
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("%s\n%s%s", message, frames, type(error).__name__)


async def together(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Runs them at once, so that one folds while the store writes for another. A failure ends them all."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        if running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running)


class Poll:
    def __init__(self, name: str, work: Callable[[], Awaitable[None]], interval: float | None = None) -> None:
        """With no interval it makes a pass only when it is woken or waited for."""
        self._name = name
        self._work = work
        self._interval = interval
        self._woken = asyncio.Event()
        self._progress = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._stopped = False
        self.waiters = 0
        self.failure: BaseException | None = None
        """Why the last pass failed. The next one is made all the same."""

    def start(self) -> None:
        self._task = asyncio.create_task(self._run(), name=f"wowquery {self._name}", context=Context())

    async def stop(self) -> None:
        self._stopped = True
        self.announce()
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    def wake(self) -> None:
        self._woken.set()

    def announce(self) -> None:
        """Have those who wait look again."""
        self._progress.set()
        self._progress.clear()

    async def announced(self) -> None:
        await self._progress.wait()

    async def until(self, done: Callable[[], bool]) -> None:
        """Wait, and meanwhile have passes made often."""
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
                async with asyncio.timeout(_EAGER_INTERVAL if self.waiters else self._interval):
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
