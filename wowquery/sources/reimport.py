"""Reimports a source: drops all that was imported from it, and has the import start from its beginning.

That is needed if the source was restored, or if this code reads it differently from the code that imported
it. The old commits leave as erased ones do, by tombstones, so every generation follows without knowing of it.
The tombstones of real erasures stay. Any process can go on with a reimport from the source's checkpoint.
"""

import asyncio
from contextlib import nullcontext, suppress
from typing import Any

from msgspec.structs import replace

from wowquery.log.tombstones import tombstone
from wowquery.log.writer import LogWriter
from wowquery.model.aggregate import AggregateType
from wowquery.model.source import (
    Connector,
    Rereadable,
    SourceReplaced,
)
from wowquery.projections.log_reading import BATCH_SIZE, read_batch
from wowquery.projections.polling import logger
from wowquery.sources.checkpoint import UNTRACKED, FormerTenants, ReadingProgress, SourceCheckpoint
from wowquery.sources.errors import ImportOutdated, call_source
from wowquery.sources.readings import OwnReading, furthest_position, is_whole, update_checkpoint
from wowquery.stores.roles import Log, Write

REIMPORT_DELAY = 0.5
"""Seconds from the start of a reimport to its first removal. No process answers a read on older news of the
checkpoint, so none shows a log that is half dropped."""


class Reimporter:
    """Decides whether this process may reimport a source, starts the reimport, and drops the old commits.

    Of readings that disagree, that of the follower which started last has its way. A process gets that right
    by `claim`, and keeps it for one round, so that none undoes another's reimport. `source` is `None` if it
    declares no reading.
    """

    def __init__(self, writer: LogWriter, reading: OwnReading, source: Rereadable | None) -> None:
        self._name = writer.model.name
        self._writer = writer
        self._reading = reading
        self._source = source
        self._claimed_round: int | None = None
        self._refused_round: int | None = None

    async def claim(self) -> None:
        """Take the right to reimport in this round, by listing this reading last in the checkpoint."""
        reading = self._reading

        def make_latest(checkpoint: SourceCheckpoint) -> SourceCheckpoint:
            self._claimed_round, self._refused_round = checkpoint.round, None
            if not reading.is_tracked or reading.changed_settings(checkpoint):
                return checkpoint
            own = reading.progress(checkpoint)
            if own.cause == "superseded":
                own = ReadingProgress(passed_over=own.passed_over)
            readings = checkpoint.without(reading.id).readings | {reading.id: own}
            return replace(checkpoint, readings=readings, selection=reading.selection)

        await update_checkpoint(self._writer, make_latest)

    async def start_or_refuse(self, checkpoint: SourceCheckpoint, reason: str) -> None:
        """For a log that other code imported differently: start a reimport, or raise `ImportOutdated`.

        It starts one only if this process has the claim, and the source can give every imported entry again.
        """
        if not self._has_claim(checkpoint):
            raise ImportOutdated.of(self._name, reason)
        if (
            self._refused_round == checkpoint.round
            or not self._reading.is_repeatable
            or self._source is None
            or not await call_source(self._name, is_whole, self._source, checkpoint)
        ):
            self._refused_round = checkpoint.round
            raise ImportOutdated.needs_reread(self._name, reason)
        logger.warning("%s is reimported, as other code imported it (%s)", self._name, reason)
        await self.start(is_requested=False)

    async def require_beginning(self, checkpoint: SourceCheckpoint) -> None:
        """Before a reimport of a restored source: raise unless it still has the first entry of every reading.

        One reading may have begun after entries were deleted, so its own first entry is not enough.
        """
        if (source := self._source) is None:
            return
        try:
            found = [await source.has_beginning(position) for position in checkpoint.positions]
        except SourceReplaced:
            return  # They are of another kind of source.
        if checkpoint.has_lost_entries or not all(found):
            raise ImportOutdated.would_lose_events(self._name)

    async def start(self, is_requested: bool = True) -> None:
        """Begin a new round in the checkpoint. `clear_batch` then drops the old commits.

        Unless a user has requested it, nothing happens if this process has lost its claim meanwhile.
        """

        async def prepare() -> Write | None:
            head = await self._writer.log.head()
            before = SourceCheckpoint.of(head.source)
            if not (is_requested or self._has_claim(before)):
                return None
            after = SourceCheckpoint(
                self._readings_of_new_round(before),
                self._reading.selection,
                before.round + 1,
                clearing=0,
                former_tenants=self._former_tenants(before, head.position),
                relies_on=() if is_requested else (*before.relies_on, *before.positions),
            )
            return Write(self._writer.log, head.position, source=(head.source, after.encoded()))

        await self._writer.write(prepare)

    async def clear_batch(self, seen: SourceCheckpoint) -> None:
        """Drop the aggregates of one batch of the old commits, and note how far that has got."""
        log = self._writer.log

        async def prepare() -> Write | None:
            head, now = await log.head(), self._writer.now()
            before = SourceCheckpoint.of(head.source)
            if before.clearing is None or before.round != seen.round:
                return None
            commits = await read_batch(log, before.clearing, BATCH_SIZE)
            keys = dict.fromkeys(commit.key for commit in commits if not commit.is_tombstone)
            after = replace(before, clearing=commits[-1].position if commits else None, relies_on=())
            tombstones = [tombstone(number, key, now) for number, key in enumerate(keys, 1)]
            return Write(log, head.position, tombstones, source=(head.source, after.encoded()))

        if seen.clearing == 0:
            await asyncio.sleep(REIMPORT_DELAY)
        # Entries may have been deleted since the reimport was started, and that may be long ago.
        for position in seen.relies_on:
            if self._source is None or not await call_source(self._name, self._source.is_whole, position):
                raise ImportOutdated.would_lose_events(self._name)
        await self._writer.write(prepare)

    def _has_claim(self, checkpoint: SourceCheckpoint) -> bool:
        reading = self._reading
        return self._claimed_round == checkpoint.round and (
            reading.is_latest(checkpoint) or bool(reading.changed_settings(checkpoint))
        )

    def _readings_of_new_round(self, before: SourceCheckpoint) -> dict[str, ReadingProgress]:
        """The readings of a new round. Those of other code stop until a follower with that code starts."""
        reading = self._reading
        if not reading.is_tracked:
            return {}
        reading.progress(before)  # This settles `reading.id`.
        others = before.without(reading.id, UNTRACKED).readings
        stopped = {
            id: ReadingProgress(cause="superseded", passed_over=it.passed_over) for id, it in others.items()
        }
        return stopped | {reading.id: ReadingProgress()}

    def _former_tenants(self, before: SourceCheckpoint, log_end: int) -> FormerTenants | None:
        """What the new round must remember to keep aggregates erased, if their tenants may now differ."""
        reading, former = self._reading, before.former_tenants
        if self._source is None:
            return None
        with suppress(SourceReplaced):
            furthest = furthest_position(self._source, before.readings.values())
            if former and (furthest is None or not self._source.has_passed(furthest, former.position)):
                return former
            is_unknown = UNTRACKED in before.readings and reading.progress(before).cause != "replaced"
            by_code = reading.finds_tenants or reading.picks_entries
            may_differ = by_code or is_unknown or "tenant" in reading.changed_settings(before)
            if furthest is not None and may_differ:
                return FormerTenants(furthest, log_end)
            # An erased aggregate that this selection leaves out may be in a later one.
            return former
        return None


async def would_stop(model: AggregateType[Any], log: Log) -> str | None:
    """For `wowquery check`: why this code could neither use a model's log, nor reimport it unasked."""
    reading, checkpoint = OwnReading(model), await SourceCheckpoint.read(log)
    if (reason := reading.mismatch(checkpoint)) is None:
        return None
    connecting = (
        model.source.connect(model) if isinstance(model.source, Connector) else nullcontext(model.source)
    )
    async with connecting as source:
        if reading.is_repeatable and isinstance(source, Rereadable) and await is_whole(source, checkpoint):
            return None
    return str(ImportOutdated.needs_reread(model.name, reason))


async def would_be_read_again(model: AggregateType[Any], log: Log) -> str | None:
    """For `wowquery check`: why this code would read a model's source from its start. It reads no entry."""
    if model.source is None:
        return None
    reading, checkpoint = OwnReading(model), await SourceCheckpoint.read(log)
    progress = reading.progress(checkpoint)
    if (reason := reading.mismatch(checkpoint)) is not None:
        return f"its source would be reimported, as other code imported it ({reason})"
    if progress.cause in ("differs", "replaced"):
        return "its source would be reimported, as the log does not agree with it"
    if progress.position is None and reading.others(checkpoint):
        return "its source would be compared with the log, as other code imported it"
    return None
