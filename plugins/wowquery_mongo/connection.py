"""Runs calls on one MongoDB client, with deadlines, retries and cancellation.

Every call runs in a session. When its caller is cancelled or times out, the session is killed in the server,
which stops the call's work and frees its locks.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from hashlib import blake2b
from typing import Any, Self, TypeAlias, TypeVar

import pymongo
from bson import DEFAULT_CODEC_OPTIONS, UUID_SUBTYPE, Binary, Timestamp
from pymongo import ReadPreference, WriteConcern
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.errors import PyMongoError
from pymongo.read_concern import ReadConcern

from wowquery import StorageUnavailable
from wowquery.spi.store import StoreContext
from wowquery_mongo.documents import Document, Pipeline
from wowquery_mongo.drivers import Client, drop_connections, maybe_await, pool_size
from wowquery_mongo.errors import (
    DRIVER_ERRORS,
    SNAPSHOT_UNAVAILABLE,
    code_of,
    lacks_sessions,
    safe_cause,
    translate_connect_error,
    translate_error,
)

T = TypeVar("T")
Session: TypeAlias = AsyncClientSession
Collection: TypeAlias = AsyncCollection[Any]
SessionAction: TypeAlias = Callable[[Session], Awaitable[T]]

MAJORITY = WriteConcern("majority", wtimeout=60_000, j=True)

_FIND_STAGES = {
    "$match": "filter",
    "$sort": "sort",
    "$skip": "skip",
    "$limit": "limit",
    "$project": "projection",
}
"""The stages that `find` can run, in the order in which it runs them, with its argument for each."""
# A batch ends at 16 MB anyway. Left alone, the first would end at 101 documents.
_BATCH_SIZE = 1_000_000
_MAX_TIME_MS = 2**31 - 1
_TAG_LENGTH = 6
# In seconds.
_RETRY_PAUSES = 0.0, 0.02, 0.2
_FIRST_KILL_PAUSE = 0.05
_KILL_TIMEOUT = 2.0
_CLEANUP_TIMEOUT = 2.0
_CLOSE_TIMEOUT = 0.5


class MongoConnection:
    """One client and its database, with a pool of sessions.

    A `primary` connection never reads from a secondary. An `external` client is the application's, and is
    never closed.
    """

    def __init__(
        self, client: Client, database: str, context: StoreContext, *, primary: bool, external: bool
    ) -> None:
        self.client = client
        self.store = context.name
        self.timeout = context.write_timeout
        self.session_tag = SessionTag(database, context.properties.prefix)
        self.size = pool_size(client)
        self.busy = 0
        """How many sessions are in use now."""
        self.standalone = self.router = False
        """The kind of server, once it is open. A router is `mongos`. A replica set is neither."""
        self.database = client.get_database(
            database,
            DEFAULT_CODEC_OPTIONS,
            ReadPreference.PRIMARY if primary else None,
            MAJORITY,
            ReadConcern(),
        )
        self._external = external
        self.is_primary = primary
        self._read_database = self.database
        self._query_slots = asyncio.Semaphore(query_connections(self.size))
        self._read_collections: dict[str, Collection] = {}
        self._latest_read_time: Timestamp | None = None
        self._idle_sessions: list[Session] = []
        self._background: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        """Reach the server, and find out whether it is standalone, a replica set or a router."""
        try:
            async with self.deadline():
                # With no session, which a `mongodb+srv` client cannot make until it has looked up its hosts.
                hello = await self.database.command("hello", read_preference=self.database.read_preference)
        except DRIVER_ERRORS as error:
            key = "url" if self.is_primary else "query-url"
            raise translate_connect_error(error, self.store, key) from safe_cause(error)
        self.router = hello.get("msg") == "isdbgrid"
        # A replica set's member gives no `setName` until it has loaded its configuration.
        self.standalone = not self.router and "setName" not in hello and "isreplicaset" not in hello
        if not self.standalone:
            self._read_database = self.database.with_options(read_concern=ReadConcern("snapshot"))

    async def close(self) -> None:
        """End the sessions and close the client. It returns in a few seconds even if the server is silent."""
        with suppress(TimeoutError, PyMongoError):
            async with asyncio.timeout(_CLEANUP_TIMEOUT):
                await asyncio.gather(*self._background)
                while self._idle_sessions:
                    await self._end_session(self._idle_sessions.pop())
        if not self._external:
            await drop_connections(self.client, busy=True)
            # Closing sends a command, and would wait long for a server that is gone. At the interpreter's
            # exit it cannot connect to send it, as no thread can be had to look up the host.
            with pymongo.timeout(_CLOSE_TIMEOUT), suppress(RuntimeError):
                await maybe_await(self.client.close())

    @asynccontextmanager
    async def deadline(self) -> AsyncIterator[None]:
        """Limit a block to the write timeout, and raise `StorageUnavailable` if it takes longer.

        What silenced one connection has usually silenced the idle ones too, so a miss drops them.
        """
        try:
            async with asyncio.timeout(self.timeout):
                yield
        except TimeoutError:
            self.run_in_background(drop_connections(self.client))
            raise StorageUnavailable(
                f"wow.stores.{self.store}: MongoDB did not finish within the write-timeout of "
                f"{self.timeout:g}s: it is silent or overloaded, or another process holds a lock"
            ) from None

    async def run(self, action: SessionAction[T]) -> T:
        """Call `action` with a session, within the write timeout. See `run_untimed`."""
        async with self.deadline():
            return await self.run_untimed(action)

    async def run_untimed(self, action: SessionAction[T], *, query: bool = False) -> T:
        """Call `action` with a session and no deadline, and translate its errors.

        It is retried after some temporary errors, so it must be safe to repeat.
        """
        pauses = iter(_RETRY_PAUSES)
        while True:
            try:
                async with BorrowedSession(self, query=query) as borrowed:
                    return await borrowed.step(action)
            except DRIVER_ERRORS as error:
                temporary = lacks_sessions(error) or code_of(error) == SNAPSHOT_UNAVAILABLE
                if not temporary or (pause := next(pauses, None)) is None:
                    raise translate_error(error, self.store, query=query) from safe_cause(error)
            await asyncio.sleep(pause)

    async def read(self, name: str, pipeline: Pipeline, **options: Any) -> list[Document]:
        """Run a pipeline on the collection `name`, within the write timeout, and return all its documents.

        They come from one snapshot of what a majority holds, unless the server is standalone.
        """
        return await self.run(self._read_action(name, pipeline, None, options))

    async def query(
        self, name: str, pipeline: Pipeline, timeout: float | None, at: Timestamp | None = None
    ) -> list[Document]:
        """Run a pipeline as `read` does, but with a query's timeout and on the queries' connections.

        Queries with the same `at`, from `snapshot_time`, read the same snapshot.
        """
        options = {} if at is None else {"readConcern": {"level": "snapshot", "atClusterTime": at}}
        async with self._query_slots:
            return await self.run_untimed(self._read_action(name, pipeline, timeout, options), query=True)

    async def snapshot_time(self, name: str, tenant: str | None) -> Timestamp | None:
        """The time of the snapshot that a query of a collection would read now. A standalone has none.

        Given a tenant, only its shards are asked, since an idle shard is slow to answer.
        """
        if self.standalone:
            return None
        after = {} if self._latest_read_time is None else {"afterClusterTime": self._latest_read_time}
        nothing = {"_id": None} if tenant is None else {"tenantId": tenant, "aggregateId": None}
        command = {"find": name, "filter": nothing, "readConcern": {"level": "snapshot", **after}}
        preference = self.database.read_preference
        async with self._query_slots:
            reply = await self.run_untimed(
                lambda it: self.database.command(command, read_preference=preference, session=it), query=True
            )
        time: Timestamp = reply["cursor"]["atClusterTime"]
        return time

    def _read_action(
        self, name: str, pipeline: Pipeline, timeout: float | None, options: Document
    ) -> SessionAction[list[Document]]:
        if (collection := self._read_collections.get(name)) is None:
            collection = self._read_collections[name] = self._read_database[name]

        async def read(session: Session) -> list[Document]:
            if self._latest_read_time is not None:
                session.advance_operation_time(self._latest_read_time)
            found = await fetch_all(collection, pipeline, session, timeout, **options)
            if not self.is_primary and (time := session.operation_time):
                # The next read may go to another secondary, which must not be further behind.
                self._latest_read_time = max(time, self._latest_read_time or time)
            return found

        return read

    async def take_session(self) -> Session:
        """Take an idle session, or start one that carries the store's tag."""
        if self._idle_sessions:
            return self._idle_sessions.pop()
        session: Session = await maybe_await(
            self.client.start_session(causal_consistency=not self.is_primary)
        )
        self.session_tag.add_to(session)
        return session

    def return_session(self, session: Session) -> None:
        """Keep a session whose call succeeded, for the next call."""
        self._idle_sessions.append(session)

    def run_in_background(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start clean-up that only `close` waits for, so that a silent server cannot hold up a timeout."""
        task = asyncio.create_task(coroutine)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    async def abandon_session(self, borrowed: "BorrowedSession") -> None:
        """Stop all that a failed or cancelled session is doing or holding in the server, and end it."""
        session, running = borrowed.session, borrowed.running
        try:
            if running is not None and not await self._kill_until_done(
                session, running, borrowed.kill_deadline()
            ):
                # Busy connections of an external client may be running the application's own calls.
                await drop_connections(self.client, busy=not self._external)
                return
            if borrowed.may_hold_locks:
                await self._kill(session)
            with suppress(PyMongoError, TimeoutError):
                async with asyncio.timeout(_KILL_TIMEOUT):
                    await self._end_session(session)
        finally:
            if running is not None and not running.cancel() and not running.cancelled():
                running.exception()

    async def _kill_until_done(self, session: Session, running: asyncio.Future[Any], until: float) -> bool:
        """Kill the session until its running step ends, and return whether it did so in time."""
        pause = _FIRST_KILL_PAUSE
        # A kill can overtake the operation that it is meant for, or reach another secondary.
        while not running.done() and time.monotonic() < until:
            await self._kill(session)
            await asyncio.wait([running], timeout=pause)
            pause = min(2 * pause, _KILL_TIMEOUT)
        return running.done()

    async def _kill(self, session: Session) -> None:
        admin, preference = self.client.admin, self.database.read_preference
        # Yield, so that after a missed deadline the idle connections are dropped before one is used.
        await asyncio.sleep(0)
        try:
            async with asyncio.timeout(_KILL_TIMEOUT):
                with suppress(PyMongoError):
                    await admin.command("killSessions", [session.session_id], read_preference=preference)
        except TimeoutError:
            await drop_connections(self.client)

    async def _end_session(self, session: Session) -> None:
        if session.in_transaction:
            await session.abort_transaction()
        self.session_tag.remove_from(session)
        await session.end_session()


class BorrowedSession:
    """A context manager that borrows one of a connection's sessions, in which steps are then run.

    Leaving it with an error or a cancellation kills any step that is still running. Set `may_hold_locks` to
    have the session killed even between steps.
    """

    session: Session

    def __init__(self, connection: MongoConnection, *, query: bool = False) -> None:
        self.running: asyncio.Future[Any] | None = None
        self.may_hold_locks = False
        self._connection = connection
        self._query = query
        self._began = time.monotonic()

    async def __aenter__(self) -> Self:
        self.session = await self._connection.take_session()
        self._connection.busy += 1
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        connection = self._connection
        connection.busy -= 1
        if error is None:
            connection.return_session(self.session)
            return
        connection.run_in_background(connection.abandon_session(self))
        if isinstance(error, Exception) and lacks_sessions(error):
            await drop_connections(connection.client)

    def step(self, action: SessionAction[T]) -> Awaitable[T]:
        """Call `action` with the session, shielded from cancellation.

        If the call itself were cancelled, Motor's thread would go on regardless, and PyMongo would drop its
        connection.
        """
        self.running = running = asyncio.ensure_future(action(self.session))
        return asyncio.shield(running)

    def kill_deadline(self) -> float:
        """The monotonic time at which to stop killing a step, and conclude that its connection is silent."""
        now, timeout = time.monotonic(), self._connection.timeout
        return max((now if self._query else self._began) + timeout, now + _KILL_TIMEOUT / 2)


def query_connections(pool_size: int) -> int:
    """How many of a pool's connections queries may use. The rest are for writes and for kills."""
    return max(1, pool_size * 3 // 4)


async def fetch_all(
    collection: Collection, pipeline: Pipeline, session: Session, timeout: float | None = None, **options: Any
) -> list[Document]:
    """Run a pipeline in a session and return all its documents. `timeout` is the server's time limit."""
    limit = None if timeout is None else min(int(timeout * 1000) + 1, _MAX_TIME_MS)
    # The driver takes a read concern for one call only in an aggregation.
    if "readConcern" not in options and (find := _as_find(pipeline)) is not None:
        cursor = collection.find(
            **find, batch_size=_BATCH_SIZE, max_time_ms=limit, allow_disk_use=True, session=session, **options
        )
        return await cursor.to_list(None)
    if limit is not None:
        options["maxTimeMS"] = limit
    found = collection.aggregate(
        pipeline, session=session, batchSize=_BATCH_SIZE, allowDiskUse=True, **options
    )
    documents: list[Document] = await (await maybe_await(found)).to_list(None)
    return documents


def _as_find(pipeline: Pipeline) -> Document | None:
    """The arguments of an equivalent `find`, which the server starts sooner, or `None` if there is none."""
    arguments, allowed = {}, iter(_FIND_STAGES)
    for stage in pipeline:
        [(name, operand)] = stage.items()
        if name not in allowed:
            return None
        arguments[_FIND_STAGES[name]] = operand
    return arguments


class SessionTag:
    """Marks a store's sessions, so that any process can find their transactions in the server.

    The tag is the first bytes of the session's id, since the server shows little else of an idle transaction.
    """

    def __init__(self, database: str, prefix: str) -> None:
        self._bytes = blake2b(repr((database, prefix)).encode(), digest_size=_TAG_LENGTH).digest()

    def add_to(self, session: AsyncClientSession) -> None:
        _set_id_prefix(session, self._bytes)

    def remove_from(self, session: AsyncClientSession) -> None:
        """Untag a session before the driver gets its id back, and reuses it for the application."""
        _set_id_prefix(session, bytes(_TAG_LENGTH))

    def matches(self, session_id: bytes) -> bool:
        return session_id.startswith(self._bytes)


def _set_id_prefix(session: AsyncClientSession, start: bytes) -> None:
    """Change a session's id in place. `session_id` is the very document that the driver sends."""
    sent: Any = session.session_id
    sent["id"] = Binary(start + sent["id"][_TAG_LENGTH:], UUID_SUBTYPE)
