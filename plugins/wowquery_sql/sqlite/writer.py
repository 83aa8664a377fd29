"""Write transactions, one at a time. Each begins and reads on the loop, and commits on a thread.

None needs a turn of the loop while it holds the file's lock. An application that wrote to the same file from
that loop, with a blocking driver, would otherwise wait for a lock that cannot be given up until it returns.
"""

import asyncio
import random
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache
from itertools import chain
from time import perf_counter
from typing import Any, TypeVar

from sqlalchemy import Engine

from wowquery_sql.bindings import Rows
from wowquery_sql.sqlite import checkpoints
from wowquery_sql.sqlite.connection import Connection
from wowquery_sql.sqlite.dialect import SqliteDialect
from wowquery_sql.sqlite.errors import FAULTS, is_locked
from wowquery_sql.sqlite.forks import FORKS
from wowquery_sql.statements import Values
from wowquery_sql.stored.database import Batch, Command, Insert

T = TypeVar("T")

LOCK_WAIT = 120.0
"""Seconds to wait for another process's write, which may be the building of an index."""

_WAL = "PRAGMA journal_mode = WAL"
_ROWS_PER_STATEMENT = (128, 32, 8, 2, 1)
_SETTINGS = (
    "busy_timeout = 0",
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = ON",
    "cache_size = -32768",
)


class Writer:
    """It is also the session of whoever holds its turn."""

    def __init__(self, engine: Engine, translate: Callable[[Exception], Exception]) -> None:
        self.seconds = 0.0
        """What the current session has spent in the store."""
        self._connection = Connection(engine, [*_SETTINGS, *checkpoints.settings()])
        self._checkpoints = checkpoints.Checkpoints(engine, self._connection)
        self._translate = translate
        self._turn = asyncio.Lock()
        self._work: asyncio.Future[Any] | None = None
        self._in_wal_mode = False
        self._closed = False

    @asynccontextmanager
    async def session(self) -> AsyncIterator["Writer"]:
        await self._turn.acquire()
        try:
            if self._closed:
                raise self._translate(sqlite3.ProgrammingError("the store is closed"))
            await self._begin()
            self.seconds = 0.0
            yield self
        finally:
            if self._work is None or self._work.done():
                self._end()
            else:
                self._work.add_done_callback(lambda _: self._end())

    async def fetch(self, sql: str, parameters: Values) -> Rows:
        started = perf_counter()
        try:
            return self._connection.fetch(sql, parameters)
        except FAULTS as error:
            raise self._translate(error) from error
        finally:
            self.seconds += perf_counter() - started

    async def commit(
        self, commands: Sequence[Command] = (), batches: Sequence[Batch] = (), *, erases: bool = False
    ) -> None:
        started = perf_counter()
        statements = [*commands, *chain.from_iterable(map(_inserts, batches))]
        try:
            await self._on_thread(lambda: self._write(statements, erases))
        except FAULTS as error:
            raise self._translate(error) from error
        finally:
            self.seconds += perf_counter() - started

    async def close(self) -> None:
        async with self._turn:
            self._closed = True
            await self._checkpoints.close()
            await self._connection.close()

    async def _begin(self) -> None:
        """Polls, as SQLite's own wait does, but without holding a thread that cannot be cancelled."""
        connection, deadline = self._connection, perf_counter() + LOCK_WAIT
        while True:
            try:
                if not FORKS.pending:
                    connection.claim()
                    if not self._in_wal_mode:
                        await self._on_thread(lambda: connection.fetch(_WAL), releases=False)
                        self._in_wal_mode = True
                    connection.fetch("BEGIN IMMEDIATE")
                    return
            except sqlite3.Error as error:
                connection.release()
                if not is_locked(error) or perf_counter() > deadline:
                    raise self._translate(error) from error
            await asyncio.sleep(random.uniform(0.0005, 0.003))

    def _end(self) -> None:
        try:
            # If the loop's shutdown cancelled the work, its thread may be half-way: closing rolls it back.
            if self._connection.in_use and not (self._work and self._work.cancelled()):
                self._connection.driver.rollback()
        finally:
            self._work = None
            self._connection.release()
            self._turn.release()

    async def _on_thread(self, work: Callable[[], T], *, releases: bool = True) -> T:
        self._work = started = self._connection.start(work, releases=releases)
        return await self._connection.finish(started)

    def _write(self, statements: Sequence[Command], erases: bool) -> None:
        driver = self._connection.driver
        try:
            with driver:
                for sql, parameters in statements:
                    driver.execute(sql, parameters)
            self._checkpoints.after_commit(erased=erases)
        finally:
            # An interrupt may have stopped the rollback too.
            if not driver.in_transaction:
                self._connection.release()


def _inserts(batch: Batch) -> Iterator[Command]:
    """Many rows to a statement, since the thread has to win the GIL back after each."""
    width, values = len(batch.columns), list(chain.from_iterable(zip(*batch.columns, strict=True)))
    start = 0
    for rows in _ROWS_PER_STATEMENT:
        while (end := start + rows * width) <= len(values):
            yield Command(_insert_sql(batch.insert, rows), values[start:end])
            start = end


@lru_cache(maxsize=1024)
def _insert_sql(insert: Insert, rows: int) -> str:
    # By hand, since SQLAlchemy would take tens of milliseconds over thousands of parameters.
    quote = SqliteDialect.sql.identifier_preparer.quote
    row = f"({', '.join('?' * len(insert.columns))})"
    columns = ", ".join(map(quote, insert.columns))
    # FAIL spares a journal for each statement. After a failure the whole transaction is rolled back anyway.
    sql = f"INSERT OR FAIL INTO {quote(insert.table.name)} ({columns}) VALUES {', '.join([row] * rows)}"
    if not insert.key:
        return sql
    updates = ", ".join(
        f"{quote(name)} = excluded.{quote(name)}" for name in insert.columns if name not in insert.key
    )
    return f"{sql} ON CONFLICT ({', '.join(map(quote, insert.key))}) DO UPDATE SET {updates}"
