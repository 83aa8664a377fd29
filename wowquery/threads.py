"""A thread for a source that blocks."""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_STOP_WAIT = 2.0
_FORK_WAIT = 2.0


class _RunningCalls:
    """Has a fork wait for them, as a child would never get a lock that one holds, such as SQLite's."""

    def __init__(self) -> None:
        self._gate = threading.Lock()
        self._threads: set[int] = set()

    def __enter__(self) -> None:
        with self._gate:
            self._threads.add(threading.get_ident())

    def __exit__(self, *exception: object) -> None:
        self._threads.discard(threading.get_ident())

    def before_fork(self) -> None:
        self._gate.acquire()
        deadline = time.monotonic() + _FORK_WAIT
        while self._threads - {threading.get_ident()} and time.monotonic() < deadline:
            time.sleep(0.001)

    def in_parent(self) -> None:
        self._gate.release()

    def in_child(self) -> None:
        self._threads.clear()
        self._gate.release()


_RUNNING = _RunningCalls()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_RUNNING.before_fork, after_in_parent=_RUNNING.in_parent, after_in_child=_RUNNING.in_child
    )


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
                    with _RUNNING:
                        result = function()
                    outcome.set_result(result)
                except Exception as error:
                    outcome.set_exception(error)
                except BaseException as error:
                    # As it is, it would end the loop or pass for a cancellation.
                    outcome.set_exception(RuntimeError(f"it raised {type(error).__name__}"))
