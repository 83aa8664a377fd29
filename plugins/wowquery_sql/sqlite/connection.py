"""One SQLite connection, which runs a statement on the event loop if that is quick, and on a thread if not.

`ForkGuard` closes every such connection before the process forks.
"""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any, Self, TypeVar, cast

from sqlalchemy import Engine, PoolProxiedConnection

from wowquery import DecodeFailed, StorageUnavailable
from wowquery.spi.plan import fold_case
from wowquery.spi.store import ValueType
from wowquery.threads import Worker
from wowquery_sql.fields import Rows
from wowquery_sql.sqlite.dataset_values import sql_key
from wowquery_sql.sqlite.numbers import FUNCTIONS
from wowquery_sql.statements import Values
from wowquery_sql.text import escape, unescape

T = TypeVar("T")

LOOP_BUDGET = 0.003
"""Seconds that a read may keep the loop: enough for a page on a busy machine. On a thread it would cost
several times as much, since the GIL has to be won back for each row."""

_STEPS_BETWEEN_CHECKS = 400
_INTERRUPT_AGAIN = 0.005
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    "wow_fold": lambda text: text and fold_case(text),
    "wow_escape": escape,
    "wow_unescape": unescape,
}

_FORK_WAIT = 5.0
"""Seconds for which a fork waits for the connections that are in use."""


class SqliteConnection:
    """A sqlite3 connection with its own thread. It connects when it is first claimed, and again after a fork.

    Use it only between `claim` and `release`, or inside `with`.
    """

    driver: sqlite3.Connection

    def __init__(self, engine: Engine, pragmas: Sequence[str]) -> None:
        self.file = str(engine.url.database)
        self.in_use = False
        self.on_thread = False
        """Whether its own thread will release it, with no help from the loop."""
        self._engine = engine
        self._pragmas = pragmas
        self._pooled: PoolProxiedConnection | None = None
        self._worker: Worker | None = None
        self._deadline = 0.0
        self._decode_failure: str | None = None

    def claim(self) -> Self:
        """Mark it as in use, so that a fork does not close it, and connect if need be."""
        self._mark_in_use()
        if self._pooled is None:
            try:
                self._connect()
            except BaseException:
                self.disconnect()
                self.release()
                raise
        return self

    def release(self, *exception: object) -> None:
        self.in_use = self.on_thread = False

    __enter__, __exit__ = claim, release

    async def close(self) -> None:
        self._mark_in_use()
        if self._worker is None:
            self.disconnect()
        else:
            await self._worker.call(self.disconnect)
            await self._worker.stop()

    def disconnect(self) -> None:
        pooled, self._pooled = self._pooled, None
        if pooled is not None:
            # The last connection to close writes the WAL back, unless an interrupt is still pending on it.
            with suppress(sqlite3.Error):
                self.fetch("SELECT 1")
            pooled.invalidate()
        FORK_GUARD.connected.discard(self)

    def fetch(self, sql: str, parameters: Values = ()) -> Rows:
        """Run a statement on the calling thread."""
        try:
            return self.driver.execute(sql, parameters).fetchall()
        except sqlite3.OperationalError:
            failure, self._decode_failure = self._decode_failure, None
            if failure is None:
                raise
            raise DecodeFailed(failure) from None

    def fetch_briefly(self, sql: str, parameters: Values) -> Rows | None:
        """Run a read on the event loop. Returns `None` if it was stopped for overrunning `LOOP_BUDGET`."""
        driver = self.driver
        driver.set_progress_handler(self._overdue, _STEPS_BETWEEN_CHECKS)
        self._deadline = perf_counter() + LOOP_BUDGET
        try:
            return self.fetch(sql, parameters)
        except sqlite3.DatabaseError:
            # Go by the clock, since a virtual table that is interrupted reports an error code of its own.
            if self._overdue():
                return None
            raise
        finally:
            driver.set_progress_handler(None, 0)

    def start(self, work: Callable[[], T], *, releases: bool = True) -> asyncio.Future[T]:
        """Start work on the connection's own thread. `releases` says that it releases the connection."""
        self.on_thread = releases
        self._worker = self._worker or Worker("wowquery-sqlite")
        future = self._worker.call(work)
        # Nobody waits for work that was interrupted, so mark its exception as retrieved.
        future.add_done_callback(lambda done: done.cancelled() or done.exception())
        return future

    async def finish(self, work: asyncio.Future[T]) -> T:
        """Wait for started work, and interrupt it if the wait is cancelled."""
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            self.interrupt(work)
            raise

    def interrupt(self, work: asyncio.Future[Any]) -> None:
        """Interrupt the work's statement, again and again until the work has ended."""
        # A loop that is shut down cancels the future, and its thread goes on.
        if not work.done() or work.cancelled():
            with FORK_GUARD.lock, suppress(sqlite3.ProgrammingError):
                if self._pooled is not None:
                    self.driver.interrupt()
        if not work.done():
            # An interrupt is lost if the statement has not begun.
            work.get_loop().call_later(_INTERRUPT_AGAIN, self.interrupt, work)

    def _mark_in_use(self) -> None:
        with FORK_GUARD.lock:
            self.in_use = True
            FORK_GUARD.connected.add(self)

    def _connect(self) -> None:
        if self.file in FORK_GUARD.inherited:
            raise StorageUnavailable(
                f"this process was forked while {self.file} was being read or written, so SQLite cannot lock "
                "it here: fork while the plane is idle, or start processes with `spawn`"
            )
        pooled = self._engine.raw_connection()
        self.driver, self._pooled = cast(sqlite3.Connection, pooled.driver_connection), pooled
        for name, function in {**_FUNCTIONS, "wow_key": self._key}.items():
            self.driver.create_function(name, -1, function, deterministic=True)
        for pragma in self._pragmas:
            self.fetch(f"PRAGMA {pragma}")

    def _key(self, value: object, type_: ValueType, message: str) -> Any:
        try:
            return sql_key(type_, value)
        except ValueError:
            # The driver drops what a function raises.
            self._decode_failure = message
            raise

    def _overdue(self) -> bool:
        return perf_counter() > self._deadline


class ForkGuard:
    """Closes every connection before a fork. Each opens again when it is next used.

    SQLite keeps a record of the file locks that its process holds. A child inherits the record but not the
    locks, so even its own new connections would write unprotected.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        """Held through a fork, and to put a connection in use."""
        self.connected: set[SqliteConnection] = set()
        self.pending = False
        """A fork is waiting, so no long work should begin."""
        self.inherited: set[str] = set()
        """The files that this process must not open."""

    def before(self) -> None:
        """Wait a while for the connections that are in use, and close all that are not."""
        self.pending = True
        deadline = time.monotonic() + _FORK_WAIT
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
        """Bar the child from the files whose connections could not be closed."""
        self.inherited |= {each.file for each in self.connected}
        self.after()

    def _worth_waiting(self) -> bool:
        """Whether a connection in use may yet be released. A loop that is forking cannot finish its work."""
        from_loop = False
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            from_loop = True
        return any(each.in_use and (each.on_thread or not from_loop) for each in list(self.connected))


FORK_GUARD = ForkGuard()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=FORK_GUARD.before, after_in_parent=FORK_GUARD.after, after_in_child=FORK_GUARD.in_child
    )
