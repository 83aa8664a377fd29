"""Writes a stream of commits in order, in batches.

Finds the commits that would be refused now, and stores none.
"""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TypeAlias

from wowquery.errors import InvalidCommit, OutcomeUnknown, StorageFailed, WowError
from wowquery.log.batch import WriteBatch
from wowquery.log.pending import PendingCommit
from wowquery.log.writer import LogWriter
from wowquery.model.commits import AggregateKey, Appended, Commit
from wowquery.projections.gc_threshold import fewer_collections
from wowquery.projections.log_reading import BATCH_BYTES, BATCH_SIZE

_Taken: TypeAlias = tuple[int, WowError | None]
"""How many commits a batch took before any refusal, and the refusal."""

_TURN = 0.001
"""Seconds of folding before other tasks get their turn, among them the write that is under way."""


async def append_all(
    writer: LogWriter,
    check: Callable[[Commit], PendingCommit],
    commits: Iterable[Commit] | AsyncIterable[Commit],
) -> Appended:
    if not isinstance(commits, Iterable | AsyncIterable):
        raise InvalidCommit.at(
            "commits", "invalid-value", f"is of type {type(commits).__name__}: give a list"
        )
    bulk = _Bulk(writer)
    try:
        with fewer_collections():
            if isinstance(commits, AsyncIterable):
                # It may go quiet for long, so no batch waits for the next one.
                async for pending in _batches(commits, check):
                    await bulk.store(pending)
            else:
                await bulk.store_all(_batches(_each(commits), check))
    except WowError as error:
        error.stored, error.reason = bulk.done, str(error)
        doubt = f", and up to {BATCH_SIZE} more may be" * isinstance(error, OutcomeUnknown)
        error.args = (f"{error} ({_prefix(bulk.done)}{doubt})",)
        raise
    except Exception as error:
        error.add_note(_prefix(bulk.done))
        raise
    return Appended(bulk.stored, bulk.done - bulk.stored)


class _Bulk:
    def __init__(self, writer: LogWriter) -> None:
        self.done = self.stored = 0
        self._writer = writer
        self._most = BATCH_SIZE
        self._ahead: tuple[WriteBatch, _Taken] | None = None

    async def store_all(self, batches: AsyncIterator[list[PendingCommit]]) -> None:
        """A batch is folded while the one before it is written, but read earlier, as that may block."""
        pending = await anext(batches, None)
        while pending:
            try:
                following = await anext(batches, None)
            except Exception:
                await self.store(pending)
                raise
            await self.store(pending, following or ())
            pending = following

    async def store(self, pending: list[PendingCommit], following: Sequence[PendingCommit] = ()) -> None:
        while part := pending[: self._most]:
            folds_ahead = self._most == BATCH_SIZE and self._writer.model.fold.resumes
            try:
                batch, (taken, refusal) = await self._write(part, following if folds_ahead else ())
            except StorageFailed:
                if len(part) == 1:
                    raise
                # The store may have refused so many at once, or just one of them.
                self._most = len(part) // 2
                continue
            self.done, self.stored = self.done + taken, self.stored + len(batch.commits)
            if refusal is not None:
                raise refusal
            del pending[:taken]

    async def _write(
        self, pending: Sequence[PendingCommit], following: Sequence[PendingCommit]
    ) -> tuple[WriteBatch, _Taken]:
        async def fold_ahead(earlier: WriteBatch) -> None:
            # Any failure is met again when its turn has come.
            with suppress(WowError):
                self._ahead = await self._fold(following, earlier)

        filled, self._ahead = self._ahead, None
        write = partial(self._writer.fold, _keys(pending), pending, partial(_fill, pending))
        if not following:
            return await write(filled)
        filled = filled or await self._fold(pending)
        folding = asyncio.create_task(fold_ahead(filled[0]))
        try:
            written = await write(filled)
            await folding
        finally:
            folding.cancel()
            if self._ahead and not self._ahead[0].follows(filled[0]):
                self._ahead = None
        return written

    async def _fold(
        self, pending: Sequence[PendingCommit], earlier: WriteBatch | None = None
    ) -> tuple[WriteBatch, _Taken]:
        batch = await self._writer.begin(_keys(pending), pending, earlier=earlier)
        return batch, await _fill(pending, batch)


async def _fill(pending: Sequence[PendingCommit], batch: WriteBatch) -> _Taken:
    turn_ends = monotonic() + _TURN
    for taken, each in enumerate(pending):
        if isinstance(outcome := await batch.attempt(each), WowError):
            return taken, outcome
        if monotonic() > turn_ends:
            await asyncio.sleep(0)
            turn_ends = monotonic() + _TURN
    return len(pending), None


def _keys(pending: Sequence[PendingCommit]) -> set[AggregateKey]:
    return {each.key for each in pending}


async def _each(commits: Iterable[Commit]) -> AsyncIterator[Commit]:
    for commit in commits:
        yield commit


async def _batches(
    commits: AsyncIterable[Commit], check: Callable[[Commit], PendingCommit]
) -> AsyncIterator[list[PendingCommit]]:
    """If the stream fails, all that came before is yielded first."""
    batch: list[PendingCommit] = []
    size = 0
    try:
        async for commit in commits:
            batch.append(pending := check(commit))
            size += len(pending.events.json)
            if len(batch) == BATCH_SIZE or size >= BATCH_BYTES:
                yield batch
                batch, size = [], 0
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def _prefix(length: int) -> str:
    return f"append_all stopped at commit {length + 1}; the {length} before it are stored"


async def dry_run(writer: LogWriter, pending: Mapping[int, PendingCommit]) -> dict[int, WowError]:
    """Why each that fails would, by its number. Each is tried after the earlier ones of its aggregate."""
    refused = {}
    for part in _whole_aggregates(pending):
        batch = await writer.begin({each.key for each in part.values()}, list(part.values()))
        for number, each in part.items():
            if isinstance(outcome := await batch.attempt(each), WowError):
                refused[number] = outcome
        batch.end(None)
    return refused


def _whole_aggregates(pending: Mapping[int, PendingCommit]) -> Iterator[dict[int, PendingCommit]]:
    """A batch's worth at a time, to bound the memory that it takes."""
    by_key: dict[AggregateKey, list[int]] = {}
    for number, each in pending.items():
        by_key.setdefault(each.key, []).append(number)
    part: dict[int, PendingCommit] = {}
    size = 0
    for numbers in by_key.values():
        part |= {number: pending[number] for number in numbers}
        size += sum(len(pending[number].events.json) for number in numbers)
        if len(part) >= BATCH_SIZE or size >= BATCH_BYTES:
            yield part
            part, size = {}, 0
    if part:
        yield part
