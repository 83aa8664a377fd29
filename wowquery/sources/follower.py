"""The task that keeps a model's log up with its source, and says when reads may be answered.

`SourceImporter` does the importing. The log's own followers then apply the commits to the generations.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec import UNSET

from wowquery.errors import NotCaughtUp, StorageUnavailable
from wowquery.model.source import Position
from wowquery.model.uuids import UuidSpellings
from wowquery.projections.follower import Follower
from wowquery.projections.log_reading import FollowerStopped
from wowquery.projections.polling import Poll
from wowquery.sources.checkpoint import SourceCheckpoint
from wowquery.sources.errors import ImportFailed, ImportOutdated, stop_error
from wowquery.sources.importer import SourceImporter
from wowquery.sources.readings import ImportId
from wowquery.sources.reimport import REIMPORT_DELAY
from wowquery.stores.roles import Log

_STATUS_WAIT = 5.0


@dataclass(frozen=True)
class SourceStatus:
    """How far a model's source has been imported."""

    position: Any
    """The source's own position after the last entry that was imported."""
    lag: int
    """How many of the source's entries are not imported yet, whether they are this model's or not."""
    error: str | None


class SourceFollower:
    """Imports a source at intervals, and holds back the reads of `followers` until it has caught up.

    With `follows` off it only watches what other processes import, unless a strong read waits. With `follows`
    off or `one_off` on, it starts a reimport only in a rebuild.
    """

    def __init__(
        self,
        name: str,
        importer: SourceImporter,
        log: Log,
        followers: Sequence[Follower],
        interval: float,
        follows: bool,
        one_off: bool = False,
    ) -> None:
        self.poll = Poll(f"follower of the source of {name}", self._pass, interval)
        self.ready = False
        """Whether the log has caught up with the source at some time since the start, and not stopped
        since."""
        self.ready_at = 0
        """The log's position when it became `ready`."""
        self.spellings = UuidSpellings() if importer.reading.spells_uuids else None
        self.projections: list[Follower] = []
        """The followers of the projections that are folded from the log."""
        self._name = name
        self._importer = importer
        self._log = log
        self._followers = followers
        self._follows = follows
        self._may_reimport = follows and not one_off
        self._error: FollowerStopped | None = None
        self._claim_lock = asyncio.Lock()
        self._has_claimed = False
        self._import_id: ImportId | None = None
        self._is_outdated = False
        """Whether the log may hold commits with a scope that this code would not give them."""
        self._is_behind = False
        """While it only watches: whether other code has imported commits that this code has yet to
        compare."""
        self._head_to_reach: Position = UNSET
        self._passes_begun = self._passes_finished = self._strong_reads = 0
        self._verified_at = 0.0
        self._block_reads(None)

    @property
    def is_stuck(self) -> bool:
        """Whether the import has stopped, or its last pass failed."""
        return self._error is not None or self.poll.failure is not None

    async def start(self) -> None:
        """Start the background task."""
        if self.spellings is not None:
            # A stale read does not wait for the first pass.
            self._note_spellings(await self._checkpoint())
        self.poll.start()
        self.poll.wake()

    async def wait_until_readable(self, strong: bool) -> None:
        """Before a read: wait until the log is fit to answer it. Raises `FollowerStopped`.

        A `strong` read waits for all that the source holds now.
        """
        if strong or self._is_behind:
            # A pass that is under way may have read the source before this read was issued.
            wanted = self._passes_begun + 1
            self._strong_reads += 1
            try:
                await self.poll.until(lambda: self._passes_finished >= wanted and self._is_ready_or_stopped())
            finally:
                self._strong_reads -= 1
        elif not self._is_ready_or_stopped():
            await self.poll.until(self._is_ready_or_stopped)
        if self._error is not None:
            raise type(self._error)(str(self._error))

    async def catch_up(
        self, on_progress: Callable[[int, int], None] | None = None, *, for_rebuild: bool = False
    ) -> None:
        """Import all that the source holds now, however long that takes. Raises `FollowerStopped`."""

        async def should_continue(checkpoint: SourceCheckpoint, lost_race: bool) -> bool:
            self._note_checkpoint(checkpoint)
            if on_progress is not None:
                position = (await self._log.head()).position
                on_progress(position, position + (await self.status()).lag)
            return True

        try:
            reached = await self._import_all(should_continue, for_rebuild)
        except FollowerStopped as error:
            self._block_reads(error)
            raise
        assert reached is not None
        await self._allow_reads(reached)

    async def verify_after_read(self) -> None:
        """After a read, even a stale one: refuse its answer if the log is outdated or being dropped.

        The checkpoint is read at most once in `REIMPORT_DELAY`, for which a reimport waits before it drops
        anything.
        """
        if abs((now := time.time()) - self._verified_at) >= REIMPORT_DELAY:
            # A copy in another store goes on answering while the log's is away.
            with suppress(StorageUnavailable):
                self._note_checkpoint(await self._checkpoint())
            self._verified_at = now
        if self._is_outdated:
            raise NotCaughtUp(
                f"{self._name} has to be reimported from its source: `wowquery status` has more"
            )

    async def prepare_rebuild(self, on_progress: Callable[[int, int], None] | None, reread: bool) -> None:
        """Catch up before a rebuild. Reimport if the source was replaced, the log outdated, or `reread`."""
        reading, reimporter = self._importer.reading, self._importer.reimporter
        await reimporter.claim()
        self._has_claimed = True
        if not reread:
            await self._catch_up_for_rebuild(on_progress)
            own = reading.progress(await self._checkpoint())
            if reading.is_tracked and own.error is None and await self._has_set_aside():
                # An entry may have been mended, or what kept it from being read may not have been the code.
                await self._importer.coordinator.rewind(own)
                await self._catch_up_for_rebuild(on_progress)
        if reread or reading.progress(checkpoint := await self._checkpoint()).cause == "replaced":
            if not reread:
                await reimporter.require_beginning(checkpoint)
            await reimporter.start()
            self._note_checkpoint(await self._checkpoint())
            await self._catch_up_for_rebuild(on_progress)

    async def status(self) -> SourceStatus:
        """This reading's position, lag and error. A source that does not answer counts as an error."""
        checkpoint, lag, failure = await self._checkpoint(), 0, self.poll.failure
        own, stop = self._importer.reading.progress(checkpoint), self._stop_error_in(checkpoint)
        if isinstance(stop, ImportOutdated) and isinstance(self._error, ImportOutdated):
            # This process's own error may add that the source lacks entries.
            stop = self._error
        try:
            async with asyncio.timeout(_STATUS_WAIT):
                lag = await self._importer.lag(own.position)
        except TimeoutError:
            failure = StorageUnavailable(f"the source of {self._name} gave no answer in {_STATUS_WAIT:g}s")
        except (StorageUnavailable, ImportFailed) as error:
            failure = error
        failure = stop or failure
        return SourceStatus(own.position, max(lag, stop is not None), str(failure) if failure else None)

    async def _catch_up_for_rebuild(self, on_progress: Callable[[int, int], None] | None) -> None:
        try:
            await self.catch_up(on_progress, for_rebuild=True)
        except ImportOutdated:
            raise
        except FollowerStopped:
            pass  # The rebuild may mend the cause. If it does not, the error is raised after it.

    async def _has_set_aside(self) -> bool:
        snapshots = self._followers[0]
        with suppress(FollowerStopped):
            await snapshots.catch_up()
        await snapshots.set_aside.update()
        return bool(snapshots.set_aside.entries)

    async def _import_all(
        self, should_continue: Callable[[SourceCheckpoint, bool], Awaitable[bool]], for_rebuild: bool = False
    ) -> ImportId | None:
        async with self._claim_lock:
            if self._may_reimport and not self._has_claimed:
                await self._importer.reimporter.claim()
                self._has_claimed = True
        return await self._importer.import_all(should_continue, self._may_reimport or for_rebuild)

    def _stop_error_in(self, checkpoint: SourceCheckpoint) -> FollowerStopped | None:
        """The error for which a checkpoint says that this code cannot import, if any."""
        if (reason := self._importer.outdated_reason(checkpoint)) is not None:
            return ImportOutdated.of(self._name, reason)
        own = self._importer.reading.progress(checkpoint)
        return None if own.error is None else stop_error(own)

    def _is_ready_or_stopped(self) -> bool:
        return self.ready or self._error is not None

    async def _pass(self) -> None:
        """One pass of the background task: import what is new, or only watch."""
        self._passes_begun = number = self._passes_begun + 1
        if not (self._follows or self._strong_reads):
            await self._watch_others()
            return
        if self._strong_reads:
            self._importer.expire_checks()
        try:
            if (reached := await self._import_all(self._should_continue)) is None:
                return
            await self._allow_reads(reached)
        except FollowerStopped as error:
            self._block_reads(error)
        self._passes_finished = number
        self.poll.announce()

    async def _should_continue(self, checkpoint: SourceCheckpoint, lost_race: bool) -> bool:
        """After a lost race the rest is left to the process that won it, unless a strong read waits."""
        self._note_checkpoint(checkpoint)
        return self._strong_reads > 0 or (self._follows and not lost_race)

    async def _watch_others(self) -> None:
        """Find out, without importing, whether other processes have brought the log up to the source."""
        self._note_checkpoint(checkpoint := await self._checkpoint())
        if (stop := self._stop_error_in(checkpoint)) is not None:
            self._block_reads(stop)
        elif self._importer.coordinator.is_behind(checkpoint):
            self._is_behind = True
            self._block_reads(None)
        elif not self.ready:
            self._error, current = None, self._importer.reading.import_id(checkpoint)
            if self._head_to_reach is UNSET:
                self._head_to_reach = await self._importer.head()
            if await self._importer.reached(checkpoint, self._head_to_reach):
                await self._allow_reads(current)

    def _note_spellings(self, checkpoint: SourceCheckpoint) -> None:
        if self.spellings is None:
            return
        # Those of a log that is about to be reimported must not have a query refused while it is planned.
        found = {} if self._importer.outdated_reason(checkpoint) else checkpoint.spellings or {}
        if self.spellings.by_role != found:
            self.spellings.by_role = found
            # A live query or a `get` may be waiting for an aggregate under another spelling.
            for follower in (*self._followers, *self.projections):
                follower.watchers.wake_all()
                follower.poll.announce()

    def _note_checkpoint(self, checkpoint: SourceCheckpoint) -> None:
        """Take the latest checkpoint: block reads if a new import has begun, and clear a mended error."""
        self._note_spellings(checkpoint)
        stop = self._stop_error_in(checkpoint)
        self._is_outdated = isinstance(stop, ImportOutdated) or checkpoint.clearing is not None
        if (current := self._importer.reading.import_id(checkpoint)) != self._import_id:
            self._import_id, self._head_to_reach = current, UNSET
            for follower in self._followers:
                follower.build_id = None
            self._block_reads(None)
        elif stop is None:
            self._error = None
        elif self.ready and self._is_outdated:
            self._block_reads(None)

    def _block_reads(self, error: FollowerStopped | None) -> None:
        """Have reads wait, or with an error, fail."""
        self.ready, self._error = False, error
        for follower in self._followers:
            follower.set_required_position(None)
        self.poll.announce()

    async def _allow_reads(self, reached: ImportId) -> None:
        """Let reads through now that an import has caught up, unless a reimport has begun since."""
        if self.ready:
            return
        head = await self._log.head()
        self._note_spellings(checkpoint := SourceCheckpoint.of(head.source))
        if self._import_id == reached == self._importer.reading.import_id(checkpoint):
            self.ready, self._error, self._is_behind = True, None, False
            self.ready_at = head.position
            for follower in self._followers:
                follower.set_required_position(head.position)
            self.poll.announce()

    async def _checkpoint(self) -> SourceCheckpoint:
        return await SourceCheckpoint.read(self._log)
