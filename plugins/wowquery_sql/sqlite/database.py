"""The connections to one SQLite file."""

import asyncio
import math
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import TypeVar

import sqlalchemy as sa

from wowquery import OutcomeUnknown, StorageUnavailable
from wowquery.spi.store import StoreContext
from wowquery_sql.bindings import Rows
from wowquery_sql.sqlite.checkpoints import Checkpoints
from wowquery_sql.sqlite.connection import Connection
from wowquery_sql.sqlite.errors import FAULTS, translated
from wowquery_sql.sqlite.mounts import network_file_system
from wowquery_sql.sqlite.readers import Readers
from wowquery_sql.sqlite.storage import SqliteStorage
from wowquery_sql.sqlite.writer import LONGEST_POLL, Work, Writer
from wowquery_sql.statements import Values
from wowquery_sql.stored.database import Command, Session, Usage
from wowquery_sql.stored.ddl import inspect
from wowquery_sql.stored.storage import IndexPlan

T = TypeVar("T")

LOCK_WAIT = 120.0
"""Seconds for which a change of tables waits for another process, which may be building an index."""

_BRIEF_CHANGE = 0.05
_DEFINING = 0.5
"""Seconds after a table is made in which more are likely to follow."""
_STORAGE = SqliteStorage()


class SqliteDatabase:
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
        self._readers: Readers | None = None
        self._writer: Writer | None = None
        self._share: str | None = None
        self._defined_at = -math.inf

    async def open(self) -> None:
        self._share = network_file_system(self._file)
        self._writer = Writer(self._engine, self._translate)
        self._readers = Readers(self._engine, self._context.properties.pool_size, self._writer.if_free)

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
            raise self._overdue(StorageUnavailable, "a read did not end") from None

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

    async def write(self, work: Work[T], *, append: bool = False, changes_tables: bool = False) -> T:
        """One transaction, within the write timeout. If it changes tables, that bounds only its wait."""
        writer, began = self._writable(), None
        try:
            async with asyncio.timeout(self._context.write_timeout) as limit, writer.session():
                began = perf_counter()
                if changes_tables:
                    limit.reschedule(None)
                return await writer.run(work)
        except TimeoutError:
            if began is None:
                raise self._overdue(StorageUnavailable, "another write did not give up its lock") from None
            raise self._overdue(OutcomeUnknown, "a write, which may yet be stored, did not end") from None
        finally:
            if append and began is not None:
                self._context.on_append(perf_counter() - began, False)

    async def define(self, commands: Sequence[Command], unless_exists: str | None = None) -> None:
        self._defined_at = perf_counter()
        async with self.session() as session:
            if not await session.fetch("SELECT 1 FROM pragma_table_info(?)", [unless_exists]):
                await session.commit(commands)

    async def add_indexes(self, table: str, plans: Sequence[IndexPlan], usage: Usage) -> None:
        for plan in plans:
            statements = [*map(Command, plan.statements(self._context.properties.prefix))]
            async with self.session() as session:
                began = perf_counter()
                found = await inspect(session.fetch, _STORAGE, table, companions=plan.in_companion)
                if not found.has(plan):
                    await session.commit(statements)
            if perf_counter() - began > _BRIEF_CHANGE:
                # Other processes' writers poll for the lock.
                await asyncio.sleep(2 * LONGEST_POLL)

    def session(self) -> AbstractAsyncContextManager[Session]:
        return self._writable().session(LOCK_WAIT)

    async def between_writes(self, work: Callable[[Connection, Checkpoints], T]) -> T:
        return await self._writable().between_writes(work)

    async def _read(self, sql: str, parameters: Values, timeout: float | None, urgent: bool) -> Rows:
        if (readers := self._readers) is None:
            raise self._closed()
        await readers.let_others_run()
        if timeout and perf_counter() < self._defined_at + _DEFINING and self._writer is not None:
            # Any other connection would read the whole schema again after each new table, which takes longer.
            await self._writer.wait_until_free(_BRIEF_CHANGE)
        try:
            rows = await readers.fetch(sql, parameters, timeout, urgent=urgent)
        except FAULTS as error:
            raise translated(error, self._context.name, self._file, query=True) from error
        if rows is None:
            raise self._closed()
        return rows

    def _writable(self) -> Writer:
        if self._writer is None:
            raise self._closed()
        if self._share is not None:
            raise self._context.refusal(
                "url",
                f"{self._file} is on a network share ({self._share}), where writes from two machines corrupt "
                "it: move it to a local disk, with its -wal file if it has one, or use PostgreSQL",
            )
        return self._writer

    def _overdue(self, kind: type[StorageUnavailable], what: str) -> StorageUnavailable:
        return kind(
            f"wow.stores.{self._context.name} ({self._file}): {what} within wow.write-timeout "
            f"({self._context.write_timeout:g} s): look for a process that is stopped or in a transaction"
        )

    def _translate(self, error: Exception) -> Exception:
        return translated(error, self._context.name, self._file)

    def _closed(self) -> StorageUnavailable:
        return StorageUnavailable(f"wow.stores.{self._context.name} is closed")
