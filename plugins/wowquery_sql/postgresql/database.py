"""The connections to a PostgreSQL server, and to the one that answers its queries."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from hashlib import blake2b

import asyncpg
from sqlalchemy.ext.asyncio import AsyncEngine

from wowquery.spi import Pool, Secret, SettingsError, StorageFailed, StoreContext
from wowquery_sql.bindings import Rows
from wowquery_sql.postgresql.connection import Connection
from wowquery_sql.postgresql.endpoint import Endpoint
from wowquery_sql.postgresql.errors import FAULTS, translated
from wowquery_sql.postgresql.pool import ConnectionPool, Lease, Need
from wowquery_sql.postgresql.sessions import PooledIndexSession, PostgresSession
from wowquery_sql.postgresql.tuning import WALK
from wowquery_sql.postgresql.urls import BadParameter
from wowquery_sql.statements import Values
from wowquery_sql.stored.database import Session

# Each statement must see what the lock's last holder wrote, whatever the server's default is.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL plan_cache_mode = force_custom_plan"
_INDEX_LOCK_POLL = 0.05
_SECOND_SESSION_WAIT = 2.0
_SCHEMA = "SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass(quote_ident($1))"


class PostgresDatabase:
    def __init__(self, context: StoreContext) -> None:
        self._context = context
        self._name = context.name
        properties = context.properties
        self._primary = self._queries = self._pool("url", properties.url, context.client)
        if properties.query_url is not None or context.query_client is not None:
            self._queries = self._pool(
                "query-url", properties.query_url or properties.url, context.query_client
            )
        self.pool = Pool(self._queries.size, shared=self._queries is self._primary)

    async def open(self) -> None:
        [(encoding,)] = await self.fetch("SHOW server_encoding", (), True)
        if encoding != "UTF8":
            raise StorageFailed(
                f"wow.stores.{self._name}: the database's encoding, {encoding}, cannot hold all text: "
                "create it with ENCODING 'UTF8'"
            )
        if self._queries is not self._primary:
            await self.fetch("SELECT", (), False)

    async def close(self) -> None:
        await asyncio.gather(self._primary.close(), self._queries.close())

    async def fetch(self, sql: str, parameters: Values, fresh: bool, *, read_only: bool = False) -> Rows:
        pool = self._primary if fresh else self._queries
        need: Need = "fresh" if fresh and not read_only else "any"
        lease = await self._take(pool, need, walk=sql.startswith(WALK))
        try:
            try:
                rows = await lease.connection.fetch(sql, parameters, read_only=read_only)
            except BaseException:
                pool.recover(lease)
                raise
        except FAULTS as error:
            if isinstance(error, asyncpg.UndefinedTableError) and pool is not self._primary:
                # A replica may not have a new table yet.
                return await self.fetch(sql, parameters, True, read_only=read_only)
            raise translated(error, self._name, query=True) from error
        pool.give(lease)
        return rows

    async def plan(self, sql: str, parameters: Values, fresh: bool) -> Sequence[str]:
        return [line for (line,) in await self.fetch(f"EXPLAIN {sql}", parameters, fresh)]

    @asynccontextmanager
    async def session(self, lock: str | None = None, *, append: bool = False) -> AsyncIterator[Session]:
        waited = self._primary.is_full
        lease = await self._take(self._primary, "writable", append=append)
        session = PostgresSession(lease.connection, self._name, self._primary.retire_all)
        begin = _BEGIN + lease.connection.local_settings
        ended = False
        try:
            await session.execute(
                begin if lock is None else f"{begin}; SELECT pg_advisory_xact_lock({self._key(lock)})"
            )
            yield session
            with suppress(*FAULTS):
                if lease.driver.is_in_transaction():
                    await lease.driver.execute("ROLLBACK")
                ended = True
        finally:
            (self._primary.give if ended else self._primary.recover)(lease)
            if append:
                self._context.on_append(session.seconds, waited)

    @asynccontextmanager
    async def index_session(self, table: str) -> AsyncIterator[Session]:
        lease = await self._take(self._primary, "writable")
        session = PostgresSession(lease.connection, self._name, self._primary.retire_all)
        pooled, key = lease.connection.peer.pooled, self._key("index builds")
        try:
            if pooled:
                # The lock is a transaction's, which ends with its client and keeps one session meanwhile.
                begin = f"{_BEGIN}; SET LOCAL idle_in_transaction_session_timeout = 0"
                await _poll(session, f"{begin}; SELECT WHERE pg_try_advisory_xact_lock({key})")
                async with self._beside(session, table) as builder:
                    yield builder
            else:
                await session.execute("SET statement_timeout = 0; SET lock_timeout = 0")
                await _poll(session, f"SELECT WHERE pg_try_advisory_lock({key})")
                yield session
        finally:
            # Closing a direct connection gives up the lock and the settings.
            self._primary.recover(lease, reusable=pooled)

    @asynccontextmanager
    async def _beside(self, holder: PostgresSession, table: str) -> AsyncIterator[Session]:
        """A second session, since an index is built concurrently only outside a transaction.

        If none is to be had, the holder builds without its lock, which only spares others the same work.
        """
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(_SECOND_SESSION_WAIT):
                    lease = await self._take(self._primary, "writable", append=True)
                    stack.callback(self._primary.recover, lease)
                    builder = await self._builder(lease.connection, table)
            except TimeoutError:
                await stack.aclose()
                await holder.execute("ROLLBACK")
                builder = await self._builder(holder.connection, table)
            yield builder

    async def _builder(self, connection: Connection, table: str) -> Session:
        builder = PooledIndexSession(connection, self._name, self._primary.retire_all)
        for (schema,) in await builder.fetch(_SCHEMA, [table]):
            builder.qualifier = f"{schema}."
        return builder

    async def _take(
        self, pool: ConnectionPool, need: Need, *, append: bool = False, walk: bool = False
    ) -> Lease:
        try:
            return await pool.take(need, append=append, walk=walk)
        except BadParameter as error:
            raise self._context.refusal("url" if pool is self._primary else "query-url", str(error)) from None
        except FAULTS as error:
            raise translated(error, self._name) from error

    def _key(self, lock: str) -> int:
        name = f"wowquery {self._context.properties.prefix} {lock}"
        return int.from_bytes(blake2b(name.encode(), digest_size=7).digest())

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


async def _poll(session: PostgresSession, attempt: str) -> None:
    """Until it selects a row. A statement that waited for a lock would be one that CREATE INDEX waits for."""
    while await session.execute(attempt) != "SELECT 1":
        if session.connection.driver.is_in_transaction():
            await session.execute("ROLLBACK")
        await asyncio.sleep(_INDEX_LOCK_POLL)
