"""One client, and work on it that stops in the server when its caller is cancelled."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Self, TypeAlias, TypeVar

import pymongo
from bson import DEFAULT_CODEC_OPTIONS, Timestamp
from pymongo import ReadPreference, WriteConcern
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.errors import PyMongoError
from pymongo.read_concern import ReadConcern

from wowquery_mongo.compiler.terms import Document, Pipeline
from wowquery_mongo.drivers import Client, pool_size, settled
from wowquery_mongo.errors import FAULTS, cause_of, translated, unconnected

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
_KILL_AGAIN, _LONGEST_KILL_PAUSE = 0.05, 5.0
_CLOSING = 5.0
_FAREWELL = 0.5


def for_reads(pool_size: int) -> int:
    """The rest is left to writes, and to the command that stops a read."""
    return max(1, pool_size * 3 // 4)


class Connection:
    """A `primary` one never reads from a secondary."""

    def __init__(self, client: Client, database: str, store: str, *, primary: bool, lent: bool) -> None:
        self.client = client
        self.store = store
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
        self._readers = asyncio.Semaphore(for_reads(self.size))
        self._read_from: dict[str, Collection] = {}
        self._seen: Timestamp | None = None
        self._sessions: list[Session] = []
        self._endings: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        try:
            # With no session, which a `mongodb+srv` client cannot make until it has looked up its hosts.
            hello = await self.database.command("hello", read_preference=self.database.read_preference)
        except FAULTS as error:
            key = "url" if self._primary else "query-url"
            raise unconnected(error, self.store, key) from cause_of(error)
        self.router = hello.get("msg") == "isdbgrid"
        self.standalone = not self.router and "setName" not in hello
        if not self.standalone:
            self._reading = self.database.with_options(read_concern=ReadConcern("snapshot"))

    async def close(self) -> None:
        with suppress(TimeoutError, PyMongoError):
            async with asyncio.timeout(_CLOSING):
                await asyncio.gather(*self._endings)
                while self._sessions:
                    await self._sessions.pop().end_session()
        if not self._lent:
            # It tells the server, and would wait long for one that is gone.
            with pymongo.timeout(_FAREWELL):
                await settled(self.client.close())

    async def run(self, action: Action[T], *, query: bool = False) -> T:
        try:
            async with Work(self) as work:
                return await work.step(action)
        except FAULTS as error:
            raise translated(error, self.store, query=query) from cause_of(error)

    async def read(
        self, name: str, pipeline: Pipeline, timeout: float | None = None, *, query: bool = False
    ) -> list[Document]:
        """All of the answer, from one snapshot of what a majority holds, unless the server is standalone."""
        if (collection := self._read_from.get(name)) is None:
            collection = self._read_from[name] = self._reading[name]

        async def read(session: Session) -> list[Document]:
            if self._seen is not None:
                session.advance_operation_time(self._seen)
            found = await fetch(collection, pipeline, session, timeout)
            if not self._primary and (time := session.operation_time):
                # The next read may go to another secondary, which must not be further behind.
                self._seen = max(time, self._seen or time)
            return found

        async with self._readers:
            return await self.run(read, query=query)

    async def take_session(self) -> Session:
        if self._sessions:
            return self._sessions.pop()
        session: Session = await settled(self.client.start_session(causal_consistency=not self._primary))
        # It gets its id on first use, which a kill must not race for.
        _ = session.session_id
        return session

    def keep_session(self, session: Session) -> None:
        self._sessions.append(session)

    def end_session(
        self, session: Session, running: asyncio.Future[Any] | None, last: Action[None] | None
    ) -> None:
        """In the background, so that a server which does not answer cannot hold up a timeout."""
        ending = asyncio.create_task(self._end(session, running, last))
        self._endings.add(ending)
        ending.add_done_callback(self._endings.discard)

    async def _end(
        self, session: Session, running: asyncio.Future[Any] | None, last: Action[None] | None
    ) -> None:
        admin, preference = self.client.admin, self.database.read_preference
        pause = _KILL_AGAIN
        try:
            # A kill can overtake the operation that it is meant for, or reach another secondary.
            while running is not None and not running.done():
                with suppress(PyMongoError):
                    await admin.command("killSessions", [session.session_id], read_preference=preference)
                await asyncio.wait([running], timeout=pause)
                pause = min(2 * pause, _LONGEST_KILL_PAUSE)
            with suppress(PyMongoError):
                if last is not None:
                    await last(session)
                await session.end_session()
        finally:
            if running is not None and not running.cancel() and not running.cancelled():
                running.exception()


class Work:
    """A session. Leaving it with an error kills a step that is still running."""

    session: Session

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._running: asyncio.Future[Any] | None = None
        self._last: Action[None] | None = None

    async def __aenter__(self) -> Self:
        self.session = await self._connection.take_session()
        self._connection.busy += 1
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._connection.busy -= 1
        if kind is None:
            self._connection.keep_session(self.session)
        else:
            self._connection.end_session(self.session, self._running, self._last)

    def afterwards(self, action: Action[None]) -> None:
        """What to do once the work has been stopped."""
        self._last = action

    def step(self, action: Action[T]) -> Awaitable[T]:
        """Shielded, since Motor's thread would go on regardless and PyMongo would drop its connection."""
        self._running = running = asyncio.ensure_future(action(self.session))
        return asyncio.shield(running)


async def fetch(
    collection: Collection, pipeline: Pipeline, session: Session, timeout: float | None = None
) -> list[Document]:
    limit = None if timeout is None else min(int(timeout * 1000) + 1, _MOST_MILLISECONDS)
    if (find := _as_find(pipeline)) is not None:
        cursor = collection.find(
            **find, batch_size=_BATCH, max_time_ms=limit, allow_disk_use=True, session=session
        )
        return await cursor.to_list(None)
    options: Document = {} if limit is None else {"maxTimeMS": limit}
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
