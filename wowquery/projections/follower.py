"""The follower: the task that keeps one generation up with its log, and tells readers how far it is.

A repository has one for each of its generations, and a rebuild one for each staged generation. A projection
or a subscription follows several logs as one.
"""

import asyncio
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Generic

from msgspec.structs import replace
from typing_extensions import TypeVar

from wowquery.errors import StorageFailed, StorageUnavailable, WowError
from wowquery.projections.applier import Applier
from wowquery.projections.batch_applier import commits_applied
from wowquery.projections.gc_threshold import raised_gc_threshold
from wowquery.projections.log_reading import BATCH_SIZE, FollowerStopped
from wowquery.projections.polling import HEARTBEAT, Poll, log_without_cause_text
from wowquery.projections.recent_writes import RecentWrites
from wowquery.projections.watchers import Watchers
from wowquery.stores.store import Store
from wowquery.stores.values import Changes, Checkpoint, Head

A_co = TypeVar("A_co", bound=Applier, covariant=True, default=Applier)

LEASE_RETRY_PAUSE = 0.05
"""Seconds before a process asks again for a lease that another has."""


class Follower(Generic[A_co]):
    """Has its applier take new commits into one generation. Any number of processes may run one for it.

    The generation's checkpoint says whether it is being built, live or stopped. With `follows` off, this
    object only watches the checkpoint that other processes move, unless it is `on_demand` and a read waits.
    """

    def __init__(self, store: Store, applier: A_co, *, follows: bool, on_demand: bool = False) -> None:
        self.store = store
        self.applier = applier
        self.name = applier.name
        self.view = applier.view
        self.set_aside = applier.set_aside
        self.follows = follows
        self.checkpoint = Checkpoint()
        self.head = 0
        """The log's position when it was last seen."""
        self.ready = False
        """Whether the generation is live and has its indexes, and has reached the head that the log had when
        it was opened, this process's own appends and any required position."""
        self.readable = False
        """Whether reads may be answered: it is `ready`, and not known to lack a redacted aggregate."""
        self.build_id: object | None = None
        """Identifies one build of the generation, so that a read can tell that the rows were not dropped
        while it ran. It is `None` until the rows are complete."""
        self.on_progress: Callable[[int, int], None] = lambda done, head: None
        """Called after each batch, with the commits applied and the position to reach."""
        self.on_read_waiting: Callable[[], None] = lambda: None
        """Called at the start of each pass that a read waits for."""
        self.writes = RecentWrites()
        """Says what was written between two of its checkpoints, once it has been told of its logs."""
        self.watchers = Watchers(self.view, self.writes)
        """The live queries that wait for a change of its rows, or of `ready`."""
        self.epoch_listeners: list[Callable[[], None]] = []
        """Called when its checkpoint shows an erasure or a rebuild. They must not raise."""
        self.poll = Poll(f"follower of {self.name} in {store.context.name}", self._pass)
        self.polls = [self.poll]
        """Its own task, and the polls of the stores that wake it."""
        self.lease = applier.lease
        self.set_aside.on_outdated = self.poll.wake
        self._on_demand = on_demand
        self._head_at_open = sys.maxsize
        self._required_position = 0
        self._appended_position = 0
        self._awaited_redaction = 0
        self._lock = asyncio.Lock()
        self._stop: tuple[Checkpoint, FollowerStopped] | None = None
        """The checkpoint at which this process stopped, and why. An error that is only in the checkpoint is
        tried again, since other code may have left it."""
        self._outage: StorageUnavailable | None = None
        """The last error that said that a store was unavailable."""
        self._refreshed_at = 0.0

    @property
    def failure(self) -> BaseException | None:
        """Why the last pass of its own task, or of its stores' polls, failed."""
        return next((poll.failure for poll in self.polls if poll.failure), None)

    @property
    def position(self) -> int:
        """How far the generation is in the log, or during a build, how many commits it has applied."""
        return commits_applied(self.checkpoint)

    async def open(self) -> None:
        """Read the checkpoint and check that the log was not replaced. Call it before any query."""
        head = await self.refresh()
        unbuilt = self.checkpoint.cursor is not None or self.checkpoint.position == 0 < head.position
        # A generation that this follower is about to build gets its indexes last, which is faster.
        if not (unbuilt and self.follows and self.store.context.ddl == "auto"):
            await self.applier.create_indexes()
        try:
            await self.applier.verify(self.checkpoint, head)
        except FollowerStopped as error:
            await self._record_stop(self.checkpoint, error)
        self.set_checkpoint(self.checkpoint)

    async def refresh(self) -> Head:
        """Read the generation's checkpoint and the log's head from their stores, and return the head."""
        # The checkpoint is read first, so one past the head can only mean that the log was replaced.
        known, began = self.checkpoint, time.time()
        checkpoint = await self.view.checkpoint()
        head = await self.applier.head()
        if self.follows or self._on_demand:
            self._awaited_redaction = await self.applier.awaited_redaction(checkpoint, head)
        self._refreshed_at = began
        if checkpoint.position < known.position:
            # It has gone back, so it was restored or begun again, and has to catch up anew.
            self._head_at_open, self._appended_position, self.build_id = head.position, 0, None
        self.head = head.position
        self._head_at_open = min(self._head_at_open, head.position)
        self.set_checkpoint(checkpoint)
        return head

    def on_polled_checkpoint(self, checkpoint: Checkpoint | None, read_at: float) -> None:
        """Take the checkpoint that the store's poll read, which is `None` if the generation was dropped.

        It may be out of date, so only plain progress is believed. Any other difference wakes the task to read
        it again.
        """
        known = self.checkpoint
        if checkpoint and checkpoint.epoch == known.epoch and checkpoint.position > known.position:
            self.set_checkpoint(checkpoint)
        if checkpoint == self.checkpoint and self.poll.failure is None:
            self._refreshed_at = read_at
        else:
            self.poll.wake()

    def on_polled_head(self, head: Head) -> None:
        """Take the log's head that the store's poll read, and wake the task if there is work."""
        self.head = head.position
        if self.follows and not (self.ready and self.checkpoint.position == head.position):
            self.poll.wake()

    def set_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Take a checkpoint as the current one: work out `ready` and `build_id`, and wake whoever waits."""
        epoch, was_ready = self.checkpoint.epoch, self.ready
        self.checkpoint = checkpoint
        self.applier.note_checkpoint(checkpoint)
        self.ready = self.applier.has_indexes and has_reached(
            checkpoint, max(self._head_at_open, self._required_position, self._appended_position)
        )
        self.readable = self.ready and checkpoint.position >= self._awaited_redaction
        if checkpoint.cursor is not None:
            self.build_id = None
        elif self.ready and self.build_id is None:
            self.build_id = object()
        self.poll.announce()
        if checkpoint.epoch != epoch:
            for listener in self.epoch_listeners:
                listener()
        if self.ready != was_ready:
            self.watchers.wake_all()
        self.watchers.note_checkpoint(checkpoint)

    def set_required_position(self, position: int | None) -> None:
        """For a model with a source: be `ready` only from this position, or with `None`, not at all."""
        self._required_position = sys.maxsize if position is None else position
        self.set_checkpoint(self.checkpoint)
        if position is not None:
            self.poll.wake()

    async def make_visible(self, position: int) -> None:
        """After a write whose rows were not stored with it, apply the log up to its position.

        If that fails or takes long, the generation is not `ready` until it gets there, so reads wait for it.
        """
        try:
            if self.ready and self.checkpoint.position < position:
                with suppress(WowError, TimeoutError):
                    async with asyncio.timeout(self.store.context.write_timeout / 4):
                        await self.catch_up(position)
        finally:
            if not has_reached(self.checkpoint, position):
                self._appended_position = max(self._appended_position, position)
                self.set_checkpoint(self.checkpoint)
                self.poll.wake()

    def is_older_than(self, seconds: float) -> bool:
        """Whether the checkpoint was last read from the store longer ago than that."""
        return not 0 <= time.time() - self._refreshed_at <= seconds

    async def refresh_if_stale(self) -> None:
        """Read the checkpoint again if it was last read long ago.

        While this process was frozen, the generation may have been pruned and begun again.
        """
        if time.time() - self._refreshed_at > 2 * HEARTBEAT:
            await self.refresh()

    async def catch_up(self, position: int | None = None) -> None:
        """Apply the log up to a position, or else its head, or wait while another process does.

        Raises `FollowerStopped`.
        """
        while True:
            head = await self._apply_log()
            if self._stop is not None:
                raise self._stop_error()
            position = head.position if position is None else min(position, head.position)
            if has_reached(self.checkpoint, position):
                return
            await asyncio.sleep(LEASE_RETRY_PAUSE)

    async def wait_for(self, position: int) -> None:
        """Wait until the generation is `readable` and has reached a position. Raises `FollowerStopped`."""
        self.set_checkpoint(await self.view.checkpoint())
        await self.wait_unless_stopped(lambda: self.readable and self.checkpoint.position >= position)

    async def wait_unless_stopped(self, done: Callable[[], bool]) -> None:
        """Wait until `done()` holds. Raises `FollowerStopped` for an error that no pass here will clear."""

        def can_end() -> bool:
            if self.checkpoint.error is None:
                return done()
            return not (self.follows or self._on_demand) or self._is_stopped_here

        if not can_end():
            await self.poll.until(can_end)
        if self.checkpoint.error is not None:
            raise self._stop_error()

    @property
    def _is_stopped_here(self) -> bool:
        return self._stop is not None and self._stop[0] == self.checkpoint

    def _stop_error(self) -> FollowerStopped:
        if self._stop is None:
            return FollowerStopped(self.checkpoint.error or "")
        return type(self._stop[1])(str(self._stop[1]))

    async def _pass(self) -> None:
        """One pass of the background task: apply new commits, or only read the checkpoint."""
        if self.poll.waiters:
            self.on_read_waiting()
        try:
            if self.follows or (self._on_demand and self.poll.waiters):
                await self._apply_log()
            else:
                await self.applier.create_indexes()
                await self.refresh()
            await self.set_aside.update()
        except StorageFailed:
            if (await self.store.views.checkpoints([self.view.generation]))[0] is not None:
                raise
            # The generation was pruned, so it is made again.
            self._head_at_open, self.build_id, self.applier.has_indexes = sys.maxsize, None, False
            self.set_checkpoint(Checkpoint())
            await self.store.views.view(self.view.generation)
            await self.open()
            self.poll.wake()

    async def _apply_log(self) -> Head:
        """Apply what the log holds now, unless another process has the lease. Returns the log's head."""
        earlier = self._outage
        async with self._lock:
            if self._outage is not None and self._outage is not earlier:
                # The store failed while this call queued. Each queued call would take a timeout of its own.
                raise StorageUnavailable(str(self._outage)) from self._outage
            try:
                head = await self.refresh()
                if not self._is_stopped_here:
                    self._stop = None
                    with raised_gc_threshold():
                        await self._apply_up_to(head)
                return head
            except StorageUnavailable as error:
                self._outage = error
                await self.lease.let_expire()
                raise
            finally:
                await self.lease.release()

    async def _apply_up_to(self, head: Head) -> None:
        """Apply batches up to `head`. A long backlog is left to the process that has the lease."""
        # One batch needs no lease: a race for it wastes little, and spares a strong read a wait.
        target, before, leased = head.position, self.checkpoint, head.position - self.position > BATCH_SIZE
        while not has_reached(before, target) or before.position > head.position:
            if leased and not await self.lease.hold():
                return
            if (after := await self._advance(before, head)) is not None:
                self.on_progress(commits_applied(after), target)
                head = replace(head, position=max(head.position, after.position))
            elif self._stop is not None:
                return
            else:
                head = await self.refresh()
            before, target = self.checkpoint, min(target, head.position)
        await self.applier.create_indexes()
        self.set_checkpoint(self.checkpoint)

    async def _advance(self, before: Checkpoint, head: Head) -> Checkpoint | None:
        """Have the applier take one batch. Returns the new checkpoint, or `None` if there is none."""
        try:
            after = await self.applier.advance(before, head)
        except FollowerStopped as error:
            await self._record_stop(before, error)
            return None
        if after is not None:
            self.set_checkpoint(after)
        return after

    async def _record_stop(self, before: Checkpoint, error: FollowerStopped) -> None:
        """Store an error in the checkpoint, so that every process stops.

        It does nothing if another process has moved the checkpoint, as the error may come from what was read
        in that race.
        """
        stopped = replace(before, error=str(error).encode(errors="backslashreplace").decode())
        if not await self.view.advance(before, stopped, Changes()):
            return
        log_without_cause_text(str(error), error)
        self._stop = await self.view.checkpoint(), error
        self.set_checkpoint(self._stop[0])


def has_reached(checkpoint: Checkpoint, position: int) -> bool:
    """Whether a generation is live, and shows the commits up to a position."""
    return checkpoint.position >= position and checkpoint.cursor is None and checkpoint.error is None
