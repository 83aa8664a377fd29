"""The queue in which concurrent appends to the same logs wait to share a write (group commit)."""

import asyncio
import math
from collections import deque
from collections.abc import Iterable, Sequence
from contextvars import Context
from operator import attrgetter
from typing import Any, NamedTuple, overload

from wowquery.errors import OutcomeUnknown, PlaneClosed, StorageFailed, StorageUnavailable, WowError
from wowquery.log.pending import PendingCommit
from wowquery.log.retries import WriteRetries
from wowquery.log.together import CommitGroup
from wowquery.log.writer import MAY_BE_STORED, Batches, BatchInputs, LogWriter, write_batches
from wowquery.model.commits import AggregateKey, Receipt
from wowquery.projections.log_reading import BATCH_BYTES, BATCH_SIZE

_pending = attrgetter("pending")


class _QueuedAppend(NamedTuple):
    """An append in the queue, with the future that its caller awaits and the time at which it times out."""

    pending: PendingCommit | CommitGroup
    receipt: asyncio.Future[Any]
    deadline: float


class AppendQueue:
    """Hands appends to the writers of some logs of one store, one batch at a time.

    Appends that arrive while a write is under way share the next one. Each ends within `wow.write-timeout`.
    """

    def __init__(self, writers: Sequence[LogWriter]) -> None:
        self._writers = writers
        self._timeout = writers[0].timeout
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
            await asyncio.wait([task], timeout=self._timeout)
            if task.cancel():
                await asyncio.wait([task])
        if self._timer is not None:
            self._timer.cancel()

    @overload
    def append(self, pending: PendingCommit) -> asyncio.Future[Receipt]: ...
    @overload
    def append(self, pending: CommitGroup) -> asyncio.Future[list[Receipt]]: ...
    def append(self, pending: PendingCommit | CommitGroup) -> asyncio.Future[Any]:
        """Queue a commit for the first log, or a group for all. The future gets the outcome."""
        if self._closed:
            raise PlaneClosed("the plane is closed, and nothing was stored")
        loop = asyncio.get_running_loop()
        queued = _QueuedAppend(pending, loop.create_future(), loop.time() + self._timeout)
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
                self._in_batch, commits, size = [], 0, 0
                while self._waiting and commits < BATCH_SIZE and size < BATCH_BYTES:
                    if not (queued := self._waiting.popleft()).receipt.done():
                        self._in_batch.append(queued)
                        if isinstance(pending := queued.pending, CommitGroup):
                            commits, size = commits + len(pending.commits), size + pending.size
                        else:
                            commits, size = commits + 1, size + len(pending.events.json)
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
        first = self._writers[0]

        async def fill(batches: Batches) -> list[Any]:
            self._sent, batch = [queued for queued in appends if not queued.receipt.done()], batches[first]
            return [
                await (it.try_add(batches) if isinstance(it, CommitGroup) else batch.try_add(it))
                for it, _, _ in self._sent
            ]

        try:
            batches, outcomes = await write_batches(_inputs(self._writers, map(_pending, appends)), fill)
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
                if isinstance(outcome, WowError):
                    _resolve(queued, outcome)
                elif isinstance(queued.pending, CommitGroup):
                    _resolve(queued, queued.pending.receipts(batches, outcome))
                else:
                    _resolve(queued, batches[first].receipt(outcome))

    def _on_timer(self) -> None:
        """Fail the appends that have timed out, and set the timer for the next deadline."""
        loop = asyncio.get_running_loop()
        self._fail_overdue(loop.time(), f"the append took more than wow.write-timeout, {self._timeout:g}s")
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


async def store_group(group: CommitGroup, retries: WriteRetries) -> list[Receipt]:
    """Store commits in a write of their own, past the queues, for a command that has reserved their logs."""
    batches, outcome = await write_batches(_inputs(list(group.keys), [group]), group.try_add, None, retries)
    if isinstance(outcome, WowError):
        raise outcome
    return group.receipts(batches, outcome)


def _inputs(writers: Sequence[LogWriter], appends: Iterable[PendingCommit | CommitGroup]) -> BatchInputs:
    """What the batches for these appends have to load and check. A lone commit is for the first log."""
    inputs: dict[LogWriter, tuple[set[AggregateKey], list[PendingCommit]]] = {
        it: (set(), []) for it in writers
    }
    keys, pending = inputs[writers[0]]
    for each in appends:
        if isinstance(each, CommitGroup):
            for writer, own in each.keys.items():
                inputs[writer][0].update(own)
            for writer, commit in each.commits:
                inputs[writer][1].append(commit)
        else:
            keys.add(each.key)
            pending.append(each)
    return inputs


def _resolve(queued: _QueuedAppend, outcome: Receipt | list[Receipt] | Exception) -> None:
    """Give a caller its outcome, unless it has timed out or was cancelled."""
    if queued.receipt.done():
        return
    if isinstance(outcome, Exception):
        queued.receipt.set_exception(outcome)
    else:
        queued.receipt.set_result(outcome)
