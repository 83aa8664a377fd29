"""What other processes are doing in the server: ending their stalled transactions, and waiting for writes."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bson import DEFAULT_CODEC_OPTIONS
from pymongo import ReadPreference
from pymongo.errors import OperationFailure
from pymongo.read_concern import ReadConcern

from wowquery import WowError
from wowquery_mongo.connection import Connection, Session, fetch
from wowquery_mongo.documents import Document, Pipeline
from wowquery_mongo.errors import UNAUTHORIZED

_STALLED_SHARE = 1 / 4
"""Of the write timeout. A transaction runs none of the user's code, so it is idle for far less."""
_LONGEST_LOOK_PAUSE = 0.5
_WAIT_PAUSE = 0.005


class Operations:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._admin = connection.client.get_database(
            "admin", DEFAULT_CODEC_OPTIONS, ReadPreference.PRIMARY, read_concern=ReadConcern()
        )
        self._whose: Document = {"allUsers": True}
        self._stalled = connection.timeout * _STALLED_SHARE
        self._pause = min(self._stalled / 2, _LONGEST_LOOK_PAUSE)
        self._waiters: set[object] = set()
        self._watch: asyncio.Task[None] | None = None

    @contextmanager
    def ending_stalled(self) -> Iterator[None]:
        """Around what may wait for a lock. If that takes long, it looks for a dead or frozen holder."""
        waiter = object()
        timer = asyncio.get_running_loop().call_later(self._pause, self._watch_for, waiter)
        try:
            yield
        finally:
            self._waiters.discard(waiter)
            timer.cancel()

    def comment_for(self, collection: str) -> str:
        """For a command that writes rows with no transaction."""
        return f"rows for {self._connection.database.name}.{collection}"

    async def wait_for_writers(self, collection: str) -> None:
        """Return once the commands with that comment that are running now have ended."""
        wanted: Document = {"command.comment": self.comment_for(collection)}
        while self._connection.standalone and (
            running := await self._current([{"$match": wanted}, {"$project": {"opid": 1}}])
        ):
            wanted = {"opid": {"$in": [each["opid"] for each in running]}}
            await asyncio.sleep(_WAIT_PAUSE)

    def _watch_for(self, waiter: object) -> None:
        self._waiters.add(waiter)
        if self._watch is None or self._watch.done():
            self._watch = self._connection.in_background(self._keep_watch())

    async def _keep_watch(self) -> None:
        while self._waiters:
            # The waiter has a deadline of its own, and reports a server that fails.
            with suppress(WowError):
                await self._end_stalled()
            await asyncio.sleep(self._pause)

    async def _end_stalled(self) -> None:
        """Its process, if it wakes, finds the transaction undone and runs it again."""
        parts = defaultdict(list)
        for each in await self._current(
            [
                {"$match": {"lsid": {"$exists": True}, "transaction.timeInactiveMicros": {"$exists": True}}},
                {"$project": {"lsid": 1, "active": 1, "idle": "$transaction.timeInactiveMicros"}},
            ]
        ):
            if self._connection.tag.is_on(each["lsid"]["id"]):
                parts[each["lsid"]["id"]].append(each)
        # Behind a router it has a part on each of its shards, and waits on one while it works on another.
        stalled = [own[0]["lsid"] for own in parts.values() if all(map(self._is_stalled, own))]
        if stalled:
            await self._connection.run(lambda it: self._admin.command("killSessions", stalled, session=it))

    def _is_stalled(self, part: Document) -> bool:
        return not part["active"] and bool(part["idle"] > self._stalled * 1e6)

    async def _current(self, stages: Pipeline) -> list[Document]:
        async def current(session: Session) -> list[Document]:
            return await fetch(self._admin, [{"$currentOp": self._whose}, *stages], session)  # type: ignore[arg-type]

        async def as_permitted(session: Session) -> list[Document]:
            try:
                return await current(session)
            except OperationFailure as error:
                if error.code != UNAUTHORIZED:
                    raise
            # Without the `inprog` privilege: those of the same user, on the same router if there is one.
            self._whose = {"localOps": True}
            return await current(session)

        return await self._connection.run(as_permitted)
