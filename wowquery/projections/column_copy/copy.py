"""`ColumnCopy`: fills one model's table in the background, keeps it up, and says whether it may answer.

It copies finished rows from the snapshots beside the log, which are never behind the serving store's. Unlike
a generation it is one process's own, so it has no stored checkpoint and no lease, and whatever goes wrong it
is just dropped and filled again.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from cachetools import FIFOCache

from wowquery.admission import Permits
from wowquery.errors import StorageUnavailable, WowError
from wowquery.ir.conditions import Condition
from wowquery.model.commits import AggregateKey
from wowquery.projections.column_copy.changes import ChangedRecords, ChangeReader, Outdated, why_not_copied
from wowquery.projections.column_copy.status import ColumnCopyState, ColumnCopyStatus
from wowquery.projections.follower import Follower
from wowquery.projections.log_reading import BATCH_BYTES, FIRST_BATCH_SIZE
from wowquery.projections.multi_stream.rows import stored_rows
from wowquery.projections.polling import Poll, logger
from wowquery.stores.shared.column_tables import ColumnTable, ColumnTables, CopyDeclined, OverMemoryLimit
from wowquery.stores.values import Head

FAR_BEHIND = 5000
"""A query does not wait for a copy that is more positions behind than this."""
LONGEST_WAIT = 1.0
"""Seconds that a query waits at most for the copy to catch up."""
_MOST_PASSES_AWAITED = 12
_PAUSE = 0.003
"""Seconds that it pauses after each millisecond of work, while the model is written and no query waits."""
_WRITTEN_FOR = 0.5
"""Seconds after a write for which the model counts as being written."""
_FIRST_RETRY, _LAST_RETRY = 2.0, 3600.0
"""Seconds before it is filled again, which double with each failure in a row."""
_ERASURE_WAIT = 5.0
_SHAPES_KEPT = 1024


class ColumnStore(NamedTuple):
    """The store that keeps a column copy: its name, its tables, and the permits of its queries."""

    name: str
    tables: ColumnTables
    permits: Permits


class ColumnCopy:
    """One model's column copy. Until it is started it is `off`, and declines every query.

    `source` follows the snapshots beside the log, whose `changes` it takes. `serving` follows those that
    answer queries, and may be the same.
    """

    def __init__(
        self, store: ColumnStore, changes: ChangeReader, source: Follower, serving: Follower, interval: float
    ) -> None:
        self.store = store
        self.state: ColumnCopyState = "off"
        self.reason: str | None = "only a process that goes on serving queries fills it"
        self.answered = self.declined = 0
        self.level_token: object | None = None
        """Stays the same for as long as each state of the table is one that the snapshots have had."""
        self.scanning_counts = FIFOCache[Condition, bool](_SHAPES_KEPT)
        """Whether the serving store has to scan to count a condition's matches, once a query has asked."""
        self._changes = changes
        self._source = source
        self._serving = serving
        self._poll = Poll(f"column copy of {source.name}", self._pass, interval)
        self._table: ColumnTable | None = None
        self._unfilled: AsyncIterator[dict[AggregateKey, bytes]] | None = None
        """The pages of snapshots that a fill has yet to take."""
        self._unwritten: ChangedRecords = {}
        """Changes that are kept back until they are level, so that queries can go on meanwhile."""
        self._is_level = False
        self._erased_epoch = 0
        """The snapshots' epoch whose erased rows the table is without."""
        self._passes_begun = self._last_level_pass = self._last_failed_pass = 0
        self._failures = 0
        self._retry_at = self._written_at = 0.0
        self._position_seen = source.checkpoint.position

    @property
    def rows(self) -> int:
        """How many snapshots it holds."""
        table = self._table
        return 0 if table is None else table.rows

    @property
    def lag(self) -> int:
        """How many positions it is behind the snapshots, as far as this process knows."""
        behind = self._source.checkpoint.position - self._changes.checkpoint.position
        return 0 if self._table is None else max(behind, 0)

    def start(self) -> None:
        """Begin to fill it, in the background."""
        self.state, self.reason = "filling", "it is being filled"
        self._poll.start()
        self._poll.wake()

    async def stop(self) -> None:
        """End its task. Its memory is freed with its store."""
        await self._poll.stop()
        self._table = self.level_token = None
        self.state, self.reason = "off", "the plane is closed"

    async def status(self) -> ColumnCopyStatus:
        """Its state and its figures."""
        memory = await self.store.tables.memory_used()
        return ColumnCopyStatus(
            self.store.name,
            self.state,
            self.reason,
            self.rows,
            self.lag,
            memory,
            self.answered,
            self.declined,
        )

    def ready_table(self) -> ColumnTable:
        """Its table, if that is filled and not far behind. Raises `CopyDeclined`."""
        if self._table is None or self.state != "ready":
            raise CopyDeclined(self.reason)
        if self.lag > FAR_BEHIND:
            raise self._far_behind()
        return self._table

    async def level_table(self, seconds: float) -> ColumnTable:
        """Its table, once that has all that the serving store has now. Raises `CopyDeclined`."""
        self.ready_table()
        try:
            async with asyncio.timeout(seconds):
                serving = await self._serving.view.checkpoint()
                now = serving if self._serving is self._source else await self._source.view.checkpoint()
                if not serving.position <= now.position <= self._changes.checkpoint.position + FAR_BEHIND:
                    raise self._far_behind()
                if not (self._is_level and now == self._changes.checkpoint):
                    await self._wait_until_level()
        except (TimeoutError, WowError):
            raise CopyDeclined("it did not catch up in time") from None
        return self.ready_table()

    async def finish_erasures(self, head: Head) -> None:
        """Wait, for a few seconds at most, until it is without the rows that the snapshots have lost."""
        if self._table is not None:
            with suppress(TimeoutError):
                async with asyncio.timeout(_ERASURE_WAIT):
                    epoch = (await self._source.view.checkpoint()).epoch
                    await self._wait(lambda: self._table is None or self._erased_epoch >= epoch)

    def _far_behind(self) -> CopyDeclined:
        self._poll.wake()
        return CopyDeclined("it is far behind, and is catching up")

    async def _wait_until_level(self) -> None:
        """Wait for a pass that begins after this call, and ends level."""
        earlier = self._passes_begun
        await self._wait(
            lambda: (
                max(self._last_level_pass, self._last_failed_pass) > earlier
                or self.state != "ready"
                or self._passes_begun >= earlier + _MOST_PASSES_AWAITED
            )
        )
        if self._last_level_pass <= earlier:
            raise CopyDeclined("it did not catch up in time")

    async def _wait(self, done: Callable[[], bool]) -> None:
        if not done():
            await self._poll.until(done)

    async def _pass(self) -> None:
        """Do one short piece of work: begin a fill, take some of its rows, or take the next changes."""
        if self._is_level and self._source.checkpoint == self._changes.checkpoint and not self._poll.waiters:
            return
        self._passes_begun += 1
        try:
            await (self._begin_fill() if self._table is None else self._advance(self._table))
        except Outdated:
            await self._drop("filling", "it is being filled again")
            self._poll.wake()
        except Exception as error:
            self._last_failed_pass = self._passes_begun
            if isinstance(error, StorageUnavailable) and self.state == "ready":
                raise
            await self._fail(error)
        finally:
            self._poll.announce()
        if self._table is not None and not self._is_level:
            await self._give_way()
            self._poll.wake()

    async def _give_way(self) -> None:
        """Let other tasks run. If those may be appends, pause, as their threads need the interpreter too."""
        if (position := self._source.checkpoint.position) != self._position_seen:
            self._position_seen, self._written_at = position, monotonic()
        is_written = monotonic() < self._written_at + _WRITTEN_FOR
        await asyncio.sleep(_PAUSE if is_written and not self._poll.waiters else 0)

    async def _begin_fill(self) -> None:
        if monotonic() < self._retry_at:
            return
        reason = why_not_copied(self._source.checkpoint)
        if reason or not (self._source.ready and await self._changes.begin()):
            self.state, self.reason = "waiting", reason or "the snapshots are catching up with their log"
            return
        view = self._source.view
        self.state, self.reason = "filling", "it is being filled"
        self._erased_epoch = self._changes.checkpoint.epoch
        self._unfilled = stored_rows(view, page_size=FIRST_BATCH_SIZE)
        self._table = await self.store.tables.column_table(view.generation.schema)

    async def _advance(self, table: ColumnTable) -> None:
        records, is_level = await self._read()
        self._is_level = False
        self._unwritten |= records
        epoch = self._changes.checkpoint.epoch
        if is_level or epoch != self._erased_epoch or _size(self._unwritten) >= BATCH_BYTES:
            records, self._unwritten = self._unwritten, {}
            self.level_token = self.level_token if is_level else None
            if records:
                await table.write(records, self._give_way)
            self._erased_epoch = epoch
        if is_level:
            if self.state != "ready":
                await table.compact()
                logger.info("the column copy of %s is filled, with %d rows", self._source.name, table.rows)
            self.state, self.reason, self._failures = "ready", None, 0
            self.level_token = self.level_token or object()
            self._is_level, self._last_level_pass = True, self._passes_begun

    async def _read(self) -> tuple[ChangedRecords, bool]:
        """The next changes, and during a fill the next rows too, and whether they make the table level."""
        store = self._source.store.context
        try:
            async with asyncio.timeout(store.write_timeout):
                records, is_level = await self._changes.read()
                if self._unfilled is None:
                    return records, is_level
                size = 0
                async for page in self._unfilled:
                    records |= page
                    if (size := size + sum(map(len, page.values()))) >= BATCH_BYTES:
                        return records, False
                    await self._give_way()
        except TimeoutError:
            message = f"wow.stores.{store.name} did not answer in {store.write_timeout:g}s"
            raise StorageUnavailable(message) from None
        self._unfilled = None
        return records, False

    async def _fail(self, error: Exception) -> None:
        """Drop the table, and fill it again after a pause."""
        state: ColumnCopyState = "over-limit" if isinstance(error, OverMemoryLimit) else "failed"
        is_known = isinstance(error, CopyDeclined | StorageUnavailable)
        reason = str(error) if is_known else f"it failed with {type(error).__name__}"
        pause = min(_FIRST_RETRY * 2 ** min(self._failures, 16), _LAST_RETRY)
        self._failures += 1
        self._retry_at = monotonic() + pause
        logger.warning(
            "the column copy of %s is dropped, and is filled again in %gs: %s",
            *(self._source.name, pause, reason),
            exc_info=None if is_known else error,
        )
        await self._drop(state, reason if isinstance(error, CopyDeclined) else "it failed: see the log")

    async def _drop(self, state: ColumnCopyState, reason: str) -> None:
        self.state, self.reason = state, reason
        self.level_token = self._unfilled = None
        self._unwritten, self._is_level = {}, False
        try:
            if self._table is not None:
                await self._table.drop()
        finally:
            self._table = None


def _size(records: ChangedRecords) -> int:
    return sum(map(len, filter(None, records.values())))
