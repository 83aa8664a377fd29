"""Keeps a model's log up with its source, and knows when reads may be answered."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec import UNSET

from wowquery.errors import NotCaughtUp, StorageUnavailable
from wowquery.model.source import Position
from wowquery.projections.follower import Follower
from wowquery.projections.log_reading import FollowerStopped
from wowquery.projections.polling import Poll
from wowquery.sources.batch_import import Unfit
from wowquery.sources.checkpoint import SourceCheckpoint
from wowquery.sources.importer import SourceImporter, stop_of
from wowquery.sources.readings import Outdated, Pass
from wowquery.sources.reimport import REIMPORT_DELAY
from wowquery.stores.roles import Log

_STATUS_WAIT = 5.0


@dataclass(frozen=True)
class SourceStatus:
    """`lag` counts the source's entries that are not copied, whether they are this model's or not."""

    position: Any
    lag: int
    error: str | None


class SourceFollower:
    """With `builds` off it only observes what other processes copy, but for a strong read that waits.

    Neither then nor if it is `one_off` does it start afresh a copy that other code made, but in a rebuild.
    """

    def __init__(
        self,
        name: str,
        copier: SourceImporter,
        log: Log,
        followers: Sequence[Follower],
        interval: float,
        builds: bool,
        one_off: bool = False,
    ) -> None:
        self.poll = Poll(f"follower of the source of {name}", self._pass, interval)
        self.ready = False
        """The log has held all that the source did, at some time since the start, and has not stopped."""
        self._name = name
        self._copier = copier
        self._log = log
        self._followers = followers
        self._builds = builds
        self._leads = builds and not one_off
        self._error: FollowerStopped | None = None
        self._leading = asyncio.Lock()
        self._has_led = False
        self._current: Pass | None = None
        self._is_outdated = False
        """The log may hold commits with a scope that this code would not give them."""
        self._is_behind = False
        """Where it only observes: other code has copied commits that none with this code has compared."""
        self._first_head: Position = UNSET
        self._begun = self._finished = self._strong_reads = 0
        self._checked = 0.0
        self._hold_back(None)

    @property
    def is_stuck(self) -> bool:
        return self._error is not None or self.poll.failure is not None

    async def require(self, strong: bool) -> None:
        """Return once the log is fit to answer a read. Raises `FollowerStopped`."""
        if strong or self._is_behind:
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

    async def catch_up(
        self, on_progress: Callable[[int, int], None] | None = None, *, rebuilds: bool = False
    ) -> None:
        """Copy all that the source holds now, however long that takes. Raises `FollowerStopped`."""

        async def go_on(checkpoint: SourceCheckpoint, outrun: bool) -> bool:
            self._notice(checkpoint)
            if on_progress is not None:
                position = (await self._log.head()).position
                on_progress(position, position + (await self.status()).lag)
            return True

        try:
            reached = await self._copy(go_on, rebuilds)
        except FollowerStopped as error:
            self._hold_back(error)
            raise
        assert reached is not None
        await self._release(reached)

    async def recheck(self) -> None:
        """After a read, even a stale one: learn of any fresh start, and refuse rows that it is to remove."""
        if abs((now := time.time()) - self._checked) >= REIMPORT_DELAY:
            # A copy in another store goes on answering while the log's is away.
            with suppress(StorageUnavailable):
                self._notice(await self._checkpoint())
            self._checked = now
        if self._is_outdated:
            raise NotCaughtUp(
                f"{self._name} has to be copied anew from its source: `wowquery status` has more"
            )

    async def prepare_rebuild(self, on_progress: Callable[[int, int], None] | None, reread: bool) -> None:
        """Catch up, from the source's start if it was replaced, if the copy is outdated, or if `reread`."""
        reading, rereading = self._copier.reading, self._copier.rereading
        await rereading.lead()
        self._has_led = True
        if not reread:
            await self._catch_up_for_rebuild(on_progress)
            own = reading.progress(await self._checkpoint())
            if reading.is_tracked and own.error is None and await self._has_set_aside():
                # An entry may have been mended, or what kept it from being read may not have been the code.
                await rereading.rewind(own)
                await self._catch_up_for_rebuild(on_progress)
        if reread or reading.progress(checkpoint := await self._checkpoint()).cause == "replaced":
            if not reread:
                await rereading.require_beginning(checkpoint)
            await rereading.start_afresh()
            self._notice(await self._checkpoint())
            await self._catch_up_for_rebuild(on_progress)

    async def status(self) -> SourceStatus:
        checkpoint, lag, failure = await self._checkpoint(), 0, self.poll.failure
        own, stop = self._copier.reading.progress(checkpoint), self._stop_in(checkpoint)
        if isinstance(stop, Outdated) and isinstance(self._error, Outdated):
            # It may know that the source is not whole.
            stop = self._error
        try:
            async with asyncio.timeout(_STATUS_WAIT):
                lag = await self._copier.lag(own.position)
        except TimeoutError:
            failure = StorageUnavailable(f"the source of {self._name} gave no answer in {_STATUS_WAIT:g}s")
        except (StorageUnavailable, Unfit) as error:
            failure = error
        failure = stop or failure
        return SourceStatus(own.position, max(lag, stop is not None), str(failure) if failure else None)

    async def _catch_up_for_rebuild(self, on_progress: Callable[[int, int], None] | None) -> None:
        try:
            await self.catch_up(on_progress, rebuilds=True)
        except Outdated:
            raise
        except FollowerStopped:
            pass  # What stopped it may lie in the snapshots, and is raised after the rebuild if it does not.

    async def _has_set_aside(self) -> bool:
        snapshots = self._followers[0]
        with suppress(FollowerStopped):
            await snapshots.catch_up()
        await snapshots.set_aside.update()
        return bool(snapshots.set_aside.entries)

    async def _copy(
        self, go_on: Callable[[SourceCheckpoint, bool], Awaitable[bool]], rebuilds: bool = False
    ) -> Pass | None:
        async with self._leading:
            if self._leads and not self._has_led:
                await self._copier.rereading.lead()
                self._has_led = True
        return await self._copier.copy(go_on, self._leads or rebuilds)

    def _stop_in(self, checkpoint: SourceCheckpoint) -> FollowerStopped | None:
        if (reason := self._copier.objection(checkpoint)) is not None:
            return Outdated.of(self._name, reason)
        own = self._copier.reading.progress(checkpoint)
        return None if own.error is None else stop_of(own)

    def _is_settled(self) -> bool:
        return self.ready or self._error is not None

    async def _pass(self) -> None:
        self._begun = number = self._begun + 1
        if not (self._builds or self._strong_reads):
            await self._observe()
            return
        try:
            if (reached := await self._copy(self._go_on)) is None:
                return
            await self._release(reached)
        except FollowerStopped as error:
            self._hold_back(error)
        self._finished = number
        self.poll.announce()

    async def _go_on(self, checkpoint: SourceCheckpoint, outrun: bool) -> bool:
        self._notice(checkpoint)
        return self._strong_reads > 0 or (self._builds and not outrun)

    async def _observe(self) -> None:
        self._notice(checkpoint := await self._checkpoint())
        if (stop := self._stop_in(checkpoint)) is not None:
            self._hold_back(stop)
        elif self._copier.rereading.is_behind(checkpoint):
            self._is_behind = True
            self._hold_back(None)
        elif not self.ready:
            self._error, current = None, self._copier.reading.pass_in(checkpoint)
            if self._first_head is UNSET:
                self._first_head = await self._copier.head()
            if await self._copier.reached(checkpoint, self._first_head):
                await self._release(current)

    def _notice(self, checkpoint: SourceCheckpoint) -> None:
        """A copy that was started afresh has to catch up anew, and one that goes on has not stopped."""
        stop = self._stop_in(checkpoint)
        self._is_outdated = isinstance(stop, Outdated) or checkpoint.clearing is not None
        if (current := self._copier.reading.pass_in(checkpoint)) != self._current:
            self._current, self._first_head = current, UNSET
            for follower in self._followers:
                follower.build_id = None
            self._hold_back(None)
        elif stop is None:
            self._error = None
        elif self.ready and self._is_outdated:
            self._hold_back(None)

    def _hold_back(self, error: FollowerStopped | None) -> None:
        self.ready, self._error = False, error
        for follower in self._followers:
            follower.expect(None)
        self.poll.announce()

    async def _release(self, reached: Pass) -> None:
        """A fresh start since that pass caught up leaves the copy to catch up anew."""
        if self.ready:
            return
        head = await self._log.head()
        if self._current == reached == self._copier.reading.pass_in(SourceCheckpoint.of(head.source)):
            self.ready, self._error, self._is_behind = True, None, False
            for follower in self._followers:
                follower.expect(head.position)
            self.poll.announce()

    async def _checkpoint(self) -> SourceCheckpoint:
        return await SourceCheckpoint.read(self._log)
