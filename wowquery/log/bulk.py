"""Appends many commits at once: `append_all` stores a stream in order, and `dry_run` only tries commits.

Both bypass the append queue, and cut their input into batches of bounded size.
"""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TypeAlias

from wowquery.errors import InvalidCommit, NotCaughtUp, OutcomeUnknown, StorageFailed, WowError
from wowquery.log.batch import WriteBatch
from wowquery.log.claims import ClaimChange, clashes_in_order
from wowquery.log.pending import PendingCommit
from wowquery.log.writer import LogWriter
from wowquery.model.commits import AggregateKey, Appended, Commit
from wowquery.projections.gc_threshold import raised_gc_threshold
from wowquery.projections.log_reading import BATCH_BYTES, BATCH_SIZE, BatchSize

_FillResult: TypeAlias = tuple[int, WowError | None]
"""How many commits a batch accepted, and the error of the one that it then refused, if any."""

_YIELD_AFTER = 0.001
"""Seconds of folding before other tasks get their turn, among them the write that is under way."""


async def append_all(
    writer: LogWriter,
    check: Callable[[Commit], PendingCommit],
    commits: Iterable[Commit] | AsyncIterable[Commit],
) -> Appended:
    """Store a stream of commits in order, each after `check` has passed it.

    It stops at the first that fails. All before that one are stored, and the error says how many they are.
    """
    if not isinstance(commits, Iterable | AsyncIterable):
        raise InvalidCommit.at(
            "commits", "invalid-value", f"is of type {type(commits).__name__}: give a list"
        )
    bulk = _BulkAppend(writer)
    try:
        with raised_gc_threshold():
            if isinstance(commits, AsyncIterable):
                # The stream may go quiet for long, so a batch is stored without waiting for the next.
                async for pending in _batches(commits, check):
                    await bulk.store(pending)
            else:
                await bulk.store_all(_batches(_as_async(commits), check))
    except WowError as error:
        error.stored, error.reason = bulk.done, str(error)
        maybe_more = f", and up to {BATCH_SIZE} more may be" * isinstance(error, OutcomeUnknown)
        error.args = (f"{error} ({_progress_note(bulk.done)}{maybe_more})",)
        raise
    except Exception as error:
        error.add_note(_progress_note(bulk.done))
        raise
    return Appended(bulk.stored, bulk.done - bulk.stored)


async def dry_run(writer: LogWriter, pending: Mapping[int, PendingCommit]) -> dict[int, WowError]:
    """Find the commits that would be refused now, and store none. Returns the errors, under the same numbers.

    Each commit is tried after the earlier ones of its aggregate. Unique values are checked last, since they
    depend on the order of all the commits.
    """
    refused: dict[int, WowError] = {}
    changes: dict[int, ClaimChange] = {}
    for part in _batches_of_whole_aggregates(pending):
        commits = list(part.values())
        batch = await writer.begin_batch(_keys(commits), commits)
        claims, batch.claims = batch.claims, None
        for number, each in part.items():
            before = claims.current(each.key) if claims else {}
            if isinstance(outcome := await batch.try_add(each), WowError):
                refused[number] = outcome
            elif claims and (after := claims.current(each.key)) != before:
                try:
                    batch.require_known_claims(each.key[:1] if after.keys() - before.keys() else ())
                    changes[number] = ClaimChange(each.key, before, after)
                except NotCaughtUp as error:
                    refused[number] = error
        batch.finish(None)
    return {**refused, **await clashes_in_order(writer.model.name, changes, writer.claimants)}


class _BulkAppend:
    """One call of `append_all`. It stores batch after batch, and counts the commits."""

    def __init__(self, writer: LogWriter) -> None:
        self.done = 0
        """Commits that are stored, or were skipped as repeats."""
        self.stored = 0
        self._writer = writer
        self._batch_size = BatchSize(BATCH_SIZE, BATCH_SIZE)
        self._folded_ahead: tuple[WriteBatch, _FillResult] | None = None
        """The next batch, if it was folded during the last write and is still valid."""

    async def store_all(self, batches: AsyncIterator[list[PendingCommit]]) -> None:
        """Store all the batches, and fold each while the one before it is being written.

        The next batch is read from the stream before that write starts, since reading may block the event
        loop.
        """
        pending = await anext(batches, None)
        while pending:
            try:
                next_batch = await anext(batches, None)
            except Exception:
                await self.store(pending)
                raise
            await self.store(pending, next_batch or ())
            pending = next_batch

    async def store(self, pending: list[PendingCommit], next_batch: Sequence[PendingCommit] = ()) -> None:
        """Store one batch, in smaller parts if the store refuses it. Raises the error of a refused commit."""
        while part := pending[: self._batch_size.commits]:
            model = self._writer.model
            folds_ahead = self._batch_size.commits == BATCH_SIZE and model.fold.resumes and not model.unique
            try:
                batch, (taken, refusal) = await self._write(part, next_batch if folds_ahead else ())
            except StorageFailed:
                if len(part) == 1:
                    raise
                # The store may have refused so many at once, or just one of them.
                self._batch_size.halve(len(part))
                continue
            self.done, self.stored = self.done + taken, self.stored + len(batch.commits)
            if refusal is not None:
                raise refusal
            del pending[:taken]

    async def _write(
        self, pending: Sequence[PendingCommit], next_batch: Sequence[PendingCommit]
    ) -> tuple[WriteBatch, _FillResult]:
        """Write one batch, and meanwhile fold `next_batch` from the states in which it ends."""

        async def fold_ahead(earlier: WriteBatch) -> None:
            # A failure is raised later, when that batch is folded again in its own turn.
            with suppress(WowError):
                self._folded_ahead = await self._fold(next_batch, earlier)

        filled, self._folded_ahead = self._folded_ahead, None
        write = partial(self._writer.write_batch, _keys(pending), pending, partial(_fill, pending))
        if not next_batch:
            return await write(filled)
        filled = filled or await self._fold(pending)
        folding = asyncio.create_task(fold_ahead(filled[0]))
        try:
            written = await write(filled)
            await folding
        finally:
            folding.cancel()
            if self._folded_ahead and not self._folded_ahead[0].confirm_continuation(filled[0]):
                self._folded_ahead = None
        return written

    async def _fold(
        self, pending: Sequence[PendingCommit], earlier: WriteBatch | None = None
    ) -> tuple[WriteBatch, _FillResult]:
        batch = await self._writer.begin_batch(_keys(pending), pending, earlier=earlier)
        return batch, await _fill(pending, batch)


async def _fill(pending: Sequence[PendingCommit], batch: WriteBatch) -> _FillResult:
    """Add commits to a batch up to the first that is refused."""
    yield_at = monotonic() + _YIELD_AFTER
    for taken, each in enumerate(pending):
        if isinstance(outcome := await batch.try_add(each), WowError):
            return taken, outcome
        if monotonic() > yield_at:
            await asyncio.sleep(0)
            yield_at = monotonic() + _YIELD_AFTER
    return len(pending), None


def _keys(pending: Sequence[PendingCommit]) -> set[AggregateKey]:
    return {each.key for each in pending}


async def _as_async(commits: Iterable[Commit]) -> AsyncIterator[Commit]:
    for commit in commits:
        yield commit


async def _batches(
    commits: AsyncIterable[Commit], check: Callable[[Commit], PendingCommit]
) -> AsyncIterator[list[PendingCommit]]:
    """Check a stream's commits and cut it into batches. If it fails, what came before is still yielded."""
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


def _progress_note(length: int) -> str:
    return f"append_all stopped at commit {length + 1}; the {length} before it are stored"


def _batches_of_whole_aggregates(pending: Mapping[int, PendingCommit]) -> Iterator[dict[int, PendingCommit]]:
    """Cut commits into batches, to bound the memory that they take, with each aggregate's in one batch."""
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
