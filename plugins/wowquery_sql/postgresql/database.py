"""`PostgresDatabase`, which runs a store's statements on its pools of connections.

One pool leads to the primary. If `query-url` is set, a second leads to the server that answers queries. Here
calls get their deadlines, and their errors are translated.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import asyncpg
from sqlalchemy.ext.asyncio import AsyncEngine

from wowquery import OutcomeUnknown, SettingsError, StorageFailed, StorageUnavailable
from wowquery.settings import Secret
from wowquery.spi.store import PoolSize, StoreContext
from wowquery_sql.fields import Rows
from wowquery_sql.postgresql.connection import INDEX_SCAN_HINT, PostgresConnection
from wowquery_sql.postgresql.ddl import BEGIN, NO_TIMEOUTS, IndexBuilder, PostgresDdlConnection, lock_key
from wowquery_sql.postgresql.endpoint import Endpoint
from wowquery_sql.postgresql.errors import FAULTS, is_lost, redact, translated
from wowquery_sql.postgresql.pool import ConnectionPool, PooledConnection, ServerNeed
from wowquery_sql.postgresql.scripts import (
    do_block,
    execute_steps,
    literal,
    with_literals,
    with_values_sent_ahead,
)
from wowquery_sql.postgresql.urls import BadParameter
from wowquery_sql.statements import Values
from wowquery_sql.stored.database import Command, DdlConnection, TableUsage
from wowquery_sql.stored.storage import IndexDefinition

T = TypeVar("T")

_OWN_SCHEMA = """
    SELECT coalesce(min(nspname), current_schema())
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relname = $1 AND pg_table_is_visible(pg_class.oid)
"""


class PostgresDatabase:
    """The `SqlDatabase` of a PostgreSQL server, and of its replica if it has one."""

    def __init__(self, context: StoreContext) -> None:
        self._context = context
        self._name = context.name
        self._prefix = context.properties.prefix
        self._ddl_lock = f"SELECT pg_advisory_xact_lock({lock_key(context.properties.prefix, 'ddl')})"
        # A little less than a new call's `lock_wait`, so that a session's setting seldom has to change.
        self._lock_wait = _milliseconds(context.write_timeout * 0.8)
        self.schema: str | None = None
        properties = context.properties
        self._primary = self._queries = self._pool("url", properties.url, context.client)
        if properties.query_url is not None or context.query_client is not None:
            self._queries = self._pool(
                "query-url", properties.query_url or properties.url, context.query_client
            )
        self.pool = PoolSize(self._queries.size, shared=self._queries is self._primary)

    @property
    def is_full(self) -> bool:
        """Whether every connection to the primary is in use."""
        return self._primary.is_full

    def deadline(self) -> float:
        """When a call that begins now must end, by the loop's clock."""
        return asyncio.get_running_loop().time() + self._context.write_timeout

    async def open(self) -> None:
        async def settings(connection: PostgresConnection) -> str:
            if connection.local_settings:
                # A write cannot be in a transaction that sets the search path, and still be one message.
                [(self.schema,)] = await connection.fetch(_OWN_SCHEMA, [f"{self._prefix}format"])
            return str((await connection.fetch("SHOW server_encoding", ()))[0][0])

        if (encoding := await self._call(self._primary, "fresh", settings, self.deadline())) != "UTF8":
            raise StorageFailed(
                f"wow.stores.{self._name}: the database's encoding, {encoding}, cannot hold all text: "
                "create it with ENCODING 'UTF8'"
            )
        if self._queries is not self._primary:
            await self.read("SELECT", (), fresh=False)

    async def close(self) -> None:
        await asyncio.gather(self._primary.close(), self._queries.close())

    async def fetch(self, sql: str, parameters: Values, fresh: bool, *, read_only: bool = False) -> Rows:
        pool = self._primary if fresh else self._queries
        need: ServerNeed = "fresh" if fresh and not read_only else "any"
        index_scan = sql.startswith(INDEX_SCAN_HINT)
        acquired = await self._acquire(pool, need, index_scan=index_scan)
        try:
            try:
                await acquired.planner.prepare_for(self._lock_wait, index_scan=index_scan)
                rows = await acquired.connection.fetch(sql, parameters, read_only=read_only)
            except BaseException:
                pool.recover(acquired)
                raise
        except FAULTS as error:
            if isinstance(error, asyncpg.UndefinedTableError) and pool is not self._primary:
                # A replica may not have a new table yet.
                return await self.fetch(sql, parameters, True, read_only=read_only)
            raise translated(error, self._name, query=True) from error
        pool.release(acquired)
        return rows

    async def plan(self, sql: str, parameters: Values, fresh: bool) -> Sequence[str]:
        return [line for (line,) in await self.fetch(f"EXPLAIN {sql}", parameters, fresh)]

    async def read(self, sql: str, parameters: Values, *, fresh: bool = True, urgent: bool = False) -> Rows:
        pool = self._primary if fresh else self._queries
        deadline, index_scan = self.deadline(), sql.startswith(INDEX_SCAN_HINT)

        def work(connection: PostgresConnection) -> Awaitable[Rows]:
            return connection.fetch(sql, parameters)

        try:
            return await self._call(
                pool, "fresh" if fresh else "any", work, deadline, urgent=urgent, index_scan=index_scan
            )
        except StorageFailed as error:
            if pool is self._primary or not isinstance(error.__cause__, asyncpg.UndefinedTableError):
                raise
        return await self._call(self._primary, "fresh", work, deadline, index_scan=index_scan)

    async def execute(
        self, sql: str, parameters: Values, deadline: float | None = None, *, stores: bool = True
    ) -> Rows:
        """Run one statement on the primary, outside any transaction.

        It must qualify its tables with `schema`. If it `stores` anything, losing the connection raises
        `OutcomeUnknown`.
        """

        async def work(connection: PostgresConnection) -> list[Any]:
            while True:
                try:
                    return await connection.driver.fetch(sql, *parameters)
                except asyncpg.SerializationError as error:
                    # Retry, as a session that is not ours may be above READ COMMITTED. An error with a
                    # context was raised by a trigger, and would come again.
                    if getattr(error, "context", None):
                        raise

        deadline, index_scan = deadline or self.deadline(), sql.startswith(INDEX_SCAN_HINT)
        return await self._call(
            self._primary, "writable", work, deadline, urgent=True, index_scan=index_scan, stores=stores
        )

    async def script(
        self, command: Command, deadline: float | None = None, *, stores: bool = True
    ) -> list[str]:
        """Run one transaction, within the write timeout. Returns what it raises at the level INFO.

        It takes its locks and commits in one message. Its parameters stay out of its text.
        """
        deadline, (sql, values) = deadline or self.deadline(), with_values_sent_ahead(command)

        def work(connection: PostgresConnection) -> Awaitable[list[str]]:
            limits = "lock_timeout", "idle_in_transaction_session_timeout"
            settings = "".join(f"; SET LOCAL {limit} = {lock_wait(deadline)}" for limit in limits)
            return connection.script(sql, values, settings)

        return await self._call(self._primary, "writable", work, deadline, urgent=True, stores=stores)

    async def run_ddl(self, commands: Sequence[Command], unless_exists: str | None = None) -> None:
        table = f"SELECT FROM pg_class WHERE relname = {literal(unless_exists)} AND pg_table_is_visible(oid)"
        steps = f"IF NOT EXISTS ({table}) THEN {execute_steps(map(with_literals, commands))} END IF;"
        await self._change_tables(f"{NO_TIMEOUTS}; {self._ddl_lock}; {do_block(steps)}")

    async def add_indexes(self, table: str, indexes: Sequence[IndexDefinition], usage: TableUsage) -> None:
        def acquire(append: bool) -> Awaitable[PooledConnection]:
            return self._acquire(self._primary, "writable", append=append)

        await IndexBuilder(self._context, self._primary, acquire, self._change_tables).add(
            table, indexes, usage
        )

    @asynccontextmanager
    async def ddl_connection(self) -> AsyncIterator[DdlConnection]:
        acquired = await self._acquire(self._primary, "writable")
        connection = PostgresDdlConnection(acquired.connection, self._name, self._primary.retire_all)
        try:
            await connection.execute(
                f"{BEGIN}; {NO_TIMEOUTS}{acquired.connection.local_settings}; {self._ddl_lock}"
            )
            yield connection
        finally:
            self._primary.recover(acquired)

    async def _call(
        self,
        pool: ConnectionPool,
        need: ServerNeed,
        work: Callable[[PostgresConnection], Awaitable[T]],
        deadline: float | None,
        *,
        urgent: bool = False,
        index_scan: bool = False,
        stores: bool = False,
    ) -> T:
        """Run work on a pooled connection. If it `stores`, losing that leaves its outcome unknown."""
        acquired, sent, limit = None, False, asyncio.timeout_at(deadline)
        try:
            async with limit:
                acquired = await self._acquire(pool, need, append=urgent, index_scan=index_scan)
                wait = self._lock_wait if deadline is None else min(self._lock_wait, lock_wait(deadline))
                await acquired.planner.prepare_for(wait, index_scan=index_scan, at_once=stores)
                if stores:
                    await acquired.connection.prepare_to_write()
                    sent = not acquired.driver.is_closed()
                result = await work(acquired.connection)
        except BaseException as error:
            if acquired is not None:
                (pool.abandon if limit.expired() else pool.recover)(acquired)
            if isinstance(error, TimeoutError) and limit.expired():
                raise self._timeout_error(connected=acquired is not None, sent=sent) from None
            if isinstance(error, FAULTS):
                raise self._failure(error, sent) from error
            raise
        pool.release(acquired)
        return result

    def _timeout_error(self, *, connected: bool, sent: bool) -> StorageUnavailable:
        what = "PostgreSQL did not answer" if connected else "no connection to PostgreSQL was to be had"
        message = f"wow.stores.{self._name}: {what} within wow.write-timeout"
        if sent:
            return OutcomeUnknown(f"{message}, and may have stored the write")
        return StorageUnavailable(f"{message} ({self._context.write_timeout:g} s)")

    def _failure(self, error: Exception, sent: bool) -> Exception:
        if sent and is_lost(error):
            redact(error)
            return OutcomeUnknown(f"wow.stores.{self._name} was lost while it committed")
        if isinstance(error, asyncpg.ReadOnlySQLTransactionError):
            self._primary.retire_all()
        return translated(error, self._name)

    async def _change_tables(self, sql: str) -> list[str]:
        return await self._call(self._primary, "writable", lambda connection: connection.script(sql), None)

    async def _acquire(
        self, pool: ConnectionPool, need: ServerNeed, *, append: bool = False, index_scan: bool = False
    ) -> PooledConnection:
        try:
            return await pool.acquire(need, append=append, index_scan=index_scan)
        except BadParameter as error:
            raise self._context.refusal("url" if pool is self._primary else "query-url", str(error)) from None
        except FAULTS as error:
            raise translated(error, self._name) from error

    def _pool(self, key: str, url: Secret, client: object) -> ConnectionPool:
        properties, setting = self._context.properties, f"wow.stores.{self._name}.{key}"
        source: Endpoint | AsyncEngine
        if client is None:
            password = None if properties.password is None else properties.password.reveal()
            try:
                source = Endpoint(url.reveal(), password, primary=key == "url")
            except BadParameter as error:
                raise self._context.refusal(key, str(error)) from None
        elif isinstance(client, AsyncEngine) and client.dialect.driver == "asyncpg":
            source = client
        else:
            raise SettingsError(
                f"the client for {setting} is a {type(client).__name__}: hand in an AsyncEngine on asyncpg, "
                'as from create_async_engine("postgresql+asyncpg://...")'
            )
        return ConnectionPool(source, properties.pool_size, appends=key == "url")


def lock_wait(deadline: float) -> int:
    """The milliseconds for which a statement may wait for a lock, to end before the deadline.

    The server gives up first, so that its answer can say that nothing was stored.
    """
    return _milliseconds((deadline - asyncio.get_running_loop().time()) * 0.9)


def _milliseconds(seconds: float) -> int:
    return max(1, min(int(seconds * 1000), 2**31 - 1))
