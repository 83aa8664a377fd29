"""The queue in which concurrent appends to one model wait to share a write (group commit)."""

import asyncio
import math
from collections import deque
from contextvars import Context
from typing import NamedTuple

from wowquery.errors import OutcomeUnknown, PlaneClosed, StorageFailed, StorageUnavailable, WowError
from wowquery.log.batch import WriteBatch
from wowquery.log.pending import PendingCommit
from wowquery.log.writer import MAY_BE_STORED, LogWriter
from wowquery.model.commits import Receipt, StoredCommit
from wowquery.projections.log_reading import BATCH_BYTES, BATCH_SIZE


class _QueuedAppend(NamedTuple):
    """A commit in the queue, with the future that its caller awaits and the time at which it times out."""

    pending: PendingCommit
    receipt: asyncio.Future[Receipt]
    deadline: float


class AppendQueue:
    """Hands appends to the `LogWriter`, one batch at a time.

    Appends that arrive while a write is under way share the next one. Each ends within `wow.write-timeout`.
    """

    def __init__(self, writer: LogWriter) -> None:
        self._writer = writer
        self._waiting: deque[_QueuedAppend] = deque()
        self._in_batch: list[_QueuedAppend] = []
        """The appends of the batch that is being written."""
        self._sent: list[_QueuedAppend] = []
        """The part of that batch that may have reached the store."""
        self._drain_task: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    async def close(self) -> None:
        """Finish the appends that are queued, and refuse any more."""
        self._closed = True
        if (task := self._drain_task) is not None:
            await asyncio.wait([task], timeout=self._writer.timeout)
            if task.cancel():
                await asyncio.wait([task])
        if self._timer is not None:
            self._timer.cancel()

    def append(self, pending: PendingCommit) -> asyncio.Future[Receipt]:
        """Queue a commit. The future gets its receipt, or the error for which it was not stored."""
        if self._closed:
            raise PlaneClosed("the plane is closed, and nothing was stored")
        loop = asyncio.get_running_loop()
        queued = _QueuedAppend(pending, loop.create_future(), loop.time() + self._writer.timeout)
        self._waiting.append(queued)
        if self._drain_task is None:
            # A task of its own, so that a caller who is cancelled cannot undo its neighbours' commits.
            self._drain_task = asyncio.create_task(self._drain(), context=Context())
        self._timer = self._timer or loop.call_at(queued.deadline, self._on_timer, context=Context())
        return queued.receipt

    async def _drain(self) -> None:
        """Write batch after batch until the queue is empty."""
        try:
            while self._waiting:
                self._in_batch, size = [], 0
                while self._waiting and len(self._in_batch) < BATCH_SIZE and size < BATCH_BYTES:
                    if not (queued := self._waiting.popleft()).receipt.done():
                        self._in_batch.append(queued)
                        size += len(queued.pending.events.json)
                if self._in_batch:
                    await self._write(self._in_batch)
        except BaseException as error:
            self._fail_overdue(math.inf, f"{type(error).__name__} ended the writer")
            self._waiting.clear()
            raise
        finally:
            self._drain_task, self._in_batch, self._sent = None, [], []

    async def _write(self, appends: list[_QueuedAppend]) -> None:
        """Store these appends in one write, and give each caller its outcome."""

        async def fill(batch: WriteBatch) -> list[Receipt | StoredCommit | WowError]:
            self._sent = [queued for queued in appends if not queued.receipt.done()]
            return [await batch.try_add(queued.pending) for queued in self._sent]

        pending = [queued.pending for queued in appends]
        try:
            batch, outcomes = await self._writer.write_batch({each.key for each in pending}, pending, fill)
        except Exception as error:
            # One commit may be the cause, so each is tried alone, and only that one fails.
            one_by_one = isinstance(error, StorageFailed) and len(appends) > 1
            for queued in appends:
                if one_by_one:
                    await self._write([queued])
                else:
                    _resolve(queued, error)
        else:
            for queued, outcome in zip(self._sent, outcomes, strict=True):
                _resolve(queued, outcome if isinstance(outcome, WowError) else batch.receipt(outcome))

    def _on_timer(self) -> None:
        """Fail the appends that have timed out, and set the timer for the next deadline."""
        loop = asyncio.get_running_loop()
        self._fail_overdue(
            loop.time(), f"the append took more than wow.write-timeout, {self._writer.timeout:g}s"
        )
        unanswered = (queued for queued in (*self._in_batch, *self._waiting) if not queued.receipt.done())
        oldest = next(unanswered, None)
        self._timer = None if oldest is None else loop.call_at(oldest.deadline, self._on_timer)

    def _fail_overdue(self, now: float, cause: str) -> None:
        """Fail each append whose deadline has passed, with an error that says whether it may be stored."""
        unknown, unstored = (
            OutcomeUnknown(f"{cause}, {MAY_BE_STORED}"),
            StorageUnavailable(f"{cause}: nothing was stored"),
        )
        for appends, error in ((self._sent, unknown), (self._in_batch, unstored), (self._waiting, unstored)):
            for queued in appends:
                if queued.deadline <= now:
                    _resolve(queued, error)


def _resolve(queued: _QueuedAppend, outcome: Receipt | Exception) -> None:
    """Give a caller its outcome, unless it has timed out or was cancelled."""
    if queued.receipt.done():
        return
    if isinstance(outcome, Exception):
        queued.receipt.set_exception(outcome)
    else:
        queued.receipt.set_result(outcome)
