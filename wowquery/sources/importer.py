"""Reads a source and writes its commits to the model's log, a batch at a time.

Each batch is stored in one write with the source's position after it, so no commit is imported twice.
`SourceFollower` decides when to import.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import nullcontext
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from wowquery.errors import DecodeFailed, ModelError
from wowquery.log.batch import WriteBatch
from wowquery.log.writer import LogWriter
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey
from wowquery.model.source import Position, ReportsLag, Rereadable, Source, SourceEntry, SourceReplaced
from wowquery.projections.gc_threshold import raised_gc_threshold
from wowquery.projections.log_reading import (
    BATCH_SIZE,
    FIRST_BATCH_SIZE,
    BatchSize,
    FollowerStopped,
    LogReplaced,
)
from wowquery.projections.polling import log_without_cause_text
from wowquery.sources.batch_import import BatchImport, ErasedIds
from wowquery.sources.checkpoint import ReadingProgress, SourceCheckpoint
from wowquery.sources.comparison import CommitComparison
from wowquery.sources.errors import CommitDiffers, ImportFailed, ImportOutdated, call_source, stop_error
from wowquery.sources.incoming import IncomingCheck, IncomingCommit
from wowquery.sources.numbered import NumberedSource
from wowquery.sources.readings import ImportId, OwnReading, ReadingCoordinator
from wowquery.sources.reimport import Reimporter
from wowquery.sources.spellings import SpellingCheck
from wowquery.sources.unversioned import FollowerVersions
from wowquery.stores.roles import Write


class SourceImporter:
    """Imports one model's source.

    Any number of processes may run one, since a batch is stored only if the reading's position has not moved
    since it was read.
    """

    def __init__(
        self, model: AggregateType[Any], tenant: str | None, source: Source, writer: LogWriter
    ) -> None:
        self.reading = OwnReading(model)
        self._rereadable = source if self.reading.is_tracked and isinstance(source, Rereadable) else None
        if self.reading.is_tracked and self._rereadable is None:
            raise ModelError(f"{model.name}: a source with a reading must be Rereadable")
        self._numbered = source if isinstance(source, NumberedSource) else None
        if self.reading.picks_entries and self._numbered is None:
            raise ModelError(f"{model.name}: a source whose code picks entries must be a NumberedSource")
        self.coordinator = ReadingCoordinator(writer, self.reading, self._rereadable)
        self.reimporter = Reimporter(writer, self.reading, self._rereadable)
        self._model = model
        self._check = IncomingCheck(model, tenant, source)
        self._spellings = SpellingCheck(model.name, writer.log) if self.reading.spells_uuids else None
        self._source = source
        self._log = writer.log
        self._writer = writer
        self._lock = asyncio.Lock()
        self._last_logged: str | None = None
        self._erased: ErasedIds | None = None
        self._batch_size = BatchSize(FIRST_BATCH_SIZE, BATCH_SIZE)
        """Each failure halves it, which finds the entry at fault and imports all that came before it."""

    async def import_all(
        self, should_continue: Callable[[SourceCheckpoint, bool], Awaitable[bool]], may_reimport: bool
    ) -> ImportId | None:
        """Import all that the source holds now. Raises `FollowerStopped`.

        Returns the id of the import that has caught up, or `None` if `should_continue` ended it. That is
        asked before each batch, with the checkpoint and whether another process stored the last batch first.
        Unless it `may_reimport`, it refuses a log that other code imported differently.
        """
        # The source's head is read after the first batch, which spares that call when there is nothing new.
        head: Position = UNSET
        lost_race = False
        async with self._lock:
            while await should_continue(
                checkpoint := SourceCheckpoint.of(stored := (await self._log.head()).source), lost_race
            ):
                own, id = self.reading.progress(checkpoint), self.reading.id
                if (reason := self.outdated_reason(checkpoint)) is not None:
                    await self._reimport_or_raise(checkpoint, reason, may_reimport)
                    continue
                if checkpoint.clearing is not None:
                    await self._clear_batch(checkpoint)
                    continue
                # In advance, so that whatever fails below leaves it halved.
                self._batch_size.halve(limit := self._batch_size.commits)
                try:
                    if head is UNSET and not await self.coordinator.is_in_step(checkpoint, own):
                        continue
                    done = head is not UNSET and await self.reached(checkpoint, head)
                    # A second batch means a backlog.
                    with nullcontext() if head is UNSET else raised_gc_threshold():
                        taken, size = (0, 0) if done else await self._import_batch(checkpoint, id, own, limit)
                    if taken != 0 and head is UNSET:
                        head = await self.head()
                    if taken == 0 and may_reimport:
                        await self.coordinator.forget_oldest(checkpoint)
                except ImportFailed as cause:
                    if limit == 1 or isinstance(cause, CommitDiffers):
                        await self._record_stop(stored, checkpoint, cause, may_reimport)
                    continue
                self._batch_size.adjust(limit, taken or 0, size)
                lost_race = taken is None
                if taken == 0 and id == self.reading.id:
                    return ImportId(checkpoint.round, id)
                # Let other tasks run: neither a source nor a store in memory ever suspends.
                await asyncio.sleep(0)
        return None

    def outdated_reason(self, checkpoint: SourceCheckpoint) -> str | None:
        """Why this code must neither add to the log nor compare it, or `None` if it may."""
        if self.reading.progress(checkpoint).cause == "superseded":
            return "it started a reimport"
        return self.reading.mismatch(checkpoint)

    def expire_checks(self) -> None:
        """For a strong read: have the source's next read make the checks that others may skip."""
        if self._numbered is not None:
            self._numbered.expire_checks()

    async def head(self) -> Position:
        """Where the source ends now."""
        return await call_source(self._model.name, self._source.head)

    async def reached(self, checkpoint: SourceCheckpoint, head: Position) -> bool:
        """Whether this reading has imported all that the source held when it ended at `head`."""
        own = self.reading.progress(checkpoint)
        if own.error is not None or checkpoint.clearing is not None:
            return False
        if self.reading.picks_entries and self.coordinator.is_behind(checkpoint):
            return False  # A commit that only other code makes shows once both have read the same entries.
        if own.position is None:
            return not await call_source(self._model.name, self._source.read, None, 1)
        return await call_source(self._model.name, self._source.reached, own.position, head)

    async def lag(self, position: Position) -> int:
        """How many entries the source has after a position. Unless it can say, one batch is counted."""
        if isinstance(self._source, ReportsLag):
            return await call_source(self._model.name, self._source.lag, position)
        return len(await call_source(self._model.name, self._source.read, position, BATCH_SIZE))

    async def _import_batch(
        self, checkpoint: SourceCheckpoint, id: str, own: ReadingProgress, limit: int
    ) -> tuple[int | None, int]:
        """Import up to `limit` entries, and return how many they were and their size in bytes.

        The count is `None` if another process stored them first.
        """
        reading = self.reading
        entries = (await call_source(self._model.name, self._source.read, own.position, limit))[:limit]
        lacks_spellings = self._spellings and checkpoint.spellings is None and checkpoint.positions
        if not (entries or own.error is not None or lacks_spellings):
            return 0, 0
        incoming = self._check.commits(entries)
        if reading.picks_entries:
            await self._require_same_counts(checkpoint, entries)
        keys = {key for it in incoming for key in (it.key, it.former_key)}
        after = reading.progress_after(own, entries)
        spellings = await self._spellings.prepare(checkpoint, incoming) if self._spellings else None

        async def fill(batch: WriteBatch) -> bool:
            now = SourceCheckpoint.of(batch.source_checkpoint)
            is_next = now.round == checkpoint.round and self.outdated_reason(now) is None
            if not (is_next and reading.id == id and now.readings.get(id) == checkpoint.readings.get(id)):
                return False
            if now.spellings != checkpoint.spellings:
                return False
            now = replace(now, spellings=spellings)
            try:
                batch.source_checkpoint = reading.with_own_progress(now, after).encoded()
            except DecodeFailed as error:
                raise ImportFailed(str(error)) from error
            await self._add_to(batch, now, incoming, keys)
            if self._spellings:
                # Last, so that new code which spells UUIDs in another way has the source reimported.
                self._spellings.check(incoming)
            return True

        batch, was_next = await self._writer.write_batch(keys, (), fill)
        if not was_next:
            return None, 0
        self._last_logged = None
        return len(entries), batch.size

    async def _require_same_counts(
        self, checkpoint: SourceCheckpoint, entries: Sequence[SourceEntry]
    ) -> None:
        """Where a batch catches up with another reading: raise unless both have made as many commits."""
        source = self._numbered
        assert source is not None
        for other in self.reading.others(checkpoint).values():
            shared = [position for _, position in entries if source.has_passed(other.position, position)]
            if not shared:
                continue
            if await call_source(self._model.name, source.made_other_commits, shared[-1], other.position):
                raise CommitDiffers(f"it made other commits of the entries up to {source.number(shared[-1])}")

    async def _add_to(
        self,
        batch: WriteBatch,
        checkpoint: SourceCheckpoint,
        incoming: Sequence[IncomingCommit],
        keys: Collection[AggregateKey],
    ) -> None:
        source, others, comparison = self._rereadable, self.reading.others(checkpoint), None
        if source is not None and others:
            comparison = CommitComparison(self._model, self._log, source, self.reading, others, len(incoming))
        if source is None or (former := checkpoint.former_tenants) is None:
            self._erased = None
        elif self._erased is None or self._erased.former != former:
            self._erased = ErasedIds(self._log, source, former, self.reading.finds_tenants)
        else:
            self._erased.expire()
        positions = [it.position for it in others.values()]
        versions = FollowerVersions(self._model, self._log, batch, self._numbered, positions)
        await BatchImport(self._model, batch, versions, comparison, self._erased).add_all(incoming, keys)

    async def _clear_batch(self, checkpoint: SourceCheckpoint) -> None:
        try:
            await self.reimporter.clear_batch(checkpoint)
        except ImportFailed as cause:
            raise FollowerStopped(
                f"{self._model.name} stopped following its source: {cause}"
            ) from cause.__cause__

    async def _reimport_or_raise(self, checkpoint: SourceCheckpoint, reason: str, may_reimport: bool) -> None:
        """For a log that other code imported differently: start a reimport, or raise `ImportOutdated`."""
        try:
            if not may_reimport:
                raise ImportOutdated.of(self._model.name, reason)
            await self.reimporter.start_or_refuse(checkpoint, reason)
        except ImportFailed as cause:
            raise ImportOutdated.of(self._model.name, f"{reason}, and {cause}") from cause.__cause__
        except ImportOutdated as error:
            if may_reimport:
                self._log_once(str(error), error)
            raise

    async def _record_stop(
        self, stored: bytes | None, checkpoint: SourceCheckpoint, cause: ImportFailed, may_reimport: bool
    ) -> None:
        """Store in the checkpoint why the next entry cannot be imported, and raise `FollowerStopped`.

        It returns if it has started a reimport, or if the checkpoint is no longer `stored`, as the failure
        may then come from what was read in a race.
        """
        name, own = self._model.name, self.reading.progress(checkpoint)
        reason = str(cause).encode(errors="backslashreplace").decode()
        error = f"{name} stopped following its source: {reason}"
        if isinstance(cause, CommitDiffers):
            stopped = replace(own, error=str(ImportOutdated.of(name, reason)), cause="differs")
        elif isinstance(cause.__cause__, SourceReplaced):
            stopped = replace(own, error=str(LogReplaced.of(name, error)), cause="replaced")
        else:
            stopped = replace(own, error=error, cause=None)
        error, is_current = stopped.error or "", True

        async def prepare() -> Write | None:
            nonlocal is_current
            head = await self._log.head()
            is_current = head.source == stored
            after = self.reading.with_own_progress(checkpoint, stopped).encoded()
            return Write(self._log, head.position, source=(stored, after)) if is_current else None

        # Processes that fail in different words must not keep writing over each other.
        if own.error is None or error not in (own.error, self._last_logged):
            await self._writer.write(prepare)
        if is_current and isinstance(cause, CommitDiffers):
            await self._reimport_or_raise(checkpoint, reason, may_reimport)
        elif is_current:
            self._log_once(error, cause)
            raise stop_error(stopped) from cause.__cause__

    def _log_once(self, error: str, cause: Exception) -> None:
        if error != self._last_logged:
            log_without_cause_text(error, cause)
        self._last_logged = error
