"""Keeps one generation up with its log."""

import asyncio
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from uuid import uuid4

from wowquery.errors import InvalidCommit, StorageFailed, WowError
from wowquery.feed.backlog import ALL_VERSIONS, BATCH, FIRST_BATCH, backlog, next_size
from wowquery.feed.folding import Erased, Folding, Stopped
from wowquery.feed.held import Held
from wowquery.feed.polling import Poll, log_stop
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.model.fold import Skimming
from wowquery.stores.roles import Log, View
from wowquery.stores.store import Store
from wowquery.stores.values import Checkpoint, Head

HEARTBEAT = 20.0
"""Seconds between a process's notes that it uses a generation."""
_LEASE = 10.0
_LEASE_RETRY = 0.05


class Follower:
    """Any number of processes may run one. With `builds` off it only observes what the others do.

    Even then, if `on_demand`, it builds for a read that waits, as an append would.
    """

    def __init__(
        self,
        model: AggregateType[Any],
        log: Log,
        store: Store,
        view: View,
        interval: float,
        *,
        builds: bool,
        on_demand: bool = False,
    ) -> None:
        self.model = model
        self.store = store
        self.view = view
        self.builds = builds
        self.held = Held(overflows=model.source is not None)
        self.checkpoint = Checkpoint()
        self.head = 0
        """The log's position when it last looked."""
        self.ready = False
        """It has reached the head that the log had when it was opened, and has not stopped."""
        self.life: object | None = None
        """Changes when its rows are thrown away, and is `None` until they are whole."""
        self.on_progress: Callable[[int, int], None] = lambda position, head: None
        self.on_waiting: Callable[[], None] = lambda: None
        """Told of each pass that a read waits for."""
        self.watchers: set[asyncio.Event] = set()
        """Each is set, and forgotten, at the next change of the rows or of `ready`."""
        self.poll = Poll(
            f"follower of {model.name} in {store.context.name}", self._pass, min(interval, HEARTBEAT)
        )
        self._log = log
        self._on_demand = on_demand
        self._first_head = sys.maxsize
        self._floor = 0
        self._holder = uuid4().hex
        self._turn = asyncio.Lock()
        self._stopped_at: Checkpoint | None = None
        self._reported = self._observed = 0.0
        self._size = FIRST_BATCH

    async def open(self) -> None:
        """Find how far the generation is, and that its log is still the same, before anything is read."""
        head = await self.observe()
        try:
            await backlog(self.model.name, self.checkpoint, head, self._log.read, 1)
        except Stopped as error:
            await self._stop(error)

    async def observe(self) -> Head:
        # In this order, a checkpoint past the head can only mean that the log was replaced.
        known, began = self.checkpoint, time.time()
        checkpoint = await self.view.checkpoint()
        head = await self._log.head()
        self._observed = began
        if checkpoint.position < known.position:
            self._first_head, self.life = head.position, None
        self.head = head.position
        self._first_head = min(self._first_head, head.position)
        self.publish(checkpoint)
        return head

    def publish(self, checkpoint: Checkpoint) -> None:
        before = self.checkpoint, self.ready
        self.checkpoint = checkpoint
        self.held.observe(checkpoint)
        self.ready = checkpoint.position >= self._needed and checkpoint.error is None
        if self.ready and self.life is None:
            self.life = object()
        self.poll.announce()
        while self.watchers and before != (checkpoint, self.ready):
            self.watchers.pop().set()

    @property
    def _needed(self) -> int:
        """The position from which it answers reads."""
        return max(self._first_head, self._floor)

    def expect(self, position: int | None) -> None:
        """For a log that is a copy: be ready only from this position, or not at all."""
        self._floor = sys.maxsize if position is None else position
        self.publish(self.checkpoint)
        if position is not None:
            self.poll.wake()

    async def recheck(self) -> None:
        """In a process that was frozen, the generation may have been pruned and begun again."""
        if time.time() - self._observed > 2 * HEARTBEAT:
            await self.observe()

    async def reach(self, position: int) -> None:
        """As `wait_for`, but the caller does the work, and so learns of a store that fails."""
        self.publish(checkpoint := await self.view.checkpoint())
        if checkpoint.position < position or checkpoint.error is not None:
            await self.catch_up()

    async def catch_up(self) -> None:
        """Apply all that the log holds now, or wait while another process does. Raises `Stopped`."""
        target = (await self._log.head()).position
        while True:
            await self._build()
            if self._stopped_at is not None:
                raise Stopped(self._stopped_at.error or "")
            if self.checkpoint.position >= target:
                return
            await asyncio.sleep(_LEASE_RETRY)

    async def wait_for(self, position: int) -> None:
        """Return once it is ready and the commits up to a position are visible. Raises `Stopped`."""
        self.publish(await self.view.checkpoint())
        if not self._settles(position):
            await self.poll.until(lambda: self._settles(position))
        if self.checkpoint.error is not None:
            raise Stopped(self.checkpoint.error)

    def _settles(self, position: int) -> bool:
        if self.checkpoint.error is None:
            return self.ready and self.checkpoint.position >= position
        # An error left by another process may be one that this code has mended.
        return not (self.builds or self._on_demand) or self._stopped_at is not None

    async def _pass(self) -> None:
        if self.poll.waiters:
            self.on_waiting()
        builds = self.builds or (self._on_demand and self.poll.waiters)
        try:
            await (self._build() if builds else self.observe())
        except StorageFailed:
            if await self._exists():
                raise
            await self._begin_again()
        if self._heartbeat_due():
            await self._report(self.checkpoint.error)

    async def _exists(self) -> bool:
        own = self.view.generation
        return any(it.id == own.id for it in await self.store.views.generations(own.model))

    async def _begin_again(self) -> None:
        self._first_head, self.life = sys.maxsize, None
        self.publish(Checkpoint())
        await self.store.views.view(self.view.generation)
        await self.observe()
        self.poll.wake()

    async def _build(self) -> None:
        async with self._turn:
            head = await self.observe()
            if self.checkpoint == self._stopped_at:
                return
            self._stopped_at = None
            if self.checkpoint.position == head.position and not self.checkpoint.error:
                return
            try:
                await self._apply_up_to(head)
            except Stopped as error:
                await self._stop(error)

    async def _stop(self, error: Stopped) -> None:
        log_stop(str(error), error)
        await self._report(str(error))
        self._stopped_at = await self.view.checkpoint()
        self.publish(self._stopped_at)

    async def _apply_up_to(self, head: Head) -> None:
        since = self.checkpoint
        # Racing for one batch wastes little, and spares a strong read the wait for another's lease.
        leased, most = head.position - since.position > BATCH, BATCH
        try:
            while not leased or await self.view.lease(self._holder, _LEASE):
                size = min(self._size, most)
                try:
                    await self._apply_batch(since, head, size)
                except StorageFailed:
                    if size == 1:
                        raise
                    # The store may have refused so many at once, or just one of them.
                    most = size // 2
                    continue
                if since.error is not None or self._heartbeat_due():
                    await self._report(None)
                epoch, since = since.epoch, await self.view.checkpoint()
                if since.epoch != epoch:
                    # The batch may have brought back what was erased meanwhile, so go on to the tombstone.
                    head = await self._log.head()
                self.publish(since)
                self.on_progress(since.position, head.position)
                if since.position >= head.position:
                    return
        finally:
            if leased:
                with suppress(WowError):
                    await self.view.lease(self._holder, 0)

    async def _apply_batch(self, since: Checkpoint, head: Head, size: int) -> None:
        commits = await backlog(self.model.name, since, head, self._log.read, size)
        try:
            await self._apply(since, commits)
        except Erased:
            # The next batch lacks its commits, unless the log is damaged.
            again = await backlog(self.model.name, since, head, self._log.read, size)
            if again[: len(commits)] == commits:
                raise

    async def _apply(self, since: Checkpoint, commits: Sequence[StoredCommit]) -> None:
        if isinstance(self.model.fold, Skimming):
            # After a failure the batch is made again, to find the commit at fault.
            with suppress(Stopped, InvalidCommit):
                folding = self._folding()
                folding.skims = True
                await self._fold(since, commits, folding)
                return
        folding = self._folding()
        try:
            await self._fold(since, commits, folding)
        except Stopped:
            # If another process moved on meanwhile, the failure may come from what was read in the race.
            if await self._store(since, folding):
                raise

    def _folding(self) -> Folding:
        return Folding(self.model, self.view.load, self._history, self.held)

    async def _fold(self, since: Checkpoint, commits: Sequence[StoredCommit], folding: Folding) -> None:
        await folding.load({commit.key for commit in commits})
        for commit in commits:
            await folding.follow(commit)
        folding.settle()
        await self._store(since, folding)
        self._size = min(next_size(self._size, len(commits), folding.size), BATCH)

    async def _store(self, since: Checkpoint, folding: Folding) -> bool:
        """Whether the generation was still at `since`."""
        changes = folding.changes()
        if changes is None:
            return (await self.view.checkpoint()).position == since.position
        stored = await self.view.advance(since.position, changes)
        if stored:
            folding.hold()
        return stored

    async def _history(self, key: AggregateKey) -> Sequence[StoredCommit]:
        return await self._log.history(key, -1, ALL_VERSIONS)

    def _heartbeat_due(self) -> bool:
        return time.time() - self._reported > HEARTBEAT

    async def _report(self, error: str | None) -> None:
        await self.view.report(error)
        self._reported = time.time()
