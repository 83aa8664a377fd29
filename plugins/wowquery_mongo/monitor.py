"""Watches what other processes are doing in the server, through `$currentOp`.

A process that dies or freezes in a transaction keeps its model's lock, so whoever waits for the lock kills
that transaction. On a standalone server, which has no locks, an erasure waits for running writes instead.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bson import DEFAULT_CODEC_OPTIONS
from pymongo import ReadPreference
from pymongo.errors import OperationFailure
from pymongo.read_concern import ReadConcern

from wowquery import WowError
from wowquery_mongo.connection import MongoConnection, Session, fetch_all
from wowquery_mongo.documents import Document, Pipeline
from wowquery_mongo.errors import UNAUTHORIZED

_STALLED_SHARE = 1 / 4
"""A transaction is stalled once it has been idle for this share of the write timeout. A healthy one runs none
of the user's code, so it is idle for far less."""
_MAX_WATCH_PAUSE = 0.5
_WAIT_PAUSE = 0.005


class OperationMonitor:
    """Kills the store's stalled transactions, and waits for its running writes."""

    def __init__(self, connection: MongoConnection) -> None:
        self._connection = connection
        self._admin = connection.client.get_database(
            "admin", DEFAULT_CODEC_OPTIONS, ReadPreference.PRIMARY, read_concern=ReadConcern()
        )
        self._current_op_options: Document = {"allUsers": True}
        self._stall_seconds = connection.timeout * _STALLED_SHARE
        self._pause = min(self._stall_seconds / 2, _MAX_WATCH_PAUSE)
        self._waiters: set[object] = set()
        self._watcher: asyncio.Task[None] | None = None

    @contextmanager
    def killing_stalled_transactions(self) -> Iterator[None]:
        """Wrap a call that may wait for a lock. If it takes long, stalled transactions are killed."""
        waiter = object()
        timer = asyncio.get_running_loop().call_later(self._pause, self._start_watching, waiter)
        try:
            yield
        finally:
            self._waiters.discard(waiter)
            timer.cancel()

    def comment_for(self, collection: str) -> str:
        """The comment to put on a command that writes rows with no transaction, for `wait_for_writers`."""
        return f"rows for {self._connection.database.name}.{collection}"

    async def wait_for_writers(self, collection: str) -> None:
        """On a standalone server, wait for the commands that are writing rows to a collection now."""
        wanted: Document = {"command.comment": self.comment_for(collection)}
        while self._connection.standalone and (
            running := await self._current_ops([{"$match": wanted}, {"$project": {"opid": 1}}])
        ):
            wanted = {"opid": {"$in": [each["opid"] for each in running]}}
            await asyncio.sleep(_WAIT_PAUSE)

    def _start_watching(self, waiter: object) -> None:
        self._waiters.add(waiter)
        if self._watcher is None or self._watcher.done():
            self._watcher = self._connection.run_in_background(self._watch_while_waiting())

    async def _watch_while_waiting(self) -> None:
        while self._waiters:
            # The waiter has a deadline of its own, and reports a server that fails.
            with suppress(WowError):
                await self._kill_stalled()
            await asyncio.sleep(self._pause)

    async def _kill_stalled(self) -> None:
        """Kill the store's stalled transactions. A frozen process that wakes then runs its own again."""
        parts = defaultdict(list)
        for each in await self._current_ops(
            [
                {"$match": {"lsid": {"$exists": True}, "transaction.timeInactiveMicros": {"$exists": True}}},
                {"$project": {"lsid": 1, "active": 1, "idle": "$transaction.timeInactiveMicros"}},
            ]
        ):
            if self._connection.session_tag.matches(each["lsid"]["id"]):
                parts[each["lsid"]["id"]].append(each)
        # Behind a router a transaction has a part on each shard, and one idles while another works.
        stalled = [
            its_parts[0]["lsid"] for its_parts in parts.values() if all(map(self._is_stalled, its_parts))
        ]
        if stalled:
            await self._connection.run(lambda it: self._admin.command("killSessions", stalled, session=it))

    def _is_stalled(self, part: Document) -> bool:
        return not part["active"] and bool(part["idle"] > self._stall_seconds * 1e6)

    async def _current_ops(self, stages: Pipeline) -> list[Document]:
        """The server's current operations, passed through these stages."""

        async def current(session: Session) -> list[Document]:
            return await fetch_all(self._admin, [{"$currentOp": self._current_op_options}, *stages], session)  # type: ignore[arg-type]

        async def as_permitted(session: Session) -> list[Document]:
            try:
                return await current(session)
            except OperationFailure as error:
                if error.code != UNAUTHORIZED:
                    raise
            # Without the `inprog` privilege, see only this user's operations, on this router if any.
            self._current_op_options = {"localOps": True}
            return await current(session)

        return await self._connection.run(as_permitted)
