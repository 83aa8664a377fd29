"""Stores writes to the logs of one store, with optimistic concurrency.

A write is prepared with no lock held. The store refuses it if another process has written to one of its
aggregates since, and it is then prepared again. Appends, commands, erasures and imports all go through here.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import zip_longest
from typing import TypeAlias, TypeVar

from wowquery.errors import NotCaughtUp, OutcomeUnknown, PlaneClosed
from wowquery.log.batch import LoadedAggregates, WriteBatch
from wowquery.log.pending import NamedTenantCheck, PendingCommit
from wowquery.log.retries import WriteRetries
from wowquery.log.shared_reads import SharedReads
from wowquery.log.tombstones import (
    lasting_tombstone,
    request_digest,
    request_receipts,
    tombstone,
    tombstone_targets,
)
from wowquery.model.commits import AggregateKey, Receipt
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
        self.store = snapshots.store
        self.model = snapshots.applier.model
        self.tenant_check = NamedTenantCheck(self.model.name, log)
        self.listeners: list[Callable[[int], None]] = []
        """Called with a position each time that a call here has ended with the log at least that far. They
        must be quick, and must not raise."""
        self.timeout = snapshots.store.context.write_timeout
        self._snapshots = snapshots
        self._events = events
        self._copies = copies
        self._clock = clock
        self._last_load: tuple[AggregateKey, LoadedAggregates, float] | None = None
        self._loads = SharedReads(self._load_for_callers)
        self._requests = SharedReads(log.requests)
        self._erased_requests = SharedReads(log.erased_requests)
        self._has_erased = False
        """Whether the log had a tombstone at the last load."""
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
            loaded = await self._loads.get(key)
        except TimeoutError:
            raise NotCaughtUp(
                f"{self.model.name} did not catch up with its log in {self.timeout:g}s: "
                "try again, or raise wow.write-timeout"
            ) from None
        if entry := loaded.set_aside.get(key):
            raise entry.error(self.model.name)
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
            self.log, self._snapshots, self._events, self.tenant_check, keys, loaded, self._load, self.now()
        )
        if earlier is not None:
            batch.continue_from(earlier)
        for each in pending:
            if each.request_id or each.omits_tenant:
                await self._timed(batch.prefetch(pending))
                break
        return batch

    async def write_batch(
        self,
        keys: Collection[AggregateKey],
        pending: Sequence[PendingCommit],
        fill: Callable[[WriteBatch], Awaitable[T]],
        filled: tuple[WriteBatch, T] | None = None,
    ) -> tuple[WriteBatch, T]:
        """`write_batches` for this log alone."""
        batches, result = await write_batches(
            {self: (keys, pending)}, lambda it: fill(it[self]), filled and ({self: filled[0]}, filled[1])
        )
        return batches[self], result

    async def write(self, prepare: Callable[[], Awaitable[Write | None]]) -> None:
        """`write_logs` for this log alone."""

        async def prepare_one() -> dict[LogWriter, Write]:
            return {self: write} if (write := await prepare()) else {}

        await write_logs([self], prepare_one, lambda written: None)

    async def first_receipt(
        self, key: AggregateKey, request_id: str | None, *, exists: bool = True
    ) -> Receipt | None:
        """The receipt of a request that is stored, or was and has been erased. `None` if it is new.

        Unless the aggregate `exists`, only erased requests are looked for.
        """
        if request_id is None:
            return None
        self._require_open()
        for commit in await self._timed(self._requests.get((*key, request_id))) if exists else ():
            if (commit.key, commit.request_id) == (key, request_id):
                await self._show_repeated(commit.position)
                return Receipt(commit.version, commit.position)
        if not self._has_erased:
            return None
        digest = request_digest(key, request_id)
        return (await self._timed(self._erased_requests.get(digest))).get(digest)

    async def claimants(self, claims: Collection[str]) -> Mapping[str, Sequence[AggregateKey]]:
        """The aggregates that hold each of these claims to a unique value. A free one is left out."""
        return await self._timed(self._snapshots.view.claimants(claims))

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

    def _require_open(self) -> None:
        if self._closed:
            raise PlaneClosed("the plane is closed")

    async def _make_visible(self, written: Written) -> None:
        """Make sure that the next read of the log's store shows a write, and wake the copies' followers."""
        for follower in self._copies:
            follower.poll.wake()
        self._tell_listeners(written.head.position)
        behind = []
        for follower, checkpoint in zip_longest((self._snapshots, self._events), written.checkpoints):
            if checkpoint is None:
                behind.append(follower)
            else:
                follower.set_checkpoint(checkpoint)
        for follower in behind:
            await follower.make_visible(written.head.position)

    async def _show_repeated(self, position: int) -> None:
        """Make the commit of a repeated request as visible as a new one, whichever process has stored it."""
        self._tell_listeners(position)
        await self._snapshots.make_visible(position)
        await self._events.make_visible(position)

    def _tell_listeners(self, position: int) -> None:
        for listener in self.listeners:
            listener(position)

    async def _load_for_callers(self, keys: Collection[AggregateKey]) -> LoadedAggregates:
        loaded = await self._load(keys, self.timeout)
        if len(keys) == 1:
            self._last_load = next(iter(keys)), loaded, time.monotonic()
        return loaded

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
            # A redaction by other code takes its aggregate's row away until the follower has passed it.
            needed = max(min(needed, loaded.head.position), loaded.head.erased)
        self._has_erased |= bool(loaded.head.erased)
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


BatchInputs: TypeAlias = Mapping[LogWriter, tuple[Collection[AggregateKey], Sequence[PendingCommit]]]
"""For each log of a write: the aggregates that its batch loads, and the commits that it has to check."""
Batches: TypeAlias = Mapping[LogWriter, WriteBatch]


async def _fill_batches(inputs: BatchInputs, fill: Callable[[Batches], Awaitable[T]]) -> tuple[Batches, T]:
    """Begin a batch for each log, and have `fill` add commits to them. Returns them, with what it returned.

    They are begun and filled again if a value that they take turns out to be another aggregate's.
    """
    batches: dict[LogWriter, WriteBatch] = {}
    reuses_loads = True
    while True:
        is_in_doubt = has_reused = False
        for writer, (keys, pending) in inputs.items():
            if loaded := writer._take_last_load(keys) if reuses_loads else None:
                has_reused = True
            earlier, batches[writer] = batches.get(writer), await writer.begin_batch(keys, pending, loaded)
            if earlier and earlier.claims and (claims := batches[writer].claims):
                claims.held_by_others = earlier.claims.held_by_others
        result = await fill(batches)
        for writer, batch in batches.items():
            # A reused load may be out of date, and only a write would show that. So if any commit is
            # refused or skipped on it, the batches are filled again from fresh loads.
            is_in_doubt |= has_reused and len(batch.commits) != len(inputs[writer][1])
            if batch.claims:
                is_in_doubt |= await batch.claims.look_up(writer.claimants)
        if not is_in_doubt:
            return batches, result
        reuses_loads = False
        for batch in batches.values():
            batch.finish(None)


async def write_batches(
    inputs: BatchInputs,
    fill: Callable[[Batches], Awaitable[T]],
    filled: tuple[Batches, T] | None = None,
    retries: WriteRetries | None = None,
) -> tuple[Batches, T]:
    """Fill batches as `_fill_batches` does, and store them in one write. After a conflict, do so again.

    `filled` was made in advance, and serves as the first attempt.
    """
    batches: Batches = {}
    result: T

    def finish(written: Mapping[LogWriter, Written]) -> None:
        for writer, batch in batches.items():
            batch.finish(written.get(writer))

    async def prepare() -> dict[LogWriter, Write]:
        nonlocal batches, result, filled
        if batches:
            finish({})
        batches, first, filled = {}, filled, None
        batches, result = first or await _fill_batches(inputs, fill)
        writes, stores_any = {}, False
        for writer, batch in batches.items():
            if write := batch.to_write():
                writes[writer], stores_any = write, stores_any or bool(write.commits or write.source)
        return writes if stores_any else {}

    await write_logs(list(inputs), prepare, finish, retries)
    for writer, batch in batches.items():
        if batch.last_repeated_position:
            await writer._show_repeated(batch.last_repeated_position)
    return batches, result


async def write_logs(
    writers: Sequence[LogWriter],
    prepare: Callable[[], Awaitable[Mapping[LogWriter, Write]]],
    on_end: Callable[[Mapping[LogWriter, Written]], None],
    retries: WriteRetries | None = None,
) -> None:
    """Store what `prepare` returns, if anything, in one write. Call it again whenever the store refuses that.

    The writers' logs are in one store. `on_end` gets the outcome before the followers are told of it.
    """
    logs = {}
    for writer in writers:
        writer._require_open()
        logs[writer.model.name] = writer.log
    retries = retries or WriteRetries(logs, writers[0].timeout)
    for writer in writers:
        writer._writes_under_way += 1
    try:
        while (written := await _attempt(prepare, retries)) is None:
            await retries.back_off()
        on_end(written)
        for writer, each in written.items():
            await writer._make_visible(each)
    finally:
        try:
            if retries.reserved:
                await retries.release()
        finally:
            for writer in writers:
                writer._writes_under_way -= 1
                if writer._closed and not writer._writes_under_way:
                    writer._idle.set()


async def _attempt(
    prepare: Callable[[], Awaitable[Mapping[LogWriter, Write]]], retries: WriteRetries
) -> Mapping[LogWriter, Written] | None:
    """Prepare a write and send it to the store. `None` says that it conflicts, and has to be made again."""
    try:
        if not (writes := await prepare()):
            return {}
    except AggregateErased:
        return None
    for writer in writes:
        writer._last_load = None
    logs, listed = writer.store.logs, [*writes.values()]
    try:
        while not (written := await writer._timed(logs.write(listed, retries.holder))):
            if not await retries.wait_out_reservation():
                return None
    except OutcomeUnknown as error:
        raise OutcomeUnknown(f"the store was lost while it committed, {MAY_BE_STORED}") from error
    if retries.reserved:
        retries.note_stored([write.log for write in listed])
        await retries.release()
    return dict(zip(writes, written, strict=True))
