"""The one connection that writes to a SQLite file. A transaction begins on the loop and commits on a thread.

No transaction needs a turn of the event loop while it holds the file's lock. An application that wrote to the
same file from that loop, with a blocking driver, would otherwise wait for a lock that cannot be given up
until it returns.
"""

import asyncio
import math
import random
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from time import perf_counter
from typing import Any, TypeAlias, TypeVar

from sqlalchemy import Engine

from wowquery_sql.fields import Rows
from wowquery_sql.sqlite.connection import FORK_GUARD, SqliteConnection
from wowquery_sql.sqlite.errors import FAULTS, is_locked
from wowquery_sql.sqlite.wal import WalCheckpointer, wal_pragmas
from wowquery_sql.statements import Values
from wowquery_sql.stored.database import Command

T = TypeVar("T")

SyncFetch: TypeAlias = Callable[[str, Values], Rows]
TransactionBody: TypeAlias = Callable[[SyncFetch], tuple[T, Sequence[Command]]]
"""A transaction's body. It runs brief statements on the loop, under the file's lock, and returns its result
and the commands to run on the thread."""

LONGEST_POLL = 0.003
"""The most seconds between a writer's tries for the file's lock."""

_CLOSE_WAIT = 2.0
_WAL_MODE = "PRAGMA journal_mode = WAL"
_PRAGMAS = (
    "busy_timeout = 0",
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = ON",
    "cache_size = -32768",
)


class WriteConnection:
    """Runs write transactions, one at a time. Inside `transaction` it serves as a `DdlConnection` too."""

    def __init__(self, engine: Engine, translate: Callable[[Exception], Exception]) -> None:
        self._connection = SqliteConnection(engine, [*_PRAGMAS, *wal_pragmas()])
        self._wal = WalCheckpointer(engine, self._connection)
        self._translate = translate
        self._lock = asyncio.Lock()
        self._work: asyncio.Future[Any] | None = None
        self._in_wal_mode = False
        self._closed = False

    def if_free(self) -> SqliteConnection | None:
        """The connection, if no write is using it, for a read that does not suspend."""
        return self._connection if self._in_wal_mode and not self._lock.locked() else None

    async def wait_until_free(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), self._lock:
                pass

    @asynccontextmanager
    async def transaction(self, lock_wait: float = math.inf) -> AsyncIterator["WriteConnection"]:
        """Wait for this process's other writes, and then up to `lock_wait` seconds for the file's lock."""
        await self._lock.acquire()
        try:
            await self._begin("BEGIN IMMEDIATE", lock_wait)
            yield self
        finally:
            self._end_after_work()

    async def fetch(self, sql: str, parameters: Values) -> Rows:
        try:
            return self._connection.fetch(sql, parameters)
        except FAULTS as error:
            raise self._translate(error) from error

    async def commit(self, commands: Sequence[Command] = ()) -> None:
        try:
            await self._on_thread(lambda: self._write(commands))
        except FAULTS as error:
            raise self._translate(error) from error

    async def run(self, work: TransactionBody[T]) -> T:
        """Run work inside `transaction`, and commit if there is anything to commit."""
        driver = self._connection.driver
        changes = driver.total_changes
        try:
            result, commands = work(self._connection.fetch)
        except FAULTS as error:
            raise self._translate(error) from error
        if commands or driver.total_changes != changes:
            await self.commit(commands)
        return result

    async def between_writes(self, work: Callable[[SqliteConnection, WalCheckpointer], T]) -> T:
        """Run work on the connection's thread, with no transaction open."""

        def released() -> T:
            try:
                return work(self._connection, self._wal)
            finally:
                self._release_unless_open()

        await self._lock.acquire()
        try:
            await self._begin("SELECT 1", math.inf)
            return await self._on_thread(released)
        except FAULTS as error:
            raise self._translate(error) from error
        finally:
            self._end_after_work()

    async def close(self) -> None:
        self._closed = True
        if (work := self._work) is not None:
            await asyncio.wait([work], timeout=_CLOSE_WAIT)
            if self._work is work:
                self._connection.interrupt(work)
        async with self._lock:
            await self._wal.close()
            await self._connection.close()

    async def _begin(self, statement: str, wait: float) -> None:
        """Run the first statement, polling for the file's lock.

        SQLite's own wait would hold a thread that cannot be cancelled.
        """
        connection, deadline = self._connection, perf_counter() + wait
        while True:
            if self._closed:
                raise self._translate(sqlite3.ProgrammingError("the store is closed"))
            try:
                if not FORK_GUARD.pending:
                    connection.claim()
                    if not self._in_wal_mode:
                        await self._on_thread(lambda: connection.fetch(_WAL_MODE), releases=False)
                        self._in_wal_mode = True
                    connection.fetch(statement)
                    return
            except sqlite3.Error as error:
                connection.release()
                if not is_locked(error) or perf_counter() > deadline:
                    raise self._translate(error) from error
            await asyncio.sleep(random.uniform(0.0005, LONGEST_POLL))

    def _end_after_work(self) -> None:
        """Roll back and let the next write in, once the thread has finished."""
        if self._work is None or self._work.done():
            self._end()
        else:
            self._work.add_done_callback(lambda _: self._end())

    def _end(self) -> None:
        try:
            # If the loop's shutdown cancelled the work, its thread may be half-way: closing rolls it back.
            if self._connection.in_use and not (self._work and self._work.cancelled()):
                self._connection.driver.rollback()
        finally:
            self._work = None
            self._connection.release()
            self._lock.release()

    async def _on_thread(self, work: Callable[[], T], *, releases: bool = True) -> T:
        self._work = started = self._connection.start(work, releases=releases)
        return await self._connection.finish(started)

    def _write(self, statements: Sequence[Command]) -> None:
        driver = self._connection.driver
        try:
            with driver:
                for sql, parameters in statements:
                    driver.execute(sql, parameters)
            self._wal.after_commit()
        finally:
            self._release_unless_open()

    def _release_unless_open(self) -> None:
        # An interrupt may have stopped the rollback too.
        if not self._connection.driver.in_transaction:
            self._connection.release()
