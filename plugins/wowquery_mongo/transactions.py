"""Transactions that lock models, in which commits and rows are written.

A model's head and checkpoints are in one document. Whoever has written to it in an open transaction holds the
*model's lock*: another transaction that writes to it fails at once, and a write outside a transaction waits
in the server.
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
from wowquery_mongo.connection import (
    MAJORITY,
    BorrowedSession,
    Collection,
    MongoConnection,
    Session,
    fetch_all,
)
from wowquery_mongo.documents import Document, Pipeline
from wowquery_mongo.drivers import drop_connections, forget_transaction, maybe_await
from wowquery_mongo.errors import (
    DRIVER_ERRORS,
    INTERRUPTED,
    code_of,
    first_error,
    has_label,
    is_transient,
    is_unavailable,
    lacks_sessions,
    safe_cause,
    translate_error,
)
from wowquery_mongo.monitor import OperationMonitor

T = TypeVar("T")
WriteRequests: TypeAlias = list[tuple[str, Sequence[Any]]]
"""Pairs of a collection's name and the driver's write requests for it, in the order in which they run."""

NEW_TICK: Document = {"$currentDate": {"tick": {"$type": "timestamp"}}}
"""An update that always changes a document, and so locks it. Each new `tick` is above all earlier ones."""

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.05
_LONGEST_COMMIT_PAUSE = 0.5
_ATTEMPTS = 8
_NO_SUCH_COMMAND = 59, 115


class TransactionRunner:
    """Runs a store's transactions, with the write timeout and with retries."""

    def __init__(self, connection: MongoConnection, models: Collection, monitor: OperationMonitor) -> None:
        self.connection = connection
        self.models = models
        self.has_bulk_write = True
        """Whether the server can write to several collections in one command, as from 8.0. It is assumed
        until the server refuses one."""
        self._monitor = monitor
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(
        self, models: Sequence[str], only_if: Document, body: Callable[["ModelLockTransaction"], Awaitable[T]]
    ) -> T | None:
        """Lock the models and return what `body` returns. It runs again if the server undoes its work.

        Returns `None` if a model's document does not match `only_if`. That lock is then neither taken nor
        waited for. Raises `OutcomeUnknown` if a commit was sent and never confirmed.
        """
        transaction = ModelLockTransaction(self, sorted(models), only_if)
        try:
            async with self.connection.deadline(), AsyncExitStack() as held:
                # The server does not queue transactions for a lock, so tasks queue here and one retries.
                for model in transaction.models:
                    await held.enter_async_context(self._locks[model])
                with self._monitor.killing_stalled_transactions():
                    return await self._run_with_retries(transaction, body)
        except WowError as error:
            if transaction.outcome_unknown:
                raise OutcomeUnknown(
                    f"wow.stores.{self.connection.store}: MongoDB did not confirm a commit"
                ) from error.__cause__
            raise

    async def _run_with_retries(
        self, transaction: "ModelLockTransaction", body: Callable[["ModelLockTransaction"], Awaitable[T]]
    ) -> T | None:
        attempt = 0
        while True:
            attempt += 1
            try:
                async with BorrowedSession(self.connection) as borrowed:
                    result = await body(transaction) if await transaction.begin(borrowed) else None
                    if borrowed.session.in_transaction:
                        await borrowed.step(lambda session: session.abort_transaction())
                    return result
            except DRIVER_ERRORS as error:
                if transaction.outcome_unknown or attempt == _ATTEMPTS or not self._should_retry(error):
                    raise translate_error(error, self.connection.store) from safe_cause(error)
            await asyncio.sleep(_SHORTEST_PAUSE * 2**attempt)

    def _should_retry(self, error: Exception) -> bool:
        """Whether another attempt may succeed. It also notes a server that has no `bulkWrite` command."""
        if self.has_bulk_write and (type(error) is InvalidOperation or code_of(error) in _NO_SUCH_COMMAND):
            self.has_bulk_write = False
            return True
        return is_transient(error) or lacks_sessions(error) or code_of(error) == INTERRUPTED


class ModelLockTransaction:
    """A transaction that holds some models' locks. It stores nothing unless `commit` is called."""

    def __init__(self, runner: TransactionRunner, models: Sequence[str], only_if: Document) -> None:
        self.models = models
        self._only_if = only_if
        self.documents: dict[str, Document] = {}
        """Each locked model's document, with the `tick` that locking gave it."""
        self.locked_at = 0.0
        self.outcome_unknown = False
        """Whether a commit was sent and its outcome is not known."""
        self._runner = runner
        self._connection = runner.connection

    async def begin(self, borrowed: BorrowedSession) -> bool:
        """Start it and wait for the locks. Returns False if a model's document does not match `only_if`."""
        self._borrowed, began = borrowed, time.perf_counter()
        borrowed.may_hold_locks = True
        while (locked := await borrowed.step(self._try_lock)) is None:
            waited = time.perf_counter() - began
            await asyncio.sleep(random.uniform(0, min(_SHORTEST_PAUSE + waited / 50, _LONGEST_PAUSE)))
        self.locked_at = time.perf_counter()
        return locked

    async def read(self, name: str, pipeline: Pipeline) -> list[Document]:
        """Run a pipeline on the collection `name`, inside the transaction."""
        collection = self._connection.database[name]
        return await self._borrowed.step(lambda session: fetch_all(collection, pipeline, session))

    async def commit(self, requests: WriteRequests) -> None:
        """Send the writes and commit them, asking again until the server says what became of the commit."""
        await self._borrowed.step(lambda session: self._send(requests, session))
        self.outcome_unknown, pause = True, _SHORTEST_PAUSE
        while not await self._borrowed.step(self._try_commit):
            pause = min(2 * pause, _LONGEST_COMMIT_PAUSE)
            await asyncio.sleep(pause)
        self.outcome_unknown = False

    async def _try_lock(self, session: Session) -> bool | None:
        """Try once what `begin` does. Returns `None` while another transaction has one of the locks."""
        await maybe_await(
            session.start_transaction(ReadConcern("snapshot"), MAJORITY, ReadPreference.PRIMARY)
        )
        try:
            for model in self.models:
                document = await self._runner.models.find_one_and_update(
                    {"_id": model, **self._only_if},
                    NEW_TICK,
                    return_document=ReturnDocument.AFTER,
                    session=session,
                )
                if document is None:
                    return False
                self.documents[model] = document
        except PyMongoError as error:
            if not is_transient(error):
                raise
            # The server undid it. Or the connection was lost, and the session's next transaction ends it.
            await forget_transaction(session)
            return None
        return True

    async def _send(self, requests: WriteRequests, session: Session) -> None:
        connection = self._connection
        if self._runner.has_bulk_write:
            try:
                await connection.client.bulk_write(
                    [write for _, writes in requests for write in writes], session=session
                )
            except ClientBulkWriteException as error:
                raise first_error(error) from None
            return
        for name, writes in requests:
            if writes:
                await connection.database[name].bulk_write(writes, session=session)

    async def _try_commit(self, session: Session) -> bool:
        """Commit, or return False if the outcome is unknown. A repeat safely gives the first outcome."""
        try:
            await session.commit_transaction()
        except PyMongoError as error:
            if is_transient(error):
                self.outcome_unknown = False
                raise
            unknown = has_label(error, "UnknownTransactionCommitResult") or is_unavailable(error)
            if not unknown or isinstance(error, ServerSelectionTimeoutError):
                raise
            if lacks_sessions(error):
                await drop_connections(self._connection.client)
            return False
        return True
