"""The connections to a PostgreSQL server, and to the one that answers its queries."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from hashlib import blake2b
from typing import Any

import asyncpg
from sqlalchemy.ext.asyncio import AsyncEngine

from wowquery.spi import Pool, Secret, SettingsError, StorageFailed, StoreContext
from wowquery_sql.bindings import Rows
from wowquery_sql.postgresql.engines import engine_for
from wowquery_sql.postgresql.errors import FAULTS, translated
from wowquery_sql.postgresql.pool import ConnectionPool, Lease
from wowquery_sql.postgresql.sessions import PostgresSession
from wowquery_sql.postgresql.tuning import WALK
from wowquery_sql.statements import Values
from wowquery_sql.stored.database import Session

# Each statement must see what the lock's last holder wrote, whatever the server's default is.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL plan_cache_mode = force_custom_plan"
_INDEX_LOCK_POLL = 0.05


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
        try:
            lease = await pool.take(walk=sql.startswith(WALK))
            try:
                if read_only:
                    await lease.driver.execute("BEGIN READ ONLY")
                rows: list[Any] = await lease.driver.fetch(sql, *parameters)
                if read_only:
                    await lease.driver.execute("ROLLBACK")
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
        lease = await self._take(append=append)
        session = PostgresSession(lease.driver, self._name)
        ended = False
        try:
            await session.execute(
                _BEGIN if lock is None else f"{_BEGIN}; SELECT pg_advisory_xact_lock({self._key(lock)})"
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
    async def index_session(self) -> AsyncIterator[Session]:
        lease = await self._take(append=False)
        session = PostgresSession(lease.driver, self._name)
        try:
            await session.execute("SET statement_timeout = 0; SET lock_timeout = 0")
            # A statement that waited for the lock would be one that the holder's CREATE INDEX waits for.
            attempt = f"SELECT pg_try_advisory_lock({self._key('indexes')})"
            while not (await session.fetch(attempt, ()))[0][0]:  # noqa: ASYNC110
                await asyncio.sleep(_INDEX_LOCK_POLL)
            yield session
        finally:
            # Closing the connection gives up the lock and the settings.
            self._primary.recover(lease, reusable=False)

    async def _take(self, *, append: bool) -> Lease:
        try:
            return await self._primary.take(append=append)
        except FAULTS as error:
            raise translated(error, self._name) from error

    def _key(self, lock: str) -> int:
        name = f"wowquery {self._context.properties.prefix} {lock}"
        return int.from_bytes(blake2b(name.encode(), digest_size=7).digest())

    def _pool(self, key: str, url: Secret, client: object) -> ConnectionPool:
        properties, setting = self._context.properties, f"wow.stores.{self._name}.{key}"
        if client is None:
            password = None if properties.password is None else properties.password.reveal()
            engine = engine_for(url.reveal(), password, setting)
        elif isinstance(client, AsyncEngine) and client.dialect.driver == "asyncpg":
            engine = client
        else:
            raise SettingsError(
                f"the client for {setting} is a {type(client).__name__}: hand in an AsyncEngine on asyncpg, "
                'as from create_async_engine("postgresql+asyncpg://...")'
            )
        return ConnectionPool(engine, properties.pool_size, lent=client is not None, appends=key == "url")
