"""Stores writes to one model's log, with optimistic concurrency.

A write is prepared with no lock held. The store refuses it if another process has written to one of its
aggregates since, and it is then prepared again. Appends, erasures and imports all go through here.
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
from wowquery.log.batch import LoadedAggregates, WriteBatch
from wowquery.log.pending import NamedTenantCheck, PendingCommit
from wowquery.log.tombstones import lasting_tombstone, request_receipts, tombstone, tombstone_targets
from wowquery.model.commits import AggregateKey
from wowquery.model.schema.keys import epoch_millis
from wowquery.projections.batch_applier import BatchApplier
from wowquery.projections.follower import Follower, has_reached
from wowquery.projections.replay import AggregateErased
from wowquery.projections.set_aside import NONE_SET_ASIDE
from wowquery.stores.roles import Log, Write, Written
from wowquery.stores.values import Loaded

T = TypeVar("T")

MAY_BE_STORED = (
    "so the write may or may not be stored: repeat it with the same request_id or expected_version, "
    "which cannot store it twice"
)
"""The end of every `OutcomeUnknown` message."""
_STALLED_AFTER = 5.0
"""Seconds without an answer from the store, after which the health check fails."""
_REUSE_LOAD_FOR = 1.0
"""Seconds for which an append may start from the snapshot that `load` read."""
_RESERVE_AFTER = 0.05
"""Seconds of conflicts after which a writer reserves the log."""
_LONGEST_RESERVATION = 5.0
"""Seconds. It is also the longest that other writers wait for one that is frozen."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.02


class LogWriter:
    """Writes one model's log, and sees to it that this process's next read shows each write.

    `snapshots` and `events` follow the generations in the log's own store, whose rows are written with the
    commits. `copies` follow those in other stores, and are only woken.
    """

    def __init__(
        self,
        log: Log,
        snapshots: Follower[BatchApplier],
        events: Follower,
        copies: Sequence[Follower],
        clock: Callable[[], datetime],
    ) -> None:
        self.log = log
        self.model = snapshots.applier.model
        self.tenant_check = NamedTenantCheck(self.model.name, log)
        self.listeners: list[Callable[[int], None]] = []
        """Called with a position each time that a call here has ended with the log at least that far. They
        must be quick, and must not raise."""
        self.timeout = snapshots.store.context.write_timeout
        self._logs = snapshots.store.logs
        self._snapshots = snapshots
        self._events = events
        self._copies = copies
        self._clock = clock
        self._last_load: tuple[AggregateKey, LoadedAggregates, float] | None = None
        self._call_starts: list[float] = []
        """When each call that the store has yet to answer began."""
        self._writes_under_way = 0
        self._idle = asyncio.Event()
        self._closed = False

    @property
    def is_stalled(self) -> bool:
        """Whether the store has left a call unanswered for several seconds."""
        return bool(self._call_starts) and time.monotonic() - self._call_starts[0] > _STALLED_AFTER

    def now(self) -> int:
        """The clock's time, in epoch milliseconds."""
        return epoch_millis(self._clock())

    async def close(self) -> None:
        """Finish the writes under way, and refuse any more."""
        self._closed = True
        if self._writes_under_way:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), self.timeout)

    async def load(self, key: AggregateKey) -> LoadedAggregates:
        """Load one aggregate's latest snapshot, for `plane.load`. Raises if it is set aside.

        The result is remembered briefly, so that the append which follows needs no read of its own.
        """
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

    async def begin_batch(
        self,
        keys: Collection[AggregateKey],
        pending: Sequence[PendingCommit],
        loaded: LoadedAggregates | None = None,
        earlier: WriteBatch | None = None,
    ) -> WriteBatch:
        """An empty batch that has loaded these aggregates, and whatever it needs to check `pending`.

        `loaded` spares the load. With `earlier`, it continues from that batch, which is not stored yet.
        """
        self._require_open()
        loaded = loaded or await self._load(keys)
        batch = WriteBatch(
            self.log, self._snapshots, self._events, self.tenant_check, loaded, self._load, self.now()
        )
        if earlier is not None:
            batch.continue_from(earlier)
        await self._timed(batch.prefetch(pending))
        return batch

    async def write_batch(
        self,
        keys: Collection[AggregateKey],
        pending: Sequence[PendingCommit],
        fill: Callable[[WriteBatch], Awaitable[T]],
        filled: tuple[WriteBatch, T] | None = None,
    ) -> tuple[WriteBatch, T]:
        """Begin a batch for these aggregates, have `fill` add commits to it, and store it.

        After each conflict, `fill` is called again with a new batch. Returns the last batch, and what `fill`
        returned for it. `filled` is such a pair that was made in advance, and serves as the first attempt.
        """
        batches: list[WriteBatch] = []
        result: T

        async def prepare() -> Write | None:
            nonlocal result
            if filled and not batches:
                batches.append(filled[0])
                result = filled[1]
                return filled[0].to_write()
            reused = self._take_last_load(keys)
            # A reused load may be out of date, and only a write would show that. So if any commit is
            # refused or skipped on it, the batch is filled again from a fresh load.
            for loaded in (reused, None) if reused else (None,):
                if batches:
                    batches.pop().finish(None)
                batches.append(batch := await self.begin_batch(keys, pending, loaded))
                result = await fill(batch)
                if len(batch.commits) == len(pending):
                    break
            return batch.to_write()

        await self.write(prepare, lambda written: batches[0].finish(written))
        if repeated := batches[0].last_repeated_position:
            # A repeated request must be as visible as a new commit. The load caught up only the snapshots.
            self._tell_listeners(repeated)
            await self._events.make_visible(repeated)
        return batches[0], result

    async def erase(self, key: AggregateKey) -> bool | None:
        """Write an aggregate's tombstone, and return whether the log had commits of it.

        `None` says that it is an imported aggregate which has moved to another tenant. Nothing is folded, so
        this works even if the model's followers have stopped.
        """
        has_source, found = self.model.source is not None, None

        async def prepare() -> Write | None:
            nonlocal found
            seen = (await self.log.head()).position
            found = bool(await self.log.history(key, 0, 1))
            if has_source:
                # A source may send the aggregate yet, so it gets a tombstone even if it is not here.
                if not found and (targets := await tombstone_targets(self.log, [key])):
                    found = False if targets[key] is None else None
                    return None
                return Write(self.log, seen, [lasting_tombstone(1, key, self.now())])
            if not found:
                return None
            write = Write(self.log, seen, [tombstone(1, key, self.now())])
            write.erased_requests = await request_receipts(self.log, key)
            return write

        await self.write(prepare)
        return found

    async def write(
        self,
        prepare: Callable[[], Awaitable[Write | None]],
        on_end: Callable[[Written | None], None] = lambda written: None,
    ) -> None:
        """Store the `Write` that `prepare` returns, if any. Call it again whenever the store refuses one.

        `on_end` gets the outcome before the followers are told of it.
        """
        self._require_open()
        self._writes_under_way += 1
        try:
            on_end(written := await self._write_until_stored(prepare))
            if written:
                await self._make_visible(written)
        finally:
            self._writes_under_way -= 1
            if self._closed and not self._writes_under_way:
                self._idle.set()

    def _require_open(self) -> None:
        if self._closed:
            raise PlaneClosed("the plane is closed")

    async def _write_until_stored(self, prepare: Callable[[], Awaitable[Write | None]]) -> Written | None:
        retries = WriteRetries(self.log, self.model.name, self.timeout)
        try:
            while True:
                with suppress(AggregateErased):
                    if (write := await prepare()) is None:
                        return None
                    if written := await self._store(write, retries):
                        return written
                await retries.back_off()
        finally:
            await retries.release()

    async def _store(self, write: Write, retries: "WriteRetries") -> Written | None:
        """Send a write to the store. Returns `None` if it conflicts, and has to be prepared again."""
        self._last_load = None
        try:
            while not (written := await self._timed(self._logs.write([write], retries.holder))):
                if not await retries.wait_out_reservation():
                    return None
        except OutcomeUnknown as error:
            raise OutcomeUnknown(f"the store was lost while it committed, {MAY_BE_STORED}") from error
        retries.reserved = False
        return written[0]

    async def _make_visible(self, written: Written) -> None:
        """Make sure that the next read of the log's store shows a write, and wake the copies' followers."""
        for follower in self._copies:
            follower.poll.wake()
        self._tell_listeners(written.head.position)
        inline = list(zip_longest((self._snapshots, self._events), written.checkpoints))
        for follower, checkpoint in inline:
            if checkpoint is not None:
                follower.set_checkpoint(checkpoint)
        for follower, checkpoint in inline:
            if checkpoint is None:
                await follower.make_visible(written.head.position)

    def _tell_listeners(self, position: int) -> None:
        for listener in self.listeners:
            listener(position)

    async def _load(self, keys: Collection[AggregateKey], seconds: float | None = None) -> LoadedAggregates:
        """Load snapshots that show all that any code appended before this call, unless they are set aside."""
        began = time.monotonic()
        while True:
            loaded, set_aside = await self._load_caught_up(keys, began, seconds), NONE_SET_ASIDE
            if loaded.checkpoint.set_aside:
                if (found := await self._snapshots.set_aside.entries_at(keys, loaded.checkpoint)) is None:
                    continue
                set_aside = found
            return LoadedAggregates(loaded.head, loaded.checkpoint, loaded.records, set_aside)

    async def _load_caught_up(
        self, keys: Collection[AggregateKey], began: float, seconds: float | None
    ) -> Loaded:
        """Load snapshots, after bringing their generation up to the log's head if it is behind."""
        snapshots = self._snapshots
        loaded = await self._timed(self.log.load(snapshots.view, keys))
        needed = loaded.head.position
        while not has_reached(loaded.checkpoint, needed) or loaded.checkpoint.position > loaded.head.position:
            async with asyncio.timeout(seconds and began + seconds - time.monotonic()):
                await snapshots.catch_up(needed)
                loaded = await self._timed(self.log.load(snapshots.view, keys))
            needed = min(needed, loaded.head.position)
        snapshots.applier.cache.set_epoch(loaded.checkpoint.epoch)
        return loaded

    def _take_last_load(self, keys: Collection[AggregateKey]) -> LoadedAggregates | None:
        """What `load` last returned, if it is recent and of this one aggregate. It is used only once."""
        if self._last_load is None or len(keys) > 1:
            return None
        (key, loaded, when), self._last_load = self._last_load, None
        return loaded if key in keys and time.monotonic() - when < _REUSE_LOAD_FOR else None

    async def _timed(self, call: Awaitable[T]) -> T:
        """Await a call to the store, and note for `is_stalled` that it is under way."""
        self._call_starts.append(began := time.monotonic())
        try:
            return await call
        finally:
            self._call_starts.remove(began)


class WriteRetries:
    """Paces the attempts of one write that the store refuses, so that no writer starves and none holds a
    lock.

    It pauses briefly after a conflict. If the write keeps losing, it *reserves* the log: the store then
    refuses other writers until this one has succeeded, or the reservation runs out.
    """

    def __init__(self, log: Log, model: str, timeout: float) -> None:
        self.holder = token_hex(8)
        self.reserved = False
        self._log = log
        self._model = model
        self._timeout = timeout
        self._attempt_began = time.monotonic()
        self._first_refusal: float | None = None
        self._conflicts = 0

    async def wait_out_reservation(self) -> bool:
        """After a refusal, wait until no other writer has the log reserved.

        True says that one had, and not for long, so the same write may be sent again. False says to prepare
        it anew.
        """
        took = time.monotonic() - self._attempt_began
        waited = await self._reserve(0)
        self._attempt_began = time.monotonic() - took
        return waited and self._seconds_refused() < self._timeout / 8

    async def back_off(self) -> None:
        """Pause before the write is prepared again, and reserve the log if it has been losing for a while."""
        self._conflicts += 1
        took = time.monotonic() - self._attempt_began
        await self._pause()
        if self._conflicts > 1 and self._seconds_refused() > _RESERVE_AFTER:
            longest = min(_LONGEST_RESERVATION, self._timeout / 2)
            await self._reserve(min((took + _RESERVE_AFTER) * self._conflicts, longest))
        self._attempt_began = time.monotonic()

    async def release(self) -> None:
        """Give up the reservation, if this write still has one."""
        if self.reserved:
            with suppress(WowError):
                await self._log.reserve(self.holder, 0)

    async def _reserve(self, seconds: float) -> bool:
        """Reserve the log, or with 0 only wait until it is free. Returns whether another writer had it."""
        waited = False
        while not await self._log.reserve(self.holder, seconds):
            waited = True
            await self._pause()
        self.reserved = seconds > 0
        return waited

    def _seconds_refused(self) -> float:
        self._first_refusal = self._first_refusal or time.monotonic()
        return time.monotonic() - self._first_refusal

    async def _pause(self) -> None:
        """Sleep for a short, random time. Raises once the write has been refused for its whole timeout."""
        if (waited := self._seconds_refused()) > self._timeout:
            raise StorageUnavailable(
                f"other writers of {self._model} came first for {self._timeout:g}s, and nothing was stored: "
                "try again, or raise wow.write-timeout"
            )
        await asyncio.sleep(random.uniform(0, min(_FIRST_PAUSE + waited / 10, _LONGEST_PAUSE)))
