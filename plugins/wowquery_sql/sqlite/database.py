"""`SqliteDatabase`, which runs a store's statements on the connections to one SQLite file.

Writes take turns on one `WriteConnection`. A read is tried on the event loop, and moves to a thread if it is
slow. A file on a network share is never written.
"""

import asyncio
import math
import os
import re
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar

import sqlalchemy as sa
from cachetools import LRUCache
from sqlalchemy import Engine

from wowquery import OutcomeUnknown, StorageUnavailable
from wowquery.spi.store import StoreContext
from wowquery_sql.fields import Rows
from wowquery_sql.sqlite.connection import FORK_GUARD, LOOP_BUDGET, SqliteConnection
from wowquery_sql.sqlite.errors import FAULTS, is_locked, translated
from wowquery_sql.sqlite.storage import SqliteStorage
from wowquery_sql.sqlite.wal import WalCheckpointer
from wowquery_sql.sqlite.write_connection import LONGEST_POLL, TransactionBody, WriteConnection
from wowquery_sql.statements import Values
from wowquery_sql.stored.database import Command, DdlConnection, TableUsage
from wowquery_sql.stored.ddl import inspect_table
from wowquery_sql.stored.storage import IndexDefinition

T = TypeVar("T")

LOCK_WAIT = 120.0
"""Seconds for which a change of tables waits for another process, which may be building an index."""

_BRIEF_CHANGE = 0.05
"""Seconds within which a change of tables holds up no one noticeably."""
_DDL_BURST = 0.5
"""Seconds after a table is made in which more are likely to follow."""
_STORAGE = SqliteStorage()

_LOOP_PRAGMAS = "busy_timeout = 0", "query_only = ON", "cache_size = -16384"
_THREAD_PRAGMAS = "busy_timeout = 5000", "query_only = ON", "cache_size = -8192"
_RUNS_ON_THREAD = 16
"""How often a slow statement runs on a thread before the loop is tried again. Threads that compete for the
GIL make a quick statement look slow."""

MOUNT_TABLE = Path("/proc/self/mounts")

_NETWORK = re.compile(r"nfs4?|cifs|smb3|ceph|lustre|afs|fuse\.(sshfs|glusterfs|gcsfuse|s3fs|rclone)")


class SqliteDatabase:
    """The `SqlDatabase` of one SQLite file."""

    schema = None

    def __init__(self, file: Path, context: StoreContext, *, read_only: bool = False) -> None:
        self._file = file
        self._context = context
        connect = partial(
            sqlite3.connect,
            f"{file.as_uri()}?mode={'ro' if read_only else 'rwc'}",
            uri=True,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(file)), poolclass=sa.NullPool, creator=connect
        )
        self._readers: ReadConnections | None = None
        self._writer: WriteConnection | None = None
        self._network_share: str | None = None
        self._last_ddl_at = self._yield_at = -math.inf

    async def open(self) -> None:
        self._network_share = _network_file_system(self._file)
        self._writer = WriteConnection(self._engine, self._translate)
        self._readers = ReadConnections(
            self._engine, self._context.properties.pool_size, self._writer.if_free
        )

    async def close(self) -> None:
        readers, writer, self._readers, self._writer = self._readers, self._writer, None, None
        if readers is not None:
            await readers.close()
        if writer is not None:
            await writer.close()

    async def fetch(self, sql: str, parameters: Values, fresh: bool) -> Rows:
        return await self._read(sql, parameters, None, False)

    async def read(self, sql: str, parameters: Values, *, fresh: bool = True, urgent: bool = False) -> Rows:
        try:
            return await self._read(sql, parameters, self._context.write_timeout, urgent)
        except TimeoutError:
            raise self._timeout_error(StorageUnavailable, "a read did not end") from None

    async def plan(self, sql: str, parameters: Values, fresh: bool) -> Sequence[str]:
        # EXPLAIN alone does not notice a changed schema. A real read does, and new text is planned anew.
        [(version,)] = await self.fetch("SELECT schema_version FROM pragma_schema_version", (), fresh)
        depths, lines = {0: -1}, []
        for node, parent, _, detail in await self.fetch(
            f"EXPLAIN QUERY PLAN {sql} -- {version}", parameters, fresh
        ):
            depths[node] = depths.get(parent, -1) + 1
            lines.append("  " * depths[node] + detail)
        return lines

    async def execute(self, sql: str, parameters: Values) -> Rows:
        return await self.write(lambda fetch: (fetch(sql, parameters), ()))

    async def write(
        self, work: TransactionBody[T], *, append: bool = False, changes_tables: bool = False
    ) -> T:
        """Run the work in one transaction, within the write timeout.

        If it `changes_tables`, the timeout bounds only its wait for the lock. An `append` reports how long it
        took.
        """
        writer, began = self._writable(), None
        try:
            async with asyncio.timeout(self._context.write_timeout) as limit, writer.transaction():
                began = perf_counter()
                if changes_tables:
                    limit.reschedule(None)
                return await writer.run(work)
        except TimeoutError:
            if began is None:
                raise self._timeout_error(
                    StorageUnavailable, "another write did not give up its lock"
                ) from None
            raise self._timeout_error(
                OutcomeUnknown, "a write, which may yet be stored, did not end"
            ) from None
        finally:
            if append and began is not None:
                self._context.on_append(perf_counter() - began, False)

    async def run_ddl(self, commands: Sequence[Command], unless_exists: str | None = None) -> None:
        self._last_ddl_at = perf_counter()
        async with self.ddl_connection() as connection:
            if not await connection.fetch("SELECT 1 FROM pragma_table_info(?)", [unless_exists]):
                await connection.commit(commands)

    async def add_indexes(self, table: str, indexes: Sequence[IndexDefinition], usage: TableUsage) -> None:
        for index in indexes:
            statements = [*map(Command, index.statements(self._context.properties.prefix))]
            async with self.ddl_connection() as connection:
                began = perf_counter()
                found = await inspect_table(connection.fetch, _STORAGE, table, companions=index.in_companion)
                if not found.has(index):
                    await connection.commit(statements)
            if perf_counter() - began > _BRIEF_CHANGE:
                # Other processes' writers poll for the lock.
                await asyncio.sleep(2 * LONGEST_POLL)

    def ddl_connection(self) -> AbstractAsyncContextManager[DdlConnection]:
        return self._writable().transaction(LOCK_WAIT)

    async def between_writes(self, work: Callable[[SqliteConnection, WalCheckpointer], T]) -> T:
        """Run work on the writer's thread, with no transaction open."""
        return await self._writable().between_writes(work)

    async def _read(self, sql: str, parameters: Values, timeout: float | None, urgent: bool) -> Rows:
        if (readers := self._readers) is None:
            raise self._closed_error()
        if perf_counter() > self._yield_at:
            # A read on the loop never suspends, so many would starve every other task.
            await asyncio.sleep(0)
            self._yield_at = perf_counter() + LOOP_BUDGET
        if timeout and perf_counter() < self._last_ddl_at + _DDL_BURST and self._writer is not None:
            # Wait for the write connection: any other would read the whole schema after each new table.
            await self._writer.wait_until_free(_BRIEF_CHANGE)
        try:
            rows = await readers.fetch(sql, parameters, timeout, urgent=urgent)
        except FAULTS as error:
            raise translated(error, self._context.name, self._file, query=True) from error
        if rows is None:
            raise self._closed_error()
        return rows

    def _writable(self) -> WriteConnection:
        if self._writer is None:
            raise self._closed_error()
        if self._network_share is not None:
            raise self._context.refusal(
                "url",
                f"{self._file} is on a network share ({self._network_share}), where writes from two "
                "machines corrupt it: move it to a local disk, with its -wal file if it has one, or use "
                "PostgreSQL",
            )
        return self._writer

    def _timeout_error(self, kind: type[StorageUnavailable], what: str) -> StorageUnavailable:
        return kind(
            f"wow.stores.{self._context.name} ({self._file}): {what} within wow.write-timeout "
            f"({self._context.write_timeout:g} s): look for a process that is stopped or in a transaction"
        )

    def _translate(self, error: Exception) -> Exception:
        return translated(error, self._context.name, self._file)

    def _closed_error(self) -> StorageUnavailable:
        return StorageUnavailable(f"wow.stores.{self._context.name} is closed")


class ReadConnections:
    """Runs reads: first on the event loop, within `LOOP_BUDGET`, and then on one of a few threads."""

    def __init__(
        self, engine: Engine, max_threads: int, writer: Callable[[], SqliteConnection | None]
    ) -> None:
        """`writer` gives the writer's connection while it is free."""
        self._writer = writer
        self._engine = engine
        self._on_loop = SqliteConnection(engine, _LOOP_PRAGMAS)
        self._free_threads = asyncio.Semaphore(max_threads)
        self._idle: list[SqliteConnection] = []
        self._working: dict[asyncio.Future[Any], SqliteConnection] = {}
        self._slow: LRUCache[str, int] = LRUCache(1024)
        """How many more times each statement goes straight to a thread."""
        self._closed = False

    async def fetch(
        self, sql: str, parameters: Values, timeout: float | None = None, *, urgent: bool = False
    ) -> Rows | None:
        """The rows, or `None` once closed. An `urgent` read stays on the loop, however long it takes."""
        if self._closed:
            return None
        try:
            if urgent:
                # Prefer the write connection: any other loses its cached pages with each write, and its
                # schema with each new table.
                with self._writer() or self._on_loop as connection:
                    return connection.fetch(sql, parameters)
            if sql not in self._slow:
                with (timeout and self._writer()) or self._on_loop as connection:
                    if (rows := connection.fetch_briefly(sql, parameters)) is not None:
                        return rows
                    # It may have run out of time reading a large schema. Load that now, or every read would.
                    connection.fetch("SELECT 1 FROM sqlite_master LIMIT 1")
        except sqlite3.OperationalError as error:
            if not is_locked(error):
                raise
        async with asyncio.timeout(timeout):
            return await self._on_thread(sql, parameters)

    async def close(self) -> None:
        self._closed = True
        for work, connection in self._working.items():
            connection.interrupt(work)
        if self._working:
            await asyncio.wait(self._working)
        for connection in (self._on_loop, *self._idle):
            await connection.close()

    async def _on_thread(self, sql: str, parameters: Values) -> Rows | None:
        if left := self._slow.pop(sql, _RUNS_ON_THREAD) - 1:
            self._slow[sql] = left
        await self._free_threads.acquire()
        if self._closed:
            self._free_threads.release()
            return None
        connection = self._idle.pop() if self._idle else SqliteConnection(self._engine, _THREAD_PRAGMAS)

        def timed() -> tuple[Rows, float]:
            while FORK_GUARD.pending:
                time.sleep(0.001)
            with connection:
                started = time.thread_time()
                return connection.fetch(sql, parameters), time.thread_time() - started

        work = connection.start(timed)
        self._working[work] = connection
        work.add_done_callback(self._free)
        rows, seconds = await connection.finish(work)
        if seconds < LOOP_BUDGET * 0.75:
            self._slow.pop(sql, None)
        return rows

    def _free(self, work: asyncio.Future[Any]) -> None:
        self._idle.append(self._working.pop(work))
        self._free_threads.release()


def _network_file_system(file: Path) -> str | None:
    """The type of the network file system that the file is on, from Linux's table of mounts.

    It is `None` for a local file, and where the system has no such table.
    """
    if not MOUNT_TABLE.exists():
        return None
    types = {}
    for line in os.fsdecode(MOUNT_TABLE.read_bytes()).rstrip("\n").split("\n"):
        _, folder, type_, *_ = line.split(" ")
        types[Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), folder))] = type_
    real = file.resolve()
    nearest = next((types[each] for each in (real, *real.parents) if each in types), "")
    return nearest if _NETWORK.fullmatch(nearest) else None
