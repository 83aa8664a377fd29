"""Stores writes to one model's log, and prepares them again when another process was first.

What a writer does when the store refuses its write, so that none starves and none holds a lock.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import zip_longest
from secrets import token_hex
from typing import TypeVar

from wowquery.errors import NotCaughtUp, OutcomeUnknown, PlaneClosed, StorageUnavailable, WowError
from wowquery.log.batch import Start, WriteBatch
from wowquery.log.pending import PendingCommit, Tenancy
from wowquery.log.tombstones import lasting_tombstone, receipts_of, tombstone, tombstone_targets
from wowquery.model.commits import AggregateKey
from wowquery.model.schema.keys import epoch_millis
from wowquery.projections.follower import Follower, has_reached
from wowquery.projections.replay import AggregateErased
from wowquery.projections.set_aside import NONE_SET_ASIDE
from wowquery.stores.roles import Log, Write, Written
from wowquery.stores.values import Loaded

T = TypeVar("T")

DOUBT = (
    "so the write may or may not be stored: repeat it with the same request_id or expected_version, "
    "which cannot store it twice"
)
_STALLED_AFTER = 5.0
_LOAD_KEPT = 1.0


class LogWriter:
    """`snapshots` and `events` are the followers beside the log, whose rows are written with the commits."""

    def __init__(
        self,
        log: Log,
        snapshots: Follower,
        events: Follower,
        copies: Sequence[Follower],
        clock: Callable[[], datetime],
    ) -> None:
        self.log = log
        self.tenancy = Tenancy(snapshots.model.name, log)
        self.model = snapshots.model
        self.timeout = snapshots.store.context.write_timeout
        self._logs = snapshots.store.logs
        self._snapshots = snapshots
        self._events = events
        self._copies = copies
        self._clock = clock
        self._last_load: tuple[AggregateKey, Start, float] | None = None
        self._calls: list[float] = []
        """When each call that the store has yet to answer began."""
        self._writes = 0
        self._idle = asyncio.Event()
        self._closed = False

    @property
    def is_stalled(self) -> bool:
        return bool(self._calls) and time.monotonic() - self._calls[0] > _STALLED_AFTER

    def now(self) -> int:
        return epoch_millis(self._clock())

    async def close(self) -> None:
        """Finish the writes under way, and refuse any more."""
        self._closed = True
        if self._writes:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), self.timeout)

    async def load(self, key: AggregateKey) -> Start:
        """For a command. The append that follows it starts from this, and needs no read of its own."""
        try:
            loaded = await self._load([key], self.timeout)
        except TimeoutError:
            raise NotCaughtUp(
                f"{self.model.name} did not catch up with its log in {self.timeout:g}s: "
                "try again, or raise wow.write-timeout"
            ) from None
        if entry := loaded.set_aside.get(key):
            raise entry.error(self.model.name)
        self._last_load = key, loaded, time.monotonic()
        return loaded

    async def begin(
        self,
        keys: Collection[AggregateKey],
        pending: Sequence[PendingCommit],
        loaded: Start | None = None,
        earlier: WriteBatch | None = None,
    ) -> WriteBatch:
        self._require_open()
        loaded = loaded or await self._load(keys)
        batch = WriteBatch(
            self.log, self._snapshots, self._events, self.tenancy, loaded, self._load, self.now()
        )
        if earlier is not None:
            batch.assume(earlier)
        await self._ask(batch.look_up(pending))
        return batch

    async def fold(
        self,
        keys: Collection[AggregateKey],
        pending: Sequence[PendingCommit],
        fill: Callable[[WriteBatch], Awaitable[T]],
        filled: tuple[WriteBatch, T] | None = None,
    ) -> tuple[WriteBatch, T]:
        """Store a batch that `fill` adds these aggregates' commits to. It may be called more than once.

        `filled` is a first attempt that has been made already.
        """
        batches: list[WriteBatch] = []
        result: T

        async def prepare() -> Write | None:
            nonlocal result
            if filled and not batches:
                batches.append(filled[0])
                result = filled[1]
                return filled[0].write()
            kept = self._take_last_load(keys)
            # Only a write shows that what was kept is still current, so no refusal may rest on it.
            for loaded in (kept, None) if kept else (None,):
                if batches:
                    batches.pop().end(None)
                batches.append(batch := await self.begin(keys, pending, loaded))
                result = await fill(batch)
                if len(batch.commits) == len(pending):
                    break
            return batch.write()

        await self.write(prepare, lambda written: batches[0].end(written))
        if repeated := batches[0].last_repeated:
            # A repeat's receipt promises as much as the first did, and the load caught up only the snapshots.
            await self._events.show(repeated)
        return batches[0], result

    async def erase(self, key: AggregateKey) -> bool | None:
        """Whether the log had commits of it. `None` if it is a followed one that has left the tenant.

        It folds nothing, and so works on a model whose followers have stopped.
        """
        followed, found = self.model.source is not None, None

        async def prepare() -> Write | None:
            nonlocal found
            seen = (await self.log.head()).position
            found = bool(await self.log.history(key, 0, 1))
            if followed:
                # A source may send the aggregate yet, so it gets a tombstone even if it is not here.
                if not found and (targets := await tombstone_targets(self.log, [key])):
                    found = False if targets[key] is None else None
                    return None
                return Write(self.log, seen, [lasting_tombstone(1, key, self.now())])
            if not found:
                return None
            write = Write(self.log, seen, [tombstone(1, key, self.now())])
            write.erased_requests = await receipts_of(self.log, key)
            return write

        await self.write(prepare)
        return found

    async def write(
        self,
        prepare: Callable[[], Awaitable[Write | None]],
        on_end: Callable[[Written | None], None] = lambda written: None,
    ) -> None:
        """Store what `prepare` gives, calling it again whenever the store refuses that."""
        self._require_open()
        self._writes += 1
        try:
            on_end(written := await self._contend(prepare))
            if written:
                await self._show(written)
        finally:
            self._writes -= 1
            if self._closed and not self._writes:
                self._idle.set()

    def _require_open(self) -> None:
        if self._closed:
            raise PlaneClosed("the plane is closed")

    async def _contend(self, prepare: Callable[[], Awaitable[Write | None]]) -> Written | None:
        rivalry = Rivalry(self.log, self.model.name, self.timeout)
        try:
            while True:
                with suppress(AggregateErased):
                    if (write := await prepare()) is None:
                        return None
                    if written := await self._store(write, rivalry):
                        return written
                await rivalry.after_conflict()
        finally:
            await rivalry.end()

    async def _store(self, write: Write, rivalry: "Rivalry") -> Written | None:
        """`None` if it has to be prepared again."""
        self._last_load = None
        try:
            while not (written := await self._ask(self._logs.write([write], rivalry.holder))):
                if not await rivalry.wait_for_turn():
                    return None
        except OutcomeUnknown as error:
            raise OutcomeUnknown(f"the store was lost while it committed, {DOUBT}") from error
        rivalry.reserved = False
        return written[0]

    async def _show(self, written: Written) -> None:
        """Before the write returns, the next read of the log's store must be sure to see it."""
        for follower in self._copies:
            follower.poll.wake()
        inline = list(zip_longest((self._snapshots, self._events), written.checkpoints))
        for follower, checkpoint in inline:
            if checkpoint is not None:
                follower.set_checkpoint(checkpoint)
        for follower, checkpoint in inline:
            if checkpoint is None:
                await follower.show(written.head.position)

    async def _load(self, keys: Collection[AggregateKey], seconds: float | None = None) -> Start:
        """Snapshots that show all that was appended before this call, by any code, unless set aside."""
        began = time.monotonic()
        while True:
            loaded, set_aside = await self._load_level(keys, began, seconds), NONE_SET_ASIDE
            if loaded.checkpoint.set_aside:
                if (found := await self._snapshots.set_aside.among(keys, loaded.checkpoint)) is None:
                    continue
                set_aside = found
            return Start(loaded.head, loaded.checkpoint, loaded.records, set_aside)

    async def _load_level(
        self, keys: Collection[AggregateKey], began: float, seconds: float | None
    ) -> Loaded:
        snapshots = self._snapshots
        loaded = await self._ask(self.log.load(snapshots.view, keys))
        needed = loaded.head.position
        while not has_reached(loaded.checkpoint, needed) or loaded.checkpoint.position > loaded.head.position:
            async with asyncio.timeout(seconds and began + seconds - time.monotonic()):
                await snapshots.catch_up(needed)
                loaded = await self._ask(self.log.load(snapshots.view, keys))
            needed = min(needed, loaded.head.position)
        snapshots.cache.observe(loaded.checkpoint.epoch)
        return loaded

    def _take_last_load(self, keys: Collection[AggregateKey]) -> Start | None:
        if self._last_load is None or len(keys) > 1:
            return None
        (key, loaded, when), self._last_load = self._last_load, None
        return loaded if key in keys and time.monotonic() - when < _LOAD_KEPT else None

    async def _ask(self, call: Awaitable[T]) -> T:
        self._calls.append(began := time.monotonic())
        try:
            return await call
        finally:
            self._calls.remove(began)


_RESERVE_AFTER = 0.05
"""Seconds of losing, after which a writer reserves the log: others are refused until it has won."""
_LONGEST_RESERVATION = 5.0
"""Seconds. It is also the longest that they wait for a holder that is frozen."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.02


class Rivalry:
    """Of one write, from its first attempt."""

    def __init__(self, log: Log, model: str, timeout: float) -> None:
        self.holder = token_hex(8)
        self.reserved = False
        self._log = log
        self._model = model
        self._timeout = timeout
        self._attempt_began = time.monotonic()
        self._first_refusal: float | None = None
        self._conflicts = 0

    async def wait_for_turn(self) -> bool:
        """Whether another had reserved the log. If so, that is over, and the same write may be sent again."""
        took = time.monotonic() - self._attempt_began
        waited = await self._reserve(0)
        self._attempt_began = time.monotonic() - took
        return waited and self._waited() < self._timeout / 8

    async def after_conflict(self) -> None:
        """Before the write is prepared again."""
        self._conflicts += 1
        took = time.monotonic() - self._attempt_began
        await self._pause()
        if self._conflicts > 1 and self._waited() > _RESERVE_AFTER:
            longest = min(_LONGEST_RESERVATION, self._timeout / 2)
            await self._reserve(min((took + _RESERVE_AFTER) * self._conflicts, longest))
        self._attempt_began = time.monotonic()

    async def end(self) -> None:
        if self.reserved:
            with suppress(WowError):
                await self._log.reserve(self.holder, 0)

    async def _reserve(self, seconds: float) -> bool:
        """Whether it had to wait for another holder."""
        waited = False
        while not await self._log.reserve(self.holder, seconds):
            waited = True
            await self._pause()
        self.reserved = seconds > 0
        return waited

    def _waited(self) -> float:
        self._first_refusal = self._first_refusal or time.monotonic()
        return time.monotonic() - self._first_refusal

    async def _pause(self) -> None:
        if (waited := self._waited()) > self._timeout:
            raise StorageUnavailable(
                f"other writers of {self._model} came first for {self._timeout:g}s, and nothing was stored: "
                "try again, or raise wow.write-timeout"
            )
        await asyncio.sleep(random.uniform(0, min(_FIRST_PAUSE + waited / 10, _LONGEST_PAUSE)))
