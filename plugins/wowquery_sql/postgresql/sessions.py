"""Writes on one connection."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from time import perf_counter
from typing import Any

import asyncpg
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, insert

from wowquery.spi import OutcomeUnknown, StorageFailed
from wowquery_sql.bindings import Rows, Sql
from wowquery_sql.postgresql.connection import Connection
from wowquery_sql.postgresql.dialect import PostgresDialect
from wowquery_sql.postgresql.errors import FAULTS, is_lost, redact, translated
from wowquery_sql.statements import Prepared, Values, inline, operand
from wowquery_sql.stored.database import Batch, Command, Insert

_BEFORE_NAME = re.compile(r"^CREATE INDEX CONCURRENTLY \S+ ON |^DROP INDEX CONCURRENTLY ")


class PostgresSession:
    def __init__(self, connection: Connection, store: str, on_read_only: Callable[[], None]) -> None:
        self.seconds = 0.0
        """What it has spent in the store, but for `execute`, which may wait for a lock."""
        self.connection = connection
        self._driver = connection.driver
        self._store = store
        self._on_read_only = on_read_only

    async def execute(self, sql: str) -> str:
        """Any number of statements without parameters, in one round trip. Returns the last one's status."""
        try:
            return await self._driver.execute(sql)
        except FAULTS as error:
            raise self._translated(error) from error

    async def fetch(self, sql: str, parameters: Values) -> Rows:
        started = perf_counter()
        try:
            rows: list[Any] = await self._driver.fetch(sql, *parameters)
        except FAULTS as error:
            raise self._translated(error) from error
        finally:
            self.seconds += perf_counter() - started
        return rows

    async def commit(
        self, commands: Sequence[Command] = (), batches: Sequence[Batch] = (), *, erases: bool = False
    ) -> None:
        for sql, parameters in commands:
            await (self.fetch(sql, parameters) if parameters else self.execute(sql))
        if batches:
            write = _write(tuple(batch.insert for batch in batches))
            await self.fetch(
                write.sql, write.parameters([each for batch in batches for each in batch.columns])
            )
        if self._driver.is_closed() or self._driver.is_in_transaction():
            await self._commit()

    async def _commit(self) -> None:
        started, sent = perf_counter(), not self._driver.is_closed()
        try:
            await self._driver.execute("COMMIT")
        except FAULTS as error:
            if sent and is_lost(error):
                redact(error)
                raise OutcomeUnknown(f"wow.stores.{self._store} was lost while it committed") from error
            raise self._translated(error) from error
        finally:
            self.seconds += perf_counter() - started

    def _translated(self, error: Exception) -> Exception:
        if isinstance(error, asyncpg.ReadOnlySQLTransactionError):
            self._on_read_only()
        return translated(error, self._store)


class PooledIndexSession(PostgresSession):
    """Builds indexes behind a pooler. That is done outside any transaction, where no setting holds."""

    qualifier = ""
    """The table's schema and a dot, which take the place of the search path."""

    async def fetch(self, sql: str, parameters: Values) -> Rows:
        try:
            return await self.connection.fetch(sql, parameters)
        except FAULTS as error:
            raise self._translated(error) from error

    async def execute(self, sql: str) -> str:
        return await super().execute(_BEFORE_NAME.sub(lambda found: found[0] + self.qualifier, sql))

    def _translated(self, error: Exception) -> Exception:
        if isinstance(error, asyncpg.QueryCanceledError | asyncpg.LockNotAvailableError):
            return StorageFailed(
                f"wow.stores.{self._store}: PostgreSQL stopped building an index ({redact(error)}). "
                "A pooler lets no timeout be lifted: start once with a direct URL, or raise the role's"
            )
        return super()._translated(error)


@lru_cache(maxsize=256)
def _write(inserts: tuple[Insert, ...]) -> Prepared:
    """One statement for all the batches, with an array for each of their columns."""
    statement, slot = sa.select(inline(1)), 0
    for each in inserts:
        statement = statement.add_cte(_insert(each, slot).cte())
        slot += len(each.columns)
    return Prepared(statement, PostgresDialect.sql)


def _insert(given: Insert, first_slot: int) -> sa.Insert:
    arrays = (_array(slot, given.table.c[name]) for slot, name in enumerate(given.columns, first_slot))
    rows = sa.func.unnest(*arrays).table_valued(*given.columns).render_derived()
    statement = insert(given.table).from_select(list(given.columns), sa.select(rows))
    if not given.key:
        return statement
    replaced = {name: statement.excluded[name] for name in given.columns if name not in given.key}
    return statement.on_conflict_do_update(index_elements=given.key, set_=replaced)


def _array(slot: int, column: sa.Column[Any]) -> Sql:
    if isinstance(column.type, JSONB):
        # As text, whatever codec the engine's owner has set for jsonb.
        return sa.cast(operand(slot, ARRAY(sa.Text())), ARRAY(JSONB))
    return operand(slot, ARRAY(sa.Text() if isinstance(column.type, sa.Text) else column.type))
