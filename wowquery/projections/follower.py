"""Keeps one generation up with its log, and tells readers how far it is."""

import asyncio
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import uuid4

from msgspec.structs import replace

from wowquery.errors import StorageFailed, StorageUnavailable, WowError
from wowquery.model.aggregate import AggregateType
from wowquery.projections.batch_applier import BatchApplier, commits_done
from wowquery.projections.erasure import Erasures
from wowquery.projections.gc_threshold import fewer_collections
from wowquery.projections.log_reading import BATCH_SIZE, FollowerStopped, read_after_checkpoint
from wowquery.projections.polling import HEARTBEAT, Poll, log_stop
from wowquery.projections.projectors import Causes, projector_for
from wowquery.projections.replay import AggregateCache
from wowquery.projections.set_aside import SetAsideList
from wowquery.stores.roles import Log, View
from wowquery.stores.store import Store
from wowquery.stores.values import Changes, Checkpoint, Head

_LEASE = 10.0
_LEASE_RETRY = 0.05


class Follower:
    """Any number of processes may run one. Its checkpoint says whether it is building, live or stopped.

    With `builds` off it only observes the others, unless it is `on_demand` and a read waits for it.
    """

    def __init__(
        self,
        model: AggregateType[Any],
        log: Log,
        store: Store,
        view: View,
        erasures: Erasures,
        causes: Causes,
        *,
        builds: bool,
        on_demand: bool = False,
    ) -> None:
        self.model = model
        self.store = store
        self.view = view
        self.builds = builds
        self.cache = AggregateCache(spills=model.source is not None)
        self.checkpoint = Checkpoint()
        self.head = 0
        """The log's position when it was last seen."""
        self.ready = False
        """It is live, and has reached the head that the log had when it was opened."""
        self.build_id: object | None = None
        """Identifies one build of the generation. It is `None` until the rows are whole."""
        self.on_progress: Callable[[int, int], None] = lambda done, head: None
        self.on_waiting: Callable[[], None] = lambda: None
        """Told of each pass that a read waits for."""
        self.watchers: set[asyncio.Event] = set()
        """Each is set, and forgotten, at the next change of the rows or of `ready`."""
        self.poll = Poll(f"follower of {model.name} in {store.context.name}", self._pass)
        self.polls = [self.poll]
        """Its own, and those of its stores that wake it."""
        self._log = log
        self.causes = causes
        self.set_aside = SetAsideList(view, log, self.poll.wake)
        projector = projector_for(model, log, view, self.cache, causes)
        self.advancer = BatchApplier(projector, log, store, view, erasures, self.set_aside)
        self._on_demand = on_demand
        self._first_head = sys.maxsize
        self._floor = self._appended = 0
        self._holder = uuid4().hex
        self._lock = asyncio.Lock()
        self._stop: tuple[Checkpoint, FollowerStopped] | None = None
        """Where and why this code stopped. It may have mended an error that other code left."""
        self._outage: StorageUnavailable | None = None
        self._observed = 0.0

    @property
    def failure(self) -> BaseException | None:
        return next((poll.failure for poll in self.polls if poll.failure), None)

    @property
    def position(self) -> int:
        """How far it is in the log, or during a build, how many commits it has applied."""
        return commits_done(self.checkpoint)

    async def open(self) -> None:
        """Find how far the generation is, and that its log is still the same, before anything is read."""
        head = await self.observe()
        unbuilt = self.checkpoint.cursor is not None or self.checkpoint.position == 0 < head.position
        if not (unbuilt and self.builds and self.store.context.ddl == "auto"):
            await self.advancer.create_indexes()
        try:
            await read_after_checkpoint(self.model.name, self._log, self.checkpoint, head, 1)
        except FollowerStopped as error:
            await self._record_stop(self.checkpoint, error)
        self.set_checkpoint(self.checkpoint)

    async def observe(self) -> Head:
        # In this order, a checkpoint past the head can only mean that the log was replaced.
        known, began = self.checkpoint, time.time()
        checkpoint = await self.view.checkpoint()
        head = await self._log.head()
        self._observed = began
        if checkpoint.position < known.position:
            self._first_head, self._appended, self.build_id = head.position, 0, None
        self.head = head.position
        self._first_head = min(self._first_head, head.position)
        self.set_checkpoint(checkpoint)
        return head

    def notice(self, checkpoint: Checkpoint | None, read_at: float) -> None:
        """Take what the store's poll found. It may be out of date, so all but progress is read again."""
        known = self.checkpoint
        if checkpoint and checkpoint.epoch == known.epoch and checkpoint.position > known.position:
            self.set_checkpoint(checkpoint)
        if checkpoint == self.checkpoint and self.poll.failure is None:
            self._observed = read_at
        else:
            self.poll.wake()

    def notice_head(self, head: Head) -> None:
        self.head = head.position
        if self.builds and not (self.ready and self.checkpoint.position == head.position):
            self.poll.wake()

    def set_checkpoint(self, checkpoint: Checkpoint) -> None:
        before = self.checkpoint, self.ready
        self.checkpoint = checkpoint
        self.cache.observe(checkpoint.epoch)
        if checkpoint.set_aside or self.set_aside.may_have_any:
            self.set_aside.note_checkpoint(checkpoint)
        self.ready = self.advancer.has_indexes and has_reached(
            checkpoint, max(self._first_head, self._floor, self._appended)
        )
        if checkpoint.cursor is not None:
            self.build_id = None
        elif self.ready and self.build_id is None:
            self.build_id = object()
        self.poll.announce()
        while self.watchers and before != (checkpoint, self.ready):
            self.watchers.pop().set()

    def expect(self, position: int | None) -> None:
        """For a followed log: be ready only from this position, or not at all."""
        self._floor = sys.maxsize if position is None else position
        self.set_checkpoint(self.checkpoint)
        if position is not None:
            self.poll.wake()

    async def show(self, position: int) -> None:
        """See to it that reads get the commits up to a position, or else wait for them."""
        try:
            if self.ready and self.checkpoint.position < position:
                with suppress(WowError, TimeoutError):
                    async with asyncio.timeout(self.store.context.write_timeout / 4):
                        await self.catch_up(position)
        finally:
            if not has_reached(self.checkpoint, position):
                self._appended = max(self._appended, position)
                self.set_checkpoint(self.checkpoint)
                self.poll.wake()

    async def recheck(self) -> None:
        """In a process that was frozen, the generation may have been pruned and begun again."""
        if time.time() - self._observed > 2 * HEARTBEAT:
            await self.observe()

    async def catch_up(self, position: int | None = None) -> None:
        """Apply the log up to a position or its head, or wait while another does. It may raise."""
        while True:
            head = await self._advance()
            if self._stop is not None:
                raise self._stopped()
            position = head.position if position is None else min(position, head.position)
            if has_reached(self.checkpoint, position):
                return
            await asyncio.sleep(_LEASE_RETRY)

    async def wait_for(self, position: int) -> None:
        """Return once it is ready and the commits up to a position are visible. Raises `FollowerStopped`."""
        self.set_checkpoint(await self.view.checkpoint())
        if not self._settles(position):
            await self.poll.until(lambda: self._settles(position))
        if self.checkpoint.error is not None:
            raise self._stopped()

    def _settles(self, position: int) -> bool:
        if self.checkpoint.error is None:
            return self.ready and self.checkpoint.position >= position
        return not (self.builds or self._on_demand) or self._is_stopped_here

    @property
    def _is_stopped_here(self) -> bool:
        return self._stop is not None and self._stop[0] == self.checkpoint

    def _stopped(self) -> FollowerStopped:
        if self._stop is None:
            return FollowerStopped(self.checkpoint.error or "")
        return type(self._stop[1])(str(self._stop[1]))

    async def _pass(self) -> None:
        if self.poll.waiters:
            self.on_waiting()
        try:
            if self.builds or (self._on_demand and self.poll.waiters):
                await self._advance()
            else:
                await self.advancer.create_indexes()
                await self.observe()
            await self.set_aside.update()
        except StorageFailed:
            if (await self.store.views.checkpoints([self.view.generation]))[0] is not None:
                raise
            # It was pruned.
            self._first_head, self.build_id, self.advancer.has_indexes = sys.maxsize, None, False
            self.set_checkpoint(Checkpoint())
            await self.store.views.view(self.view.generation)
            await self.open()
            self.poll.wake()

    async def _advance(self) -> Head:
        """Apply what the log holds now, unless another process has the lease, and give its head."""
        earlier = self._outage
        async with self._lock:
            if self._outage is not None and self._outage is not earlier:
                # Or each one that waited would spend a timeout of its own.
                raise StorageUnavailable(str(self._outage)) from self._outage
            leased = False
            try:
                head = await self.observe()
                if not self._is_stopped_here:
                    # Racing for one batch wastes little, and spares a strong read the wait for a lease.
                    self._stop, leased = None, head.position - self.position > BATCH_SIZE
                    with fewer_collections():
                        await self._advance_to(head, leased)
                return head
            except StorageUnavailable as error:
                self._outage, leased = error, False
                raise
            finally:
                if leased:
                    with suppress(WowError):
                        await self.view.lease(self._holder, 0)

    async def _advance_to(self, head: Head, leased: bool) -> None:
        target, before, renewed = head.position, self.checkpoint, -_LEASE
        while not has_reached(before, target) or before.position > head.position:
            if leased and time.monotonic() - renewed > _LEASE / 4:
                renewed = time.monotonic()
                if not await self.view.lease(self._holder, _LEASE):
                    return
            try:
                after = await self.advancer.advance(before, head)
            except FollowerStopped as error:
                if await self._record_stop(before, error):
                    return
                after = None
            if after is None:
                head = await self.observe()
            else:
                self.set_checkpoint(after)
                self.on_progress(commits_done(after), target)
                head = replace(head, position=max(head.position, after.position))
            before, target = self.checkpoint, min(target, head.position)
        await self.advancer.create_indexes()
        self.set_checkpoint(self.checkpoint)

    async def _record_stop(self, before: Checkpoint, error: FollowerStopped) -> bool:
        """False if another process has moved on, as the failure may come from what was read in the race."""
        stopped = replace(before, error=str(error).encode(errors="backslashreplace").decode())
        if not await self.view.advance(before, stopped, Changes()):
            return False
        log_stop(str(error), error)
        self._stop = await self.view.checkpoint(), error
        self.set_checkpoint(self._stop[0])
        return True


def has_reached(checkpoint: Checkpoint, position: int) -> bool:
    """Whether a generation is live, and shows the commits up to a position."""
    return checkpoint.position >= position and checkpoint.cursor is None and checkpoint.error is None
