"""A thread for a source that blocks."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_STOP_WAIT = 2.0


class Worker:
    """Runs calls one at a time.

    An executor would refuse work once the main thread has ended, which is before a blocking plane is closed,
    and a call that hangs on a lost server would keep the process from exiting.
    """

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def call(self, function: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        """It starts at once, without waiting for the loop's next turn."""
        outcome: Future[T] = Future()
        self._calls.put((outcome, partial(function, *arguments)))
        return asyncio.wrap_future(outcome)

    async def stop(self, last: Callable[[], None] = lambda: None) -> None:
        """End the thread after one last call, which is not waited for if an earlier one hangs."""
        outcome: Future[None] = Future()
        self._calls.put((outcome, last))
        self._calls.put(None)
        await asyncio.wait([asyncio.wrap_future(outcome)], timeout=_STOP_WAIT)

    def _run(self) -> None:
        for outcome, function in iter(self._calls.get, None):
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(function())
                except Exception as error:
                    outcome.set_exception(error)
                except BaseException as error:
                    # As it is, it would end the loop or pass for a cancellation.
                    outcome.set_exception(RuntimeError(f"it raised {type(error).__name__}"))
