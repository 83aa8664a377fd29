"""`Bridge`, through which a blocking object calls its async twin.

All the bridges of one plane share a `PlaneRunner`, which keeps the plane open on a loop thread.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Generic, NamedTuple, Protocol, TypeVar

from wowquery.api.blocking.loop_thread import LoopCaller, LoopThread
from wowquery.errors import PlaneClosed

R = TypeVar("R")
T = TypeVar("T")

_INHERITED: list[object] = []
"""What a parent process had open. Closing it, or letting it be collected, would end the parent's sessions."""


class Bridge(Generic[T]):
    """Lets blocking code call one async object, its target, on the plane's loop thread.

    It keeps the function that gives the target, and calls it again whenever the plane has been opened anew:
    after a fork or a `close`, the old target belongs to a loop that no longer runs.
    """

    def __init__(self, get_loop: Callable[[], LoopCaller], get_target: Callable[[], T]) -> None:
        self._get_loop = get_loop
        self._get_target = get_target
        self._connected: tuple[LoopCaller, T] | None = None

    def connect(self) -> tuple[LoopCaller, T]:
        """This process's loop thread and the target on it. The plane is opened if need be."""
        loop, connected = self._get_loop(), self._connected
        if connected is None or connected[0] is not loop:
            connected = self._connected = loop, self._get_target()
        return connected

    def call(self, work: Callable[[T], Awaitable[R]]) -> R:
        """Await `work(target)` on the loop, and block until it ends."""
        loop, target = self.connect()
        return loop.call(work, target)

    def iterate(self, start: Callable[[T], AsyncIterator[R]], batch_size: int = 500) -> Iterator[R]:
        """A blocking iterator over `start(target)`."""
        loop, target = self.connect()
        return loop.iterate(start(target), batch_size)

    def derive(self, get_target: Callable[[T], R]) -> "Bridge[R]":
        """A bridge to an object that the target gives. It is asked for at once, so a refusal raises here."""
        bridge = Bridge(self._get_loop, lambda: get_target(self.connect()[1]))
        bridge.connect()
        return bridge


class Opening(NamedTuple):
    """Where a plane is open. Each `open` makes a new one."""

    pid: int
    loop: asyncio.AbstractEventLoop


class _PlaneLifecycle(Protocol):
    """The methods of `QueryPlane` that begin and end its work."""

    @property
    def opening(self) -> Opening | None: ...
    async def open(self) -> object: ...
    async def close(self) -> None: ...
    def abandon(self) -> object: ...


class PlaneRunner:
    """Keeps a plane open on a loop thread: from its first use, anew in a forked child, and until exit.

    A plane that something else has opened is called where it runs, and is neither closed nor opened again.
    """

    def __init__(self, plane: _PlaneLifecycle, import_models: Callable[[], object]) -> None:
        self._plane = plane
        self._import_models = import_models
        self._loop: LoopThread | None = None
        self._borrowed: tuple[Opening, LoopCaller] | None = None
        self._pid = os.getpid()
        self._closed = False
        # By process id, since a fork can copy a lock that another thread holds.
        self._locks: dict[int, threading.Lock] = {}

    def loop(self) -> LoopCaller:
        """The loop on which the plane is open. The first call in each process opens it."""
        loop = self._loop
        if loop is not None and self._pid == os.getpid():
            return loop
        with self._process_lock():
            if self._closed:
                raise PlaneClosed("the plane is closed")
            if self._loop is None and (opening := self._plane.opening) and opening.pid == os.getpid():
                if self._borrowed is None or self._borrowed[0] is not opening:
                    self._borrowed = opening, LoopCaller(opening.loop)
                return self._borrowed[1]
            if self._borrowed is not None:
                raise PlaneClosed("the plane is closed")
            if self._loop is None:
                # On the loop's thread this would hang, if the caller is importing one of those modules.
                self._import_models()
                loop = LoopThread()
                try:
                    loop.call(self._plane.open)
                except BaseException:
                    loop.call(self._plane.close)
                    loop.close()
                    raise
                self._loop = loop
                atexit.register(self.close)
            return self._loop

    def open(self) -> None:
        """Open the plane now, even if it has been closed."""
        self._closed, self._borrowed = False, None
        self.loop()

    def close(self) -> None:
        """Close the plane and end its thread. Only `open` opens it again."""
        with self._process_lock():
            loop, self._closed = self._loop, True
            atexit.unregister(self.close)
            if loop is not None:
                try:
                    # Meanwhile a subscription's handler may still use the plane.
                    loop.call(self._plane.close)
                finally:
                    self._loop = None
                    loop.close()

    def _process_lock(self) -> threading.Lock:
        """The lock for opening and closing. A forked child first lets go of what its parent had open."""
        lock = self._locks.setdefault(os.getpid(), threading.Lock())
        with lock:
            if self._pid != os.getpid():
                _INHERITED.append((self._loop, self._plane.abandon()))
                self._loop, self._borrowed, self._pid = None, None, os.getpid()
        return lock
