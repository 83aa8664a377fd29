"""The transaction that holds some models' locks.

A model's head and checkpoints are in one document. Whoever has written to it in an open transaction holds its
lock: another transaction that writes to it fails at once, and a single write waits in the server.
"""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any, TypeAlias, TypeVar

from pymongo import ReadPreference, ReturnDocument
from pymongo.errors import (
    ClientBulkWriteException,
    InvalidOperation,
    PyMongoError,
    ServerSelectionTimeoutError,
)
from pymongo.read_concern import ReadConcern

from wowquery import OutcomeUnknown, WowError
from wowquery_mongo.connection import MAJORITY, Collection, Connection, Session, Work, fetch
from wowquery_mongo.documents import Document, Pipeline
from wowquery_mongo.drivers import drop_connections, forget_transaction, settled
from wowquery_mongo.errors import (
    FAULTS,
    INTERRUPTED,
    cause_of,
    code_of,
    first_fault,
    has_label,
    is_transient,
    is_unavailable,
    lacks_sessions,
    translated,
)
from wowquery_mongo.monitor import Operations

T = TypeVar("T")
Requests: TypeAlias = list[tuple[str, Sequence[Any]]]
"""Collections' names, each with the driver's write requests for it. They are made in order."""

STAMP: Document = {"$currentDate": {"tick": {"$type": "timestamp"}}}
"""Always changes a document. Each tick is above all that the server has given before."""

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.05
_LONGEST_COMMIT_PAUSE = 0.5
_ATTEMPTS = 8
_NO_SUCH_COMMAND = 59, 115


class Transactions:
    """Runs a store's transactions."""

    def __init__(self, connection: Connection, models: Collection, operations: Operations) -> None:
        self.connection = connection
        self.models = models
        self.has_bulk_write = True
        """Whether the server writes to several collections in one command, as it does from 8.0."""
        self._operations = operations
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(
        self, models: Sequence[str], only_if: Document, body: Callable[["Transaction"], Awaitable[T]]
    ) -> T | None:
        """`body` is called with the locks held, and again if the server undoes the transaction.

        `None` if a model's document does not match `only_if`. Its lock is then neither taken nor waited for.
        """
        transaction = Transaction(self, sorted(models), only_if)
        try:
            async with self.connection.deadline(), AsyncExitStack() as held:
                # The server has no queue, so this process's tasks wait here and only one keeps asking.
                for model in transaction.models:
                    await held.enter_async_context(self._locks[model])
                with self._operations.ending_stalled():
                    return await self._attempts(transaction, body)
        except WowError as error:
            if transaction.in_doubt:
                raise OutcomeUnknown(
                    f"wow.stores.{self.connection.store}: MongoDB did not confirm a commit"
                ) from error.__cause__
            raise

    async def _attempts(
        self, transaction: "Transaction", body: Callable[["Transaction"], Awaitable[T]]
    ) -> T | None:
        attempt = 0
        while True:
            attempt += 1
            try:
                async with Work(self.connection) as work:
                    result = await body(transaction) if await transaction.begin(work) else None
                    if work.session.in_transaction:
                        await work.step(lambda session: session.abort_transaction())
                    return result
            except FAULTS as error:
                if transaction.in_doubt or attempt == _ATTEMPTS or not self._may_succeed_again(error):
                    raise translated(error, self.connection.store) from cause_of(error)
            await asyncio.sleep(_SHORTEST_PAUSE * 2**attempt)

    def _may_succeed_again(self, error: Exception) -> bool:
        if self.has_bulk_write and (type(error) is InvalidOperation or code_of(error) in _NO_SUCH_COMMAND):
            self.has_bulk_write = False
            return True
        return is_transient(error) or lacks_sessions(error) or code_of(error) == INTERRUPTED


class Transaction:
    """It stores nothing unless `commit` is called."""

    def __init__(self, transactions: Transactions, models: Sequence[str], only_if: Document) -> None:
        self.models = models
        self._only_if = only_if
        self.documents: dict[str, Document] = {}
        """By model, as `STAMP` left them."""
        self.locked_at = 0.0
        self.in_doubt = False
        self._transactions = transactions
        self._connection = transactions.connection

    async def begin(self, work: Work) -> bool:
        self._work, began = work, time.perf_counter()
        work.may_hold_locks = True
        while (locked := await work.step(self._lock)) is None:
            waited = time.perf_counter() - began
            await asyncio.sleep(random.uniform(0, min(_SHORTEST_PAUSE + waited / 50, _LONGEST_PAUSE)))
        self.locked_at = time.perf_counter()
        return locked

    async def read(self, name: str, pipeline: Pipeline) -> list[Document]:
        collection = self._connection.database[name]
        return await self._work.step(lambda session: fetch(collection, pipeline, session))

    async def commit(self, requests: Requests) -> None:
        await self._work.step(lambda session: self._send(requests, session))
        self.in_doubt, pause = True, _SHORTEST_PAUSE
        while not await self._work.step(self._confirm):
            pause = min(2 * pause, _LONGEST_COMMIT_PAUSE)
            await asyncio.sleep(pause)
        self.in_doubt = False

    async def _lock(self, session: Session) -> bool | None:
        """`None` while another transaction has one of the locks."""
        await settled(session.start_transaction(ReadConcern("snapshot"), MAJORITY, ReadPreference.PRIMARY))
        try:
            for model in self.models:
                document = await self._transactions.models.find_one_and_update(
                    {"_id": model, **self._only_if},
                    STAMP,
                    return_document=ReturnDocument.AFTER,
                    session=session,
                )
                if document is None:
                    return False
                self.documents[model] = document
        except PyMongoError as error:
            if not is_transient(error):
                raise
            # If only the connection was lost, the session's next transaction ends this one.
            await forget_transaction(session)
            return None
        return True

    async def _send(self, requests: Requests, session: Session) -> None:
        connection = self._connection
        if self._transactions.has_bulk_write:
            try:
                await connection.client.bulk_write([it for _, own in requests for it in own], session=session)
            except ClientBulkWriteException as error:
                raise first_fault(error) from None
            return
        for name, own in requests:
            if own:
                await connection.database[name].bulk_write(own, session=session)

    async def _confirm(self, session: Session) -> bool:
        """Asking again is safe, and gives the outcome of the first time."""
        try:
            await session.commit_transaction()
        except PyMongoError as error:
            if is_transient(error):
                self.in_doubt = False
                raise
            unknown = has_label(error, "UnknownTransactionCommitResult") or is_unavailable(error)
            if not unknown or isinstance(error, ServerSelectionTimeoutError):
                raise
            if lacks_sessions(error):
                await drop_connections(self._connection.client)
            return False
        return True
