"""A model's one writer in this process."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from contextvars import Context
from datetime import datetime
from typing import TypeAlias

from wowquery.errors import OutcomeUnknown, PlaneClosed, StorageFailed, StorageUnavailable, WowError
from wowquery.feed.backlog import BATCH, BATCH_BYTES
from wowquery.feed.batch import Batch, unchanged
from wowquery.feed.drafts import Draft
from wowquery.feed.follower import Follower
from wowquery.feed.gate import Gate
from wowquery.feed.tenancy import Tenancy
from wowquery.feed.tombstones import fates, lasting_tombstone, tombstone
from wowquery.model.commits import AggregateKey, Receipt
from wowquery.model.keys import epoch_millis
from wowquery.stores.roles import Log, Transaction
from wowquery.stores.values import Head

_DOUBT = (
    "so the write may or may not be stored: repeat it with the same request_id or expected_version, "
    "which cannot store it twice"
)

_Waiter: TypeAlias = tuple[Draft, asyncio.Future[Receipt]]


class Writer:
    """Appends that arrive while a transaction is under way share the next one."""

    def __init__(
        self, log: Log, home: Follower, clock: Callable[[], datetime], on_write: Callable[[], None]
    ) -> None:
        self.gate = Gate(log, home.view)
        self.tenancy = Tenancy(home.model.name)
        self._home = home
        self._clock = clock
        self._on_write = on_write
        self._turn = asyncio.Lock()
        self._waiting: deque[_Waiter] = deque()
        self._draining: asyncio.Task[None] | None = None
        self._closed = self._ended = False

    async def close(self) -> None:
        """Finish the appends that were taken, and refuse any more."""
        self._closed = True
        if self._draining is not None:
            await asyncio.wait([self._draining])
        async with self._turn:
            self._ended = True

    def append(self, draft: Draft) -> asyncio.Future[Receipt]:
        if self._closed:
            raise PlaneClosed("the plane is closed, and nothing was stored")
        receipt: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        self._waiting.append((draft, receipt))
        if self._draining is None:
            # A task of its own, so that a caller who is cancelled cannot undo its neighbours' commits.
            self._draining = asyncio.create_task(self._drain(), context=Context())
        return receipt

    @asynccontextmanager
    async def batch(
        self, keys: Collection[AggregateKey], drafts: Sequence[Draft] = ()
    ) -> AsyncIterator[Batch]:
        """A batch, which is stored if the block ends without an error."""
        home = self._home
        async with self._turn:
            if self._ended:
                raise PlaneClosed("the plane is closed")
            while True:
                async with self.gate.transaction() as transaction:
                    batch = Batch(home.model, transaction, home.held, self.tenancy, self.now())
                    if await batch.prepare(keys, drafts):
                        yield batch
                        await _commit(batch)
                        break
                await home.catch_up()
        self._on_write()

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[Transaction]:
        """For a write that folds nothing, and so works on a model whose follower has stopped."""
        async with self._turn, self.gate.transaction() as transaction:
            yield transaction

    def now(self) -> int:
        return epoch_millis(self._clock())

    async def erase(self, key: AggregateKey) -> bool:
        """False if it has left the tenant. An erasure may be what frees a follower that has stopped."""
        followed = self._home.model.source is not None
        async with self.locked() as transaction:
            fate = await fates(transaction, [key]) if followed else None
            if fate and len(await transaction.history(key)) == 1:
                # Nothing of it is here but a tombstone, which may say where it went.
                return fate[key] is None
            head = Head(transaction.head.position + 1, transaction.head.source)
            left = (lasting_tombstone if followed else tombstone)(head.position, key, self.now())
            await transaction.commit([left], head, unchanged(transaction.checkpoint))
        return True

    async def _drain(self) -> None:
        waiters: list[_Waiter] = []
        try:
            while self._waiting:
                if waiters := self._next_waiters():
                    await self._serve(waiters)
        except BaseException as error:
            for _, receipt in (*waiters, *self._waiting):
                if not receipt.done():
                    receipt.set_exception(
                        OutcomeUnknown(f"{type(error).__name__} ended the writer, {_DOUBT}")
                    )
            self._waiting.clear()
            raise
        finally:
            self._draining = None

    def _next_waiters(self) -> list[_Waiter]:
        waiters: list[_Waiter] = []
        size = 0
        while self._waiting and len(waiters) < BATCH and size < BATCH_BYTES:
            draft, receipt = waiter = self._waiting.popleft()
            if not receipt.cancelled():
                waiters.append(waiter)
                size += len(draft.events.json)
        return waiters

    async def _serve(self, waiters: list[_Waiter]) -> None:
        drafts = [draft for draft, _ in waiters]
        outcomes: Sequence[Receipt | Exception]
        try:
            async with self.batch({draft.key for draft in drafts}, drafts) as batch:
                outcomes = [await attempt(batch, draft) for draft in drafts]
        except Exception as error:
            if isinstance(error, StorageFailed) and len(waiters) > 1:
                # The store may have refused just one of them.
                for waiter in waiters:
                    await self._serve([waiter])
                return
            outcomes = [error] * len(waiters)
        for (_, receipt), outcome in zip(waiters, outcomes, strict=True):
            if receipt.cancelled():
                continue
            if isinstance(outcome, Exception):
                receipt.set_exception(outcome)
            else:
                receipt.set_result(outcome)


async def attempt(batch: Batch, draft: Draft) -> Receipt | WowError:
    """A commit's own outcome. A failure of the store is not that, and ends the batch."""
    try:
        return await batch.add(draft)
    except (StorageUnavailable, StorageFailed):
        raise
    except WowError as error:
        return error


async def _commit(batch: Batch) -> None:
    try:
        await batch.commit()
    except OutcomeUnknown as error:
        raise OutcomeUnknown(f"the store was lost while it committed, {_DOUBT}") from error
