"""Runs blocking calls on daemon threads: a database driver's (`Worker`), and named queries' handlers.

The standard executor will not do. It refuses work once the main thread has ended, which is before a blocking
plane is closed, and a call that hangs, as on a lost server, would keep the process from exiting.
"""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_STOP_WAIT = 2.0
_FORK_WAIT = 2.0


class Job(Generic[T]):
    """One call to make on a thread, and then its result or error."""

    __slots__ = ("_error", "_result", "_work", "ended", "on_end")
    _result: T

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._error: Exception | None = None
        self.on_end: Callable[[Job[T]], object] | None = None
        """Called with the job, on its thread, when the work ends, to wake an event loop."""
        self.ended = threading.Lock()
        """Released once, when the work ends."""
        self.ended.acquire()

    def run(self) -> None:
        """Make the call. Only a pool's thread does this."""
        try:
            self._result = self._work()
        except Exception as error:
            self._error = error
        except BaseException as error:
            # As it is, it would end the loop or pass for a cancellation.
            self._error = RuntimeError(f"it raised {type(error).__name__}")
        self.ended.release()
        if self.on_end is not None:
            # The loop may have closed while the work was stuck.
            with suppress(RuntimeError):
                self.on_end(self)

    def result(self) -> T:
        """Return what the ended work returned, or raise what it raised."""
        if self._error is not None:
            raise self._error
        return self._result


class ThreadPool:
    """Daemon threads that take jobs from one queue, first in, first out."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: SimpleQueue[Job[Any] | None] = SimpleQueue()
        self._size = 0

    def submit(self, job: Job[Any], threads: int = 0) -> None:
        """Queue a job. If the pool has fewer than so many `threads`, it first starts one."""
        if self._size < threads:
            self.add_thread()
        self._jobs.put(job)

    def add_thread(self) -> None:
        """Start one more thread."""
        threading.Thread(target=_run_jobs, args=[self._jobs], name=self._name, daemon=True).start()
        self._size += 1

    def close(self) -> None:
        """Have the threads end after the jobs that are queued, without waiting for that."""
        for _ in range(self._size):
            self._jobs.put(None)
        self._size = 0


def _run_jobs(jobs: SimpleQueue[Job[Any] | None]) -> None:
    while job := jobs.get():
        job.run()
        # An idle thread must not keep data alive: it may be erased.
        del job


class Worker:
    """A pool of one thread, for a driver that blocks: calls run one at a time, and are awaited."""

    def __init__(self, name: str) -> None:
        self._pool = ThreadPool(name)
        self._pool.add_thread()

    def call(self, function: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        """Queue a call at once, without waiting for the loop's next turn.

        Cancelling the future skips a call that has not begun, and leaves one that has to run on.
        """
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        job = Job(partial(_call_unless_cancelled, future, function, arguments))
        job.on_end = lambda ended: loop.call_soon_threadsafe(_resolve, future, ended)
        self._pool.submit(job)
        return future

    async def stop(self, last: Callable[[], None] = lambda: None) -> None:
        """End the thread after one last call, which is not waited for if an earlier one hangs."""
        future = self.call(last)
        self._pool.close()
        await asyncio.wait([future], timeout=_STOP_WAIT)


def _call_unless_cancelled(
    future: asyncio.Future[T], function: Callable[..., T], arguments: tuple[object, ...]
) -> Any:
    if future.cancelled():
        return None
    with _RUNNING:
        return function(*arguments)


def _resolve(future: asyncio.Future[T], job: Job[T]) -> None:
    if not future.done():
        try:
            future.set_result(job.result())
        except Exception as error:
            future.set_exception(error)


class _RunningCalls:
    """The workers' calls that are running, for which a fork waits a while.

    A child process would never get a lock that one of them holds, such as SQLite's.
    """

    def __init__(self) -> None:
        self._fork_lock = threading.Lock()
        self._threads: set[int] = set()

    def __enter__(self) -> None:
        with self._fork_lock:
            self._threads.add(threading.get_ident())

    def __exit__(self, *exception: object) -> None:
        self._threads.discard(threading.get_ident())

    def before_fork(self) -> None:
        self._fork_lock.acquire()
        deadline = time.monotonic() + _FORK_WAIT
        while self._threads - {threading.get_ident()} and time.monotonic() < deadline:
            time.sleep(0.001)

    def in_parent(self) -> None:
        self._fork_lock.release()

    def in_child(self) -> None:
        self._threads.clear()
        self._fork_lock.release()


_RUNNING = _RunningCalls()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_RUNNING.before_fork, after_in_parent=_RUNNING.in_parent, after_in_child=_RUNNING.in_child
    )
