"""Keeps a model's log up with its source, and knows when reads may be answered."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec import UNSET

from wowquery.errors import StorageUnavailable
from wowquery.model.source import Position
from wowquery.projections.backlog import Replaced, Stopped
from wowquery.projections.consumer import Consumer
from wowquery.projections.polling import Poll
from wowquery.sources.checkpoint import SourceCheckpoint
from wowquery.sources.copier import Copier
from wowquery.sources.copying import Unfit
from wowquery.sources.rereading import NOTICE
from wowquery.stores.roles import Log

_STATUS_WAIT = 5.0


@dataclass(frozen=True)
class SourceStatus:
    """`lag` counts the source's entries that are not copied, whether they are this model's or not."""

    position: Any
    lag: int
    error: str | None


class SourceImporter:
    """With `builds` off it only observes what other processes copy, but for a strong read that waits."""

    def __init__(
        self,
        name: str,
        copier: Copier,
        log: Log,
        consumers: Sequence[Consumer],
        interval: float,
        builds: bool,
    ) -> None:
        self.poll = Poll(f"follower of the source of {name}", self._pass, interval)
        self.ready = False
        """The log has held all that the source did, at some time since the start, and has not stopped."""
        self._name = name
        self._copier = copier
        self._log = log
        self._consumers = consumers
        self._builds = builds
        self._error: Stopped | None = None
        self._round: int | None = None
        self._first_head: Position = UNSET
        self._begun = self._finished = self._strong_reads = 0
        self._checked = 0.0
        self._hold_back(None)

    @property
    def is_stuck(self) -> bool:
        return self._error is not None or self.poll.failure is not None

    async def require(self, strong: bool) -> None:
        """Return once the log is fit to answer a read. Raises `Stopped`."""
        if strong:
            # A pass that is under way may have read the source before this read was issued.
            wanted = self._begun + 1
            self._strong_reads += 1
            try:
                await self.poll.until(lambda: self._finished >= wanted and self._is_settled())
            finally:
                self._strong_reads -= 1
        elif not self._is_settled():
            await self.poll.until(self._is_settled)
        if self._error is not None:
            raise type(self._error)(str(self._error))

    async def catch_up(self, on_progress: Callable[[int, int], None] | None = None) -> None:
        """Copy all that the source holds now, however long that takes. Raises `Stopped`."""

        async def go_on(checkpoint: SourceCheckpoint, outrun: bool) -> bool:
            self._notice(checkpoint)
            if on_progress is not None:
                position = (await self._log.head()).position
                on_progress(position, position + (await self.status()).lag)
            return True

        try:
            reached = await self._copier.copy(go_on)
        except Stopped as error:
            self._hold_back(error)
            raise
        assert reached is not None
        await self._release(reached)

    async def recheck(self) -> None:
        """Learn of any fresh start that may have begun to remove commits by now."""
        if abs((now := time.time()) - self._checked) >= NOTICE:
            # A copy in another store goes on answering while the log's is away.
            with suppress(StorageUnavailable):
                self._notice(await self._checkpoint())
            self._checked = now

    async def prepare_rebuild(self, on_progress: Callable[[int, int], None] | None, reread: bool) -> None:
        """Catch up, from the source's start if it was replaced or if `reread`."""
        # What stopped it may lie in the snapshots, and is raised after the rebuild if it does not.
        with suppress(Stopped):
            if not reread:
                await self.catch_up(on_progress)
        if reread or (await self._checkpoint()).replaced:
            await self._copier.start_afresh()
            self._notice(await self._checkpoint())
            with suppress(Stopped):
                await self.catch_up(on_progress)

    async def status(self) -> SourceStatus:
        checkpoint, lag, failure = await self._checkpoint(), 0, self.poll.failure
        try:
            async with asyncio.timeout(_STATUS_WAIT):
                lag = await self._copier.lag(checkpoint)
        except TimeoutError:
            failure = StorageUnavailable(f"the source of {self._name} gave no answer in {_STATUS_WAIT:g}s")
        except (StorageUnavailable, Unfit) as error:
            failure = error
        error_text = checkpoint.error or (str(failure) if failure else None)
        return SourceStatus(checkpoint.position, max(lag, checkpoint.error is not None), error_text)

    def _is_settled(self) -> bool:
        return self.ready or self._error is not None

    async def _pass(self) -> None:
        self._begun = number = self._begun + 1
        if not (self._builds or self._strong_reads):
            await self._observe()
            return
        try:
            if (reached := await self._copier.copy(self._go_on)) is None:
                return
            await self._release(reached)
        except Stopped as error:
            self._hold_back(error)
        self._finished = number
        self.poll.announce()

    async def _go_on(self, checkpoint: SourceCheckpoint, outrun: bool) -> bool:
        self._notice(checkpoint)
        return self._strong_reads > 0 or (self._builds and not outrun)

    async def _observe(self) -> None:
        self._notice(checkpoint := await self._checkpoint())
        if checkpoint.error is not None:
            self._hold_back((Replaced if checkpoint.replaced else Stopped)(checkpoint.error))
        elif not self.ready:
            self._error = None
            if self._first_head is UNSET:
                self._first_head = await self._copier.head()
            if await self._copier.reached(checkpoint, self._first_head):
                await self._release(checkpoint)

    def _notice(self, checkpoint: SourceCheckpoint) -> None:
        """A copy that was started afresh has to catch up anew, and one that goes on has not stopped."""
        if checkpoint.round != self._round:
            self._round, self._first_head = checkpoint.round, UNSET
            for consumer in self._consumers:
                consumer.build_id = None
            self._hold_back(None)
        elif checkpoint.error is None:
            self._error = None

    def _hold_back(self, error: Stopped | None) -> None:
        self.ready, self._error = False, error
        for consumer in self._consumers:
            consumer.expect(None)
        self.poll.announce()

    async def _release(self, reached: SourceCheckpoint) -> None:
        """A fresh start since that checkpoint was read leaves the copy to catch up anew."""
        if self.ready:
            return
        head = await self._log.head()
        if self._round == reached.round == SourceCheckpoint.of(head.source).round:
            self.ready, self._error = True, None
            for consumer in self._consumers:
                consumer.expect(head.position)
            self.poll.announce()

    async def _checkpoint(self) -> SourceCheckpoint:
        return SourceCheckpoint.of((await self._log.head()).source)
