"""Moves commits from a source to the model's log."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, TypeVar

from msgspec import UNSET
from msgspec.structs import replace

from wowquery.errors import DecodeFailed, ModelError, StorageUnavailable, WowError
from wowquery.log.batch import WriteBatch
from wowquery.log.writer import LogWriter
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey
from wowquery.model.source import Position, ReportsLag, Rereadable, SkippedCommit, Source, SourceReplaced
from wowquery.model.value_errors import redacted
from wowquery.projections.log_reading import (
    BATCH_SIZE,
    FIRST_BATCH_SIZE,
    FollowerStopped,
    LogReplaced,
    next_size,
)
from wowquery.projections.polling import log_stop
from wowquery.sources.batch_import import Arrival, Copying, Differs, ErasedIds, Unfit, arrival
from wowquery.sources.checkpoint import Progress, SourceCheckpoint
from wowquery.sources.comparison import Comparison
from wowquery.sources.readings import Outdated, OwnReading, Pass
from wowquery.sources.reimport import Reimporter
from wowquery.stores.roles import Write

T = TypeVar("T")


class SourceImporter:
    """Any number of processes may run one: a batch is stored only if its reading has not moved."""

    def __init__(
        self, model: AggregateType[Any], tenant: str | None, source: Source, writer: LogWriter
    ) -> None:
        self.reading = OwnReading(model)
        self._rereadable = source if self.reading.is_tracked and isinstance(source, Rereadable) else None
        if self.reading.is_tracked and self._rereadable is None:
            raise ModelError(f"{model.name}: a source with a reading must be Rereadable")
        self.rereading = Reimporter(writer, self.reading, self._rereadable, self._ask)
        self._model = model
        self._tenant = tenant
        self._source = source
        self._log = writer.log
        self._writer = writer
        self._turn = asyncio.Lock()
        self._reported: str | None = None
        self._erased: ErasedIds | None = None
        self._limit = min(FIRST_BATCH_SIZE, BATCH_SIZE)
        """Halved by each failure, which finds the commit at fault and stores all that came before it."""

    async def copy(
        self, go_on: Callable[[SourceCheckpoint, bool], Awaitable[bool]], leads: bool
    ) -> Pass | None:
        """Copy all that the source holds now, and give the pass if it came to that. Raises `FollowerStopped`.

        Before each batch, `go_on` gets the checkpoint and whether another process stored the last one first.
        Only if it `leads` may it start afresh a copy that does not fit its reading.
        """
        head: Position = UNSET
        outrun = False
        async with self._turn:
            while await go_on(
                checkpoint := SourceCheckpoint.of(stored := (await self._log.head()).source), outrun
            ):
                own, id = self.reading.progress(checkpoint), self.reading.id
                if (reason := self.objection(checkpoint)) is not None:
                    await self._settle(checkpoint, reason, leads)
                    continue
                if checkpoint.clearing is not None:
                    await self._clear_some(checkpoint)
                    continue
                limit, self._limit = self._limit, max(self._limit // 2, 1)
                try:
                    if head is UNSET and not await self.rereading.is_in_step(checkpoint, own):
                        continue
                    done = head is not UNSET and await self.reached(checkpoint, head)
                    taken, weight = (0, 0) if done else await self._take(checkpoint, id, own, limit)
                    if taken != 0 and head is UNSET:
                        head = await self.head()
                    if taken == 0 and leads:
                        await self.rereading.prune(checkpoint)
                except Unfit as cause:
                    if limit == 1:
                        await self._stop(stored, checkpoint, cause, leads)
                    continue
                self._limit, outrun = min(next_size(limit, taken or 0, weight), BATCH_SIZE), taken is None
                if taken == 0 and id == self.reading.id:
                    return Pass(checkpoint.round, id)
                # Neither a source nor a store in memory ever suspends.
                await asyncio.sleep(0)
        return None

    def objection(self, checkpoint: SourceCheckpoint) -> str | None:
        """Why its reading must neither add to the copy nor compare it."""
        if self.reading.progress(checkpoint).cause == "superseded":
            return "it started the copy afresh"
        return self.reading.mismatch(checkpoint)

    async def head(self) -> Position:
        return await self._ask(self._source.head)

    async def reached(self, checkpoint: SourceCheckpoint, head: Position) -> bool:
        own = self.reading.progress(checkpoint)
        if own.error is not None or checkpoint.clearing is not None:
            return False
        if own.position is None:
            return not await self._ask(self._source.read, None, 1)
        return await self._ask(self._source.reached, own.position, head)

    async def lag(self, position: Position) -> int:
        if isinstance(self._source, ReportsLag):
            return await self._ask(self._source.lag, position)
        return len(await self._ask(self._source.read, position, BATCH_SIZE))

    async def _take(
        self, checkpoint: SourceCheckpoint, id: str, own: Progress, limit: int
    ) -> tuple[int | None, int]:
        """How many entries the source gave, or `None` if another process stored them first, and the bytes."""
        reading = self.reading
        entries = (await self._ask(self._source.read, own.position, limit))[:limit]
        if not entries and own.error is None:
            return 0, 0
        arrivals = [
            arrival(self._model, self._tenant, it, position)
            for it, position in entries
            if not (it is None or isinstance(it, SkippedCommit))
        ]
        keys = {key for it in arrivals for key in (it.key, it.origin)}
        after = reading.after(own, entries)

        async def fill(batch: WriteBatch) -> bool:
            now = SourceCheckpoint.of(batch.source)
            is_next = now.round == checkpoint.round and self.objection(now) is None
            if not (is_next and reading.id == id and now.readings.get(id) == checkpoint.readings.get(id)):
                return False
            try:
                batch.source = reading.stored_in(now, after).encoded()
            except DecodeFailed as error:
                raise Unfit(str(error)) from error
            await self._add(batch, now, arrivals, keys)
            return True

        batch, was_next = await self._writer.fold(keys, (), fill)
        if not was_next:
            return None, 0
        self._reported = None
        return len(entries), batch.size

    async def _add(
        self,
        batch: WriteBatch,
        checkpoint: SourceCheckpoint,
        arrivals: Sequence[Arrival],
        keys: Collection[AggregateKey],
    ) -> None:
        source, comparison = self._rereadable, None
        if source is not None and (others := self.reading.others(checkpoint)):
            comparison = Comparison(self._model, self._log, source, self.reading, others, len(arrivals))
        if source is None or (former := checkpoint.former_tenants) is None:
            self._erased = None
        elif self._erased is None or self._erased.former != former:
            self._erased = ErasedIds(self._log, source, former, self.reading.finds_tenants)
        else:
            self._erased.expire()
        await Copying(self._model, batch, comparison, self._erased).take_all(arrivals, keys)

    async def _clear_some(self, checkpoint: SourceCheckpoint) -> None:
        try:
            await self.rereading.clear_some(checkpoint)
        except Unfit as cause:
            raise FollowerStopped(
                f"{self._model.name} stopped following its source: {cause}"
            ) from cause.__cause__

    async def _settle(self, checkpoint: SourceCheckpoint, reason: str, leads: bool) -> None:
        """Returns only if the copy has been started afresh."""
        try:
            if not leads:
                raise Outdated.of(self._model.name, reason)
            await self.rereading.settle(checkpoint, reason)
        except Unfit as cause:
            raise Outdated.of(self._model.name, f"{reason}, and {cause}") from cause.__cause__
        except Outdated as error:
            if leads:
                self._report(str(error), error)
            raise

    async def _stop(
        self, stored: bytes | None, checkpoint: SourceCheckpoint, cause: Unfit, leads: bool
    ) -> None:
        """Returns only if the checkpoint has moved, as the failure may come from what was read in a race."""
        name, own = self._model.name, self.reading.progress(checkpoint)
        reason = str(cause).encode(errors="backslashreplace").decode()
        error = f"{name} stopped following its source: {reason}"
        if isinstance(cause, Differs):
            marked = replace(own, error=str(Outdated.of(name, reason)), cause="differs")
        elif isinstance(cause.__cause__, SourceReplaced):
            marked = replace(own, error=str(LogReplaced.of(name, error)), cause="replaced")
        else:
            marked = replace(own, error=error, cause=None)
        error, is_current = marked.error or "", True

        async def prepare() -> Write | None:
            nonlocal is_current
            head = await self._log.head()
            is_current = head.source == stored
            after = self.reading.stored_in(checkpoint, marked).encoded()
            return Write(self._log, head.position, source=(stored, after)) if is_current else None

        # Processes that fail in different words must not keep writing over each other.
        if own.error is None or error not in (own.error, self._reported):
            await self._writer.write(prepare)
        if is_current and isinstance(cause, Differs):
            await self._settle(checkpoint, reason, leads)
        elif is_current:
            self._report(error, cause)
            raise stop_of(marked) from cause.__cause__

    def _report(self, error: str, cause: Exception) -> None:
        if error != self._reported:
            log_stop(error, cause)
        self._reported = error

    async def _ask(self, method: Callable[..., Awaitable[T]], *arguments: object) -> T:
        try:
            return await method(*arguments)
        except StorageUnavailable:
            raise
        except OSError as error:
            raise StorageUnavailable(
                f"the source of {self._model.name} is unavailable ({type(error).__name__})"
            ) from redacted(error)
        except WowError as error:
            raise Unfit(str(error)) from error
        except Exception as error:
            raise Unfit(f"reading it raised {type(error).__name__}") from redacted(error)


def stop_of(progress: Progress) -> FollowerStopped:
    """For one that has an error."""
    classes: dict[str | None, type[FollowerStopped]] = {"replaced": LogReplaced, "differs": Outdated}
    return classes.get(progress.cause, FollowerStopped)(progress.error or "")
