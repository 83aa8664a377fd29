"""Closes every connection before a fork. Each opens again when it is next used.

SQLite keeps a record of the file locks that its process holds. A child inherits the record but not the locks,
so even its own new connections would write unprotected.
"""

import asyncio
import os
import threading
import time
from typing import Protocol

_WAIT = 5.0


class Closable(Protocol):
    file: str
    in_use: bool
    on_thread: bool
    """Its own thread will release it, with no help from the loop."""

    def disconnect(self) -> None: ...


class ForkGuard:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        """Held through a fork, and to put a connection in use."""
        self.connected: set[Closable] = set()
        self.pending = False
        """A fork is waiting, so no long work should begin."""
        self.inherited: set[str] = set()
        """The files that this process must not open."""

    def before(self) -> None:
        self.pending = True
        deadline = time.monotonic() + _WAIT
        self.lock.acquire()
        while self._worth_waiting() and time.monotonic() < deadline:
            self.lock.release()
            time.sleep(0.001)
            self.lock.acquire()
        for each in list(self.connected):
            if not each.in_use:
                each.disconnect()

    def after(self) -> None:
        self.pending = False
        self.lock.release()

    def in_child(self) -> None:
        self.inherited |= {each.file for each in self.connected}
        self.after()

    def _worth_waiting(self) -> bool:
        """A loop that is forking cannot finish its own work meanwhile."""
        from_loop = asyncio._get_running_loop() is not None
        return any(each.in_use and (each.on_thread or not from_loop) for each in list(self.connected))


FORKS = ForkGuard()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=FORKS.before, after_in_parent=FORKS.after, after_in_child=FORKS.in_child)
