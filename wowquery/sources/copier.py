"""Moves commits from a source to the model's log."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from msgspec import UNSET

from wowquery.errors import DecodeFailed, InvalidCommit, StorageUnavailable, WowError
from wowquery.log.batch import Batch
from wowquery.log.writer import Writer
from wowquery.model.aggregate import AggregateType
from wowquery.model.refusal import withheld
from wowquery.model.source import Measured, Position, Source, SourceReplaced
from wowquery.projections.backlog import BATCH, FIRST_BATCH, Replaced, Stopped, next_size
from wowquery.projections.polling import log_stop
from wowquery.sources.checkpoint import SourceCheckpoint
from wowquery.sources.copying import Copying, Unfit, arrival, unfit
from wowquery.sources.rereading import clear_some, start_afresh
from wowquery.stores.roles import Write

T = TypeVar("T")


class Copier:
    """Any number of processes may run one: a batch is stored only if the checkpoint has not moved."""

    def __init__(self, model: AggregateType[Any], tenant: str | None, source: Source, writer: Writer) -> None:
        self._model = model
        self._tenant = tenant
        self._source = source
        self._log = writer.log
        self._writer = writer
        self._turn = asyncio.Lock()
        self._reported: str | None = None
        self._limit = min(FIRST_BATCH, BATCH)
        """Halved by each failure, which finds the commit at fault and stores all that came before it."""

    async def copy(
        self, go_on: Callable[[SourceCheckpoint, bool], Awaitable[bool]]
    ) -> SourceCheckpoint | None:
        """Copy all that the source holds now, and give the checkpoint if it came to that. Raises `Stopped`.

        Before each batch, `go_on` gets the checkpoint and whether another process stored the last one first.
        """
        head: Position = UNSET
        outrun = False
        async with self._turn:
            while await go_on(
                checkpoint := SourceCheckpoint.of(stored := (await self._log.head()).source), outrun
            ):
                if checkpoint.clearing is not None:
                    await clear_some(self._writer, checkpoint)
                    continue
                limit, self._limit = self._limit, max(self._limit // 2, 1)
                try:
                    done = head is not UNSET and await self.reached(checkpoint, head)
                    taken, weight = (0, 0) if done else await self._take(stored, checkpoint, limit)
                    if taken != 0 and head is UNSET:
                        head = await self.head()
                except Unfit as cause:
                    if limit == 1:
                        await self._stop(stored, checkpoint, cause)
                    continue
                self._limit, outrun = min(next_size(limit, taken or 0, weight), BATCH), taken is None
                if taken == 0:
                    return checkpoint
                # Neither a source nor a store in memory ever suspends.
                await asyncio.sleep(0)
        return None

    async def start_afresh(self) -> None:
        await start_afresh(self._writer)

    async def head(self) -> Position:
        return await self._ask(self._source.head)

    async def reached(self, checkpoint: SourceCheckpoint, head: Position) -> bool:
        if checkpoint.error is not None or checkpoint.clearing is not None:
            return False
        if checkpoint.position is None:
            return not await self._ask(self._source.read, None, 1)
        return await self._ask(self._source.reached, checkpoint.position, head)

    async def lag(self, checkpoint: SourceCheckpoint) -> int:
        if isinstance(self._source, Measured):
            return await self._ask(self._source.lag, checkpoint.position)
        return len(await self._ask(self._source.read, checkpoint.position, BATCH))

    async def _take(
        self, stored: bytes | None, checkpoint: SourceCheckpoint, limit: int
    ) -> tuple[int | None, int]:
        """How many entries the source gave, or `None` if another process stored them first, and the bytes."""
        entries = (await self._ask(self._source.read, checkpoint.position, limit))[:limit]
        if not entries and checkpoint.error is None:
            return 0, 0
        arrivals = [arrival(self._model, self._tenant, it) for it, _ in entries if it is not None]
        keys = {key for it in arrivals for key in (it.key, it.origin)}
        try:
            after = SourceCheckpoint(
                entries[-1][1] if entries else checkpoint.position, round=checkpoint.round
            ).encoded()
        except DecodeFailed as error:
            raise Unfit(str(error)) from error

        async def fill(batch: Batch) -> bool:
            if is_next := batch.source == stored:
                await Copying(self._model, batch).take_all(arrivals, keys)
                batch.source = after
            return is_next

        try:
            batch, was_next = await self._writer.fold(keys, (), fill)
        except InvalidCommit as error:
            # A state that cannot be encoded. Only a batch of one is ever reported.
            raise unfit(arrivals[-1].commit, error) from error
        if not was_next:
            return None, 0
        self._reported = None
        return len(entries), batch.size

    async def _stop(self, stored: bytes | None, checkpoint: SourceCheckpoint, cause: Unfit) -> None:
        """Returns only if another process has moved the checkpoint meanwhile."""
        name, replaced = self._model.name, isinstance(cause.__cause__, SourceReplaced)
        error = f"{name} stopped following its source: {cause}".encode(errors="backslashreplace").decode()
        stopped = Replaced.of(name, error) if replaced else Stopped(error)
        error, is_current = str(stopped), True

        async def prepare() -> Write | None:
            nonlocal is_current
            head = await self._log.head()
            is_current = head.source == stored
            marked = SourceCheckpoint(checkpoint.position, error, replaced, checkpoint.round).encoded()
            return Write(self._log, head.position, source=(stored, marked)) if is_current else None

        # Processes that fail in different words must not keep writing over each other.
        if checkpoint.error is None or error not in (checkpoint.error, self._reported):
            await self._writer.write(prepare)
        if is_current:
            if error != self._reported:
                log_stop(error, cause)
            self._reported = error
            raise stopped from cause.__cause__

    async def _ask(self, method: Callable[..., Awaitable[T]], *arguments: object) -> T:
        try:
            return await method(*arguments)
        except StorageUnavailable:
            raise
        except OSError as error:
            raise StorageUnavailable(
                f"the source of {self._model.name} is unavailable ({type(error).__name__})"
            ) from withheld(error)
        except WowError as error:
            raise Unfit(str(error)) from error
        except Exception as error:
            raise Unfit(f"reading it raised {type(error).__name__}") from withheld(error)
