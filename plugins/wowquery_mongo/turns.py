"""A model's lock, and the writes that are made under it.

All that is known of a model is in one document of the registry. Whoever has written to it in an open
transaction holds the lock. A standalone server has no transactions, so there the lock is a lease.
"""

import asyncio
import random
import secrets
import time
from contextlib import suppress
from typing import TypeVar

from pymongo import ReadPreference, ReturnDocument
from pymongo.errors import PyMongoError
from pymongo.read_concern import ReadConcern

from wowquery.spi import OutcomeUnknown, StorageFailed, StorageUnavailable
from wowquery_mongo.compiler.terms import Document
from wowquery_mongo.connection import MAJORITY, Action, Collection, Session, Work
from wowquery_mongo.drivers import settled
from wowquery_mongo.errors import FAULTS, cause_of, has_label, is_transient, translated

T = TypeVar("T")

# Longer than the minute after which the server ends the transaction of a process that died.
_PATIENCE = 120.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.05
_ATTEMPTS = 8
_LEASE_MILLISECONDS = 30_000


class Turn:
    """On a replica set or a router, where all of it is one transaction."""

    def __init__(self, work: Work, registry: Collection, model: str, store: str) -> None:
        self.document: Document = {}
        """The model's, with the server's time as `now`."""
        self.seconds = 0.0
        """Spent in the store while the lock was held."""
        self._work = work
        self._registry = registry
        self._own = {"_id": model}
        self._store = store

    async def begin(self) -> None:
        began = time.monotonic()
        try:
            while (document := await self._work.step(self._take)) is None:
                if (waited := time.monotonic() - began) > _PATIENCE:
                    raise StorageUnavailable(
                        f"wow.stores.{self._store}: {self._own['_id']} has been locked for {_PATIENCE:g}s"
                    )
                await asyncio.sleep(random.uniform(0, min(_SHORTEST_PAUSE + waited / 50, _LONGEST_PAUSE)))
        except FAULTS as error:
            raise translated(error, self._store) from cause_of(error)
        self.document = document

    async def run(self, action: Action[T]) -> T:
        """If the server undoes the transaction, it is begun again, unless another has had a turn since."""
        attempt = 0
        while True:
            began, attempt = time.perf_counter(), attempt + 1
            try:
                return await self._work.step(action)
            except FAULTS as error:
                if attempt == _ATTEMPTS or not is_transient(error):
                    raise translated(error, self._store) from cause_of(error)
                fault = error
            finally:
                self.seconds += time.perf_counter() - began
            number = self.document["turn"]
            await asyncio.sleep(_SHORTEST_PAUSE * 2**attempt)
            await self.begin()
            if self.document["turn"] != number:
                raise translated(fault, self._store) from cause_of(fault)

    async def finish(self, update: Document, writes: Action[None] | None = None) -> None:
        """Make the writes, then update the model's document."""

        async def store(session: Session) -> None:
            if writes is not None:
                await writes(session)
            await self._conclude(update, session)

        await self.run(store)

    async def release(self, session: Session) -> None:
        """Give up the lock, if `finish` has not."""
        if session.in_transaction:
            await session.abort_transaction()

    async def _take(self, session: Session) -> Document | None:
        await self.release(session)
        await settled(session.start_transaction(ReadConcern("snapshot"), MAJORITY, ReadPreference.PRIMARY))
        claim = {"$inc": {"turn": 1}, "$currentDate": {"now": True}}
        try:
            document: Document | None = await self._registry.find_one_and_update(
                self._own, claim, return_document=ReturnDocument.AFTER, session=session
            )
        except PyMongoError as error:
            if is_transient(error):
                return None
            raise
        if document is None:
            raise self._unknown()
        return document

    async def _conclude(self, update: Document, session: Session) -> None:
        await self._registry.update_one(self._own, update, session=session)
        try:
            # The driver repeats it once, which learns the outcome if a primary can be reached.
            await session.commit_transaction()
        except PyMongoError as error:
            if has_label(error, "UnknownTransactionCommitResult"):
                raise OutcomeUnknown(
                    f"wow.stores.{self._store}: MongoDB did not confirm a commit"
                ) from cause_of(error)
            raise

    def _unknown(self) -> StorageFailed:
        return StorageFailed(
            f"wow.stores.{self._store} holds nothing of {self._own['_id']}: "
            'start once with wow.ddl = "auto" to create its collections'
        )


class LeasedTurn(Turn):
    """On a standalone server. Its writes take effect one by one, so they must bear repeating."""

    def __init__(self, work: Work, registry: Collection, model: str, store: str) -> None:
        super().__init__(work, registry, model, store)
        self._writer = secrets.token_hex(8)
        self._finished = False

    async def release(self, session: Session) -> None:
        if not self._finished:
            with suppress(PyMongoError):
                await self._registry.update_one(self._held, {"$unset": {"writer": 1, "writerUntil": 1}})

    @property
    def _held(self) -> Document:
        return {**self._own, "writer": self._writer}

    async def _take(self, session: Session) -> Document | None:
        free = {**self._own, "$expr": {"$lt": ["$writerUntil", "$$NOW"]}}
        claim = {
            "writer": self._writer,
            "writerUntil": {"$add": ["$$NOW", _LEASE_MILLISECONDS]},
            "now": "$$NOW",
        }
        document: Document | None = await self._registry.find_one_and_update(
            free, [{"$set": claim}], return_document=ReturnDocument.AFTER, session=session
        )
        if document is None and not await self._registry.find_one(self._own, session=session):
            raise self._unknown()
        return document

    async def _conclude(self, update: Document, session: Session) -> None:
        update = {**update, "$unset": {**update.get("$unset", {}), "writer": 1, "writerUntil": 1}}
        if not (await self._registry.update_one(self._held, update, session=session)).matched_count:
            raise StorageUnavailable(f"wow.stores.{self._store}: a write took so long that it lost its lock")
        self._finished = True
