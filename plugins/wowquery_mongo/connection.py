"""One client, and work on it that has a deadline and stops in the server when its caller is cancelled.

Marks a store's sessions, so that any process can find their transactions in the server.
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
from wowquery_mongo.drivers import Client, drop_connections, pool_size, settled
from wowquery_mongo.errors import (
    FAULTS,
    SNAPSHOT_UNAVAILABLE,
    cause_of,
    code_of,
    lacks_sessions,
    translated,
    unconnected,
)

T = TypeVar("T")
Session: TypeAlias = AsyncClientSession
Collection: TypeAlias = AsyncCollection[Any]
Action: TypeAlias = Callable[[Session], Awaitable[T]]

MAJORITY = WriteConcern("majority", wtimeout=60_000, j=True)

_FIND_STAGES = {
    "$match": "filter",
    "$sort": "sort",
    "$skip": "skip",
    "$limit": "limit",
    "$project": "projection",
}
# A batch ends at 16 MB anyway. Left alone, the first would end at 101 documents.
_BATCH = 1_000_000
_MOST_MILLISECONDS = 2**31 - 1
_RETRY_PAUSES = 0.0, 0.02, 0.2
_KILL_AGAIN = 0.05
_KILL_ANSWER = 2.0
_CLOSING = 2.0
_FAREWELL = 0.5


def for_reads(pool_size: int) -> int:
    """The rest is left to writes, and to the command that stops a read."""
    return max(1, pool_size * 3 // 4)


class Connection:
    """A `primary` one never reads from a secondary."""

    def __init__(
        self, client: Client, database: str, context: StoreContext, *, primary: bool, lent: bool
    ) -> None:
        self.client = client
        self.store = context.name
        self.timeout = context.write_timeout
        self.tag = SessionTag(database, context.properties.prefix)
        self.size = pool_size(client)
        self.busy = 0
        self.standalone = self.router = False
        self.database = client.get_database(
            database,
            DEFAULT_CODEC_OPTIONS,
            ReadPreference.PRIMARY if primary else None,
            MAJORITY,
            ReadConcern(),
        )
        self._lent = lent
        self._primary = primary
        self._reading = self.database
        self._queries = asyncio.Semaphore(for_reads(self.size))
        self._read_from: dict[str, Collection] = {}
        self._seen: Timestamp | None = None
        self._sessions: list[Session] = []
        self._background: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        try:
            async with self.deadline():
                # With no session, which a `mongodb+srv` client cannot make until it has looked up its hosts.
                hello = await self.database.command("hello", read_preference=self.database.read_preference)
        except FAULTS as error:
            key = "url" if self._primary else "query-url"
            raise unconnected(error, self.store, key) from cause_of(error)
        self.router = hello.get("msg") == "isdbgrid"
        # A member that has not yet loaded its configuration gives no name.
        self.standalone = not self.router and "setName" not in hello and "isreplicaset" not in hello
        if not self.standalone:
            self._reading = self.database.with_options(read_concern=ReadConcern("snapshot"))

    async def close(self) -> None:
        with suppress(TimeoutError, PyMongoError):
            async with asyncio.timeout(_CLOSING):
                await asyncio.gather(*self._background)
                while self._sessions:
                    await self._give_back(self._sessions.pop())
        if not self._lent:
            await drop_connections(self.client, busy=True)
            # It tells the server, and would wait long for one that is gone.
            with pymongo.timeout(_FAREWELL):
                await settled(self.client.close())

    @asynccontextmanager
    async def deadline(self) -> AsyncIterator[None]:
        """What silenced one connection has usually silenced the idle ones too, so a miss drops them."""
        try:
            async with asyncio.timeout(self.timeout):
                yield
        except TimeoutError:
            self.in_background(drop_connections(self.client))
            raise StorageUnavailable(
                f"wow.stores.{self.store}: MongoDB did not finish within the write-timeout of "
                f"{self.timeout:g}s: it is silent or overloaded, or another process holds a lock"
            ) from None

    async def run(self, action: Action[T]) -> T:
        async with self.deadline():
            return await self.run_untimed(action)

    async def run_untimed(self, action: Action[T], *, query: bool = False) -> T:
        """The action must bear repeating."""
        pauses = iter(_RETRY_PAUSES)
        while True:
            try:
                async with Work(self, query=query) as work:
                    return await work.step(action)
            except FAULTS as error:
                passing = lacks_sessions(error) or code_of(error) == SNAPSHOT_UNAVAILABLE
                if not passing or (pause := next(pauses, None)) is None:
                    raise translated(error, self.store, query=query) from cause_of(error)
            await asyncio.sleep(pause)

    async def read(self, name: str, pipeline: Pipeline, **options: Any) -> list[Document]:
        """All of the answer, from one snapshot of what a majority holds, unless the server is standalone."""
        return await self.run(self._reader(name, pipeline, None, options))

    async def query(self, name: str, pipeline: Pipeline, timeout: float | None) -> list[Document]:
        """As `read`, with its caller's timeout and on the queries' share of the pool."""
        async with self._queries:
            return await self.run_untimed(self._reader(name, pipeline, timeout, {}), query=True)

    def _reader(
        self, name: str, pipeline: Pipeline, timeout: float | None, options: Document
    ) -> Action[list[Document]]:
        if (collection := self._read_from.get(name)) is None:
            collection = self._read_from[name] = self._reading[name]

        async def read(session: Session) -> list[Document]:
            if self._seen is not None:
                session.advance_operation_time(self._seen)
            found = await fetch(collection, pipeline, session, timeout, **options)
            if not self._primary and (time := session.operation_time):
                # The next read may go to another secondary, which must not be further behind.
                self._seen = max(time, self._seen or time)
            return found

        return read

    async def take_session(self) -> Session:
        if self._sessions:
            return self._sessions.pop()
        session: Session = await settled(self.client.start_session(causal_consistency=not self._primary))
        self.tag.put_on(session)
        return session

    def keep_session(self, session: Session) -> None:
        self._sessions.append(session)

    def in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """So that a server which does not answer cannot hold up a timeout."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    async def end(self, work: "Work") -> None:
        """Stop all that the work's session does and holds in the server."""
        session, running = work.session, work.running
        try:
            if running is not None and not await self._stop(session, running, work.silent_after()):
                # The application's own calls are not ours to fail.
                await drop_connections(self.client, busy=not self._lent)
                return
            if work.may_hold_locks:
                await self._kill(session)
            with suppress(PyMongoError, TimeoutError):
                async with asyncio.timeout(_KILL_ANSWER):
                    await self._give_back(session)
        finally:
            if running is not None and not running.cancel() and not running.cancelled():
                running.exception()

    async def _stop(self, session: Session, running: asyncio.Future[Any], until: float) -> bool:
        pause = _KILL_AGAIN
        # A kill can overtake the operation that it is meant for, or reach another secondary.
        while not running.done() and time.monotonic() < until:
            await self._kill(session)
            await asyncio.wait([running], timeout=pause)
            pause = min(2 * pause, _KILL_ANSWER)
        return running.done()

    async def _kill(self, session: Session) -> None:
        admin, preference = self.client.admin, self.database.read_preference
        # A missed deadline drops the idle connections first.
        await asyncio.sleep(0)
        try:
            async with asyncio.timeout(_KILL_ANSWER):
                with suppress(PyMongoError):
                    await admin.command("killSessions", [session.session_id], read_preference=preference)
        except TimeoutError:
            await drop_connections(self.client)

    async def _give_back(self, session: Session) -> None:
        if session.in_transaction:
            await session.abort_transaction()
        self.tag.take_off(session)
        await session.end_session()


class Work:
    """A session. Leaving it with an error kills a step that is still running."""

    session: Session

    def __init__(self, connection: Connection, *, query: bool = False) -> None:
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
            connection.keep_session(self.session)
            return
        connection.in_background(connection.end(self))
        if isinstance(error, Exception) and lacks_sessions(error):
            await drop_connections(connection.client)

    def step(self, action: Action[T]) -> Awaitable[T]:
        """Shielded, since Motor's thread would go on regardless and PyMongo would drop its connection."""
        self.running = running = asyncio.ensure_future(action(self.session))
        return asyncio.shield(running)

    def silent_after(self) -> float:
        """When a step that kills have not ended shows that its connection is silent."""
        now, timeout = time.monotonic(), self._connection.timeout
        return max((now if self._query else self._began) + timeout, now + _KILL_ANSWER / 2)


async def fetch(
    collection: Collection, pipeline: Pipeline, session: Session, timeout: float | None = None, **options: Any
) -> list[Document]:
    limit = None if timeout is None else min(int(timeout * 1000) + 1, _MOST_MILLISECONDS)
    if (find := _as_find(pipeline)) is not None:
        cursor = collection.find(
            **find, batch_size=_BATCH, max_time_ms=limit, allow_disk_use=True, session=session, **options
        )
        return await cursor.to_list(None)
    if limit is not None:
        options["maxTimeMS"] = limit
    found = collection.aggregate(pipeline, session=session, batchSize=_BATCH, allowDiskUse=True, **options)
    documents: list[Document] = await (await settled(found)).to_list(None)
    return documents


def _as_find(pipeline: Pipeline) -> Document | None:
    """The server starts a `find` sooner than a pipeline."""
    arguments, allowed = {}, iter(_FIND_STAGES)
    for stage in pipeline:
        [(name, operand)] = stage.items()
        if name not in allowed:
            return None
        arguments[_FIND_STAGES[name]] = operand
    return arguments


_LENGTH = 6


class SessionTag:
    """The first bytes of a session's id, since the server shows little else of an idle transaction."""

    def __init__(self, database: str, prefix: str) -> None:
        self._bytes = blake2b(repr((database, prefix)).encode(), digest_size=_LENGTH).digest()

    def put_on(self, session: AsyncClientSession) -> None:
        _begin_id_with(session, self._bytes)

    def take_off(self, session: AsyncClientSession) -> None:
        """Before the driver gets the id back, and gives it to a transaction of the application's."""
        _begin_id_with(session, bytes(_LENGTH))

    def is_on(self, session_id: bytes) -> bool:
        return session_id.startswith(self._bytes)


def _begin_id_with(session: AsyncClientSession, start: bytes) -> None:
    sent: Any = session.session_id
    sent["id"] = Binary(start + sent["id"][_LENGTH:], UUID_SUBTYPE)
