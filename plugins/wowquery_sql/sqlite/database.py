"""The connections to one SQLite file."""

import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from wowquery.spi import StorageUnavailable, StoreContext
from wowquery_sql.bindings import Rows
from wowquery_sql.sqlite.errors import FAULTS, translated
from wowquery_sql.sqlite.mounts import network_file_system
from wowquery_sql.sqlite.readers import Readers
from wowquery_sql.sqlite.writer import Writer
from wowquery_sql.statements import Values
from wowquery_sql.stored.database import Session


class SqliteDatabase:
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

    async def open(self) -> None:
        self._share = network_file_system(self._file)
        self._readers = Readers(self._engine, self._context.properties.pool_size)
        self._writer = Writer(self._engine, self._translate)

    async def close(self) -> None:
        readers, writer, self._readers, self._writer = self._readers, self._writer, None, None
        if readers is not None:
            await readers.close()
        if writer is not None:
            await writer.close()

    async def fetch(self, sql: str, parameters: Values, fresh: bool) -> Rows:
        try:
            rows = None if self._readers is None else await self._readers.fetch(sql, parameters)
        except FAULTS as error:
            raise translated(error, self._context.name, self._file, query=True) from error
        if rows is None:
            raise self._closed()
        return rows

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

    @asynccontextmanager
    async def session(self, lock: str | None = None, *, append: bool = False) -> AsyncIterator[Session]:
        """The file has one lock, which serves for every name."""
        if self._writer is None:
            raise self._closed()
        if self._share is not None:
            raise self._context.refusal(
                "url",
                f"{self._file} is on a network share ({self._share}), where writes from two machines corrupt "
                "it: move it to a local disk, with its -wal file if it has one, or use PostgreSQL",
            )
        async with self._writer.session() as session:
            try:
                yield session
            finally:
                if append:
                    self._context.on_append(session.seconds, False)

    def index_session(self, table: str) -> AbstractAsyncContextManager[Session]:
        return self.session()

    def _translate(self, error: Exception) -> Exception:
        return translated(error, self._context.name, self._file)

    def _closed(self) -> StorageUnavailable:
        return StorageUnavailable(f"wow.stores.{self._context.name} is closed")
