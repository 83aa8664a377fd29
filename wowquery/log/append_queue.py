"""The queue in which concurrent appends to one model wait to share a write."""

import asyncio
import math
from collections import deque
from contextvars import Context
from typing import NamedTuple

from wowquery.errors import OutcomeUnknown, PlaneClosed, StorageFailed, StorageUnavailable, WowError
from wowquery.log.batch import WriteBatch
from wowquery.log.pending import PendingCommit
from wowquery.log.writer import DOUBT, LogWriter
from wowquery.model.commits import Receipt, StoredCommit
from wowquery.projections.log_reading import BATCH_BYTES, BATCH_SIZE


class _Waiter(NamedTuple):
    pending: PendingCommit
    receipt: asyncio.Future[Receipt]
    deadline: float


class AppendQueue:
    """Appends that arrive while a write is under way share the next one. Each ends within the timeout."""

    def __init__(self, writer: LogWriter) -> None:
        self._writer = writer
        self._waiting: deque[_Waiter] = deque()
        self._taken: list[_Waiter] = []
        self._sent: list[_Waiter] = []
        """Those of the taken ones that may have reached the store."""
        self._draining: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    async def close(self) -> None:
        """Finish the appends that were taken, and refuse any more."""
        self._closed = True
        if (draining := self._draining) is not None:
            await asyncio.wait([draining], timeout=self._writer.timeout)
            if draining.cancel():
                await asyncio.wait([draining])
        if self._timer is not None:
            self._timer.cancel()

    def append(self, pending: PendingCommit) -> asyncio.Future[Receipt]:
        if self._closed:
            raise PlaneClosed("the plane is closed, and nothing was stored")
        loop = asyncio.get_running_loop()
        waiter = _Waiter(pending, loop.create_future(), loop.time() + self._writer.timeout)
        self._waiting.append(waiter)
        if self._draining is None:
            # A task of its own, so that a caller who is cancelled cannot undo its neighbours' commits.
            self._draining = asyncio.create_task(self._drain(), context=Context())
        self._timer = self._timer or loop.call_at(waiter.deadline, self._expire, context=Context())
        return waiter.receipt

    async def _drain(self) -> None:
        try:
            while self._waiting:
                self._taken, size = [], 0
                while self._waiting and len(self._taken) < BATCH_SIZE and size < BATCH_BYTES:
                    if not (waiter := self._waiting.popleft()).receipt.done():
                        self._taken.append(waiter)
                        size += len(waiter.pending.events.json)
                if self._taken:
                    await self._serve(self._taken)
        except BaseException as error:
            self._give_up(math.inf, f"{type(error).__name__} ended the writer")
            self._waiting.clear()
            raise
        finally:
            self._draining, self._taken, self._sent = None, [], []

    async def _serve(self, waiters: list[_Waiter]) -> None:
        async def fill(batch: WriteBatch) -> list[Receipt | StoredCommit | WowError]:
            self._sent = [waiter for waiter in waiters if not waiter.receipt.done()]
            return [await batch.attempt(waiter.pending) for waiter in self._sent]

        pending = [waiter.pending for waiter in waiters]
        try:
            batch, outcomes = await self._writer.fold({each.key for each in pending}, pending, fill)
        except Exception as error:
            # The store may have refused just one of them.
            one_by_one = isinstance(error, StorageFailed) and len(waiters) > 1
            for waiter in waiters:
                if one_by_one:
                    await self._serve([waiter])
                else:
                    _settle(waiter, error)
        else:
            for waiter, outcome in zip(self._sent, outcomes, strict=True):
                _settle(waiter, outcome if isinstance(outcome, WowError) else batch.receipt(outcome))

    def _expire(self) -> None:
        loop = asyncio.get_running_loop()
        self._give_up(loop.time(), f"the append took more than wow.write-timeout, {self._writer.timeout:g}s")
        left = (waiter.deadline for waiter in (*self._taken, *self._waiting) if not waiter.receipt.done())
        self._timer = None if (deadline := next(left, None)) is None else loop.call_at(deadline, self._expire)

    def _give_up(self, now: float, cause: str) -> None:
        unknown, unstored = (
            OutcomeUnknown(f"{cause}, {DOUBT}"),
            StorageUnavailable(f"{cause}: nothing was stored"),
        )
        for waiters, error in ((self._sent, unknown), (self._taken, unstored), (self._waiting, unstored)):
            for waiter in waiters:
                if waiter.deadline <= now:
                    _settle(waiter, error)


def _settle(waiter: _Waiter, outcome: Receipt | Exception) -> None:
    if waiter.receipt.done():
        return
    if isinstance(outcome, Exception):
        waiter.receipt.set_exception(outcome)
    else:
        waiter.receipt.set_result(outcome)
