"""Decides which reading of a source may start its copy afresh, and does so.

The old commits leave as erased ones do, by tombstones, so every generation and copy follows without knowing
of it. The tombstones of real erasures stay. Any process can go on with it from the source's checkpoint.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from wowquery.errors import NotCaughtUp
from wowquery.log.tombstones import tombstone
from wowquery.log.writer import LogWriter
from wowquery.model.source import Position, Rereadable, SourceReplaced
from wowquery.projections.log_reading import BATCH_SIZE, read_batch
from wowquery.projections.polling import logger
from wowquery.sources.checkpoint import UNTRACKED, FormerTenants, Progress, SourceCheckpoint
from wowquery.sources.readings import Outdated, OwnReading, is_whole
from wowquery.stores.roles import Write

REIMPORT_DELAY = 0.5
"""Seconds from a fresh start to the first removal. No process answers on older news of the checkpoint."""
READINGS_KEPT = 4

Ask = Callable[..., Awaitable[Any]]
"""Calls a method of the source, and translates what it raises."""


class Reimporter:
    """Of readings that disagree, that of the follower which started last has its way.

    A process gets that right by `lead`, and keeps it for one round, so none undoes another's fresh start.
    `source` is `None` if it declares no reading.
    """

    def __init__(self, writer: LogWriter, reading: OwnReading, source: Rereadable | None, ask: Ask) -> None:
        self._name = writer.model.name
        self._writer = writer
        self._reading = reading
        self._source = source
        self._ask = ask
        self._led_round: int | None = None
        self._refused_round: int | None = None
        self._has_pruned = False

    async def lead(self) -> None:
        """Make its reading the latest."""
        reading = self._reading

        def make_latest(checkpoint: SourceCheckpoint) -> SourceCheckpoint:
            self._led_round, self._refused_round = checkpoint.round, None
            if not reading.is_tracked or reading.changed_settings(checkpoint):
                return checkpoint
            own = reading.progress(checkpoint)
            if own.cause == "superseded":
                own = Progress(passed_over=own.passed_over)
            readings = checkpoint.without(reading.id).readings | {reading.id: own}
            return replace(checkpoint, readings=readings, selection=reading.selection)

        await self._change(make_latest)

    async def settle(self, checkpoint: SourceCheckpoint, reason: str) -> None:
        """For a copy that does not fit this reading: start afresh if it may. Else raise `Outdated`."""
        if not self._leads(checkpoint):
            raise Outdated.of(self._name, reason)
        if (
            self._refused_round == checkpoint.round
            or not self._reading.is_repeatable
            or not await self._is_whole(checkpoint)
        ):
            self._refused_round = checkpoint.round
            raise Outdated.for_good(self._name, reason)
        logger.warning("%s is copied anew, as other code made the copy (%s)", self._name, reason)
        await self.start_afresh(is_asked_for=False)

    async def require_beginning(self, checkpoint: SourceCheckpoint) -> None:
        """Before a copy is dropped for a restore. One reading may have begun after entries were deleted."""
        if (source := self._source) is None:
            return
        try:
            found = [await source.has_beginning(position) for position in checkpoint.positions]
        except SourceReplaced:
            return  # They are of another kind of source.
        if checkpoint.has_lost_entries or not all(found):
            raise _lossy(self._name)

    def is_behind(self, checkpoint: SourceCheckpoint) -> bool:
        """Whether other code has copied entries that this reading, which has begun, has yet to compare."""
        source, own = self._source, self._reading.progress(checkpoint).position
        others = self._reading.others(checkpoint).values()
        with suppress(SourceReplaced):
            return bool(source and own and not all(source.has_passed(own, it.position) for it in others))
        return False

    async def start_afresh(self, is_asked_for: bool = True) -> None:
        async def prepare() -> Write | None:
            head = await self._writer.log.head()
            before = SourceCheckpoint.of(head.source)
            if not (is_asked_for or self._leads(before)):
                return None
            after = SourceCheckpoint(
                self._superseding(before),
                self._reading.selection,
                before.round + 1,
                clearing=0,
                former_tenants=self._former_tenants(before, head.position),
                relies_on=() if is_asked_for else (*before.relies_on, *before.positions),
            )
            return Write(self._writer.log, head.position, source=(head.source, after.encoded()))

        await self._writer.write(prepare)

    async def clear_some(self, seen: SourceCheckpoint) -> None:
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
        # Entries may have been deleted since it was decided, and that may be long ago.
        for position in seen.relies_on:
            if self._source is None or not await self._ask(self._source.is_whole, position):
                raise _lossy(self._name)
        await self._writer.write(prepare)

    async def rewind(self, seen: Progress) -> None:
        """Have its reading compare the copy from the start. What it has read stays on record."""
        reading = self._reading

        def rewound(checkpoint: SourceCheckpoint) -> SourceCheckpoint:
            if reading.progress(checkpoint) != seen:
                return checkpoint
            ids = (f"{reading.id}+{number}" for number in range(len(checkpoint.readings) + 1))
            spare = next(id for id in ids if id not in checkpoint.readings)
            record = Progress(seen.position, taken=seen.taken)
            return reading.stored_in(checkpoint.with_progress(spare, record), Progress())

        await self._change(rewound)

    async def is_in_step(self, checkpoint: SourceCheckpoint, own: Progress) -> bool:
        """Check that the source has all that other readings copied. False if this one had to be rewound."""
        if (source := self._source) is None or not (others := self._reading.others(checkpoint)):
            return True
        furthest = await self._ask(self._furthest, [own, *others.values()])
        if furthest is own.position:
            return True
        await self._ask(source.verify, furthest)
        if own.position is None or await self._ask(_is_known, source, own.position):
            return True
        # The source is the same, so its last entry was deleted long ago, which can pass for a restore.
        await self.rewind(own)
        return False

    async def prune(self, checkpoint: SourceCheckpoint) -> None:
        """Once its reading has caught up, forget the oldest of the others."""
        if self._has_pruned or len(checkpoint.readings) <= READINGS_KEPT:
            return
        old = [id for id in checkpoint.readings if id != self._reading.id][: 1 - READINGS_KEPT]
        is_whole = await self._is_whole(
            replace(checkpoint, readings={id: checkpoint.readings[id] for id in old})
        )

        def pruned(now: SourceCheckpoint) -> SourceCheckpoint:
            if now.round != checkpoint.round or any(
                now.readings.get(id) != checkpoint.readings[id] for id in old
            ):
                return now
            return replace(now.without(*old), has_lost_entries=now.has_lost_entries or not is_whole)

        await self._change(pruned)
        self._has_pruned = True

    def _leads(self, checkpoint: SourceCheckpoint) -> bool:
        reading = self._reading
        return self._led_round == checkpoint.round and (
            reading.is_latest(checkpoint) or bool(reading.changed_settings(checkpoint))
        )

    async def _is_whole(self, checkpoint: SourceCheckpoint) -> bool:
        """Whether the source is seen to hold all that its readings have read."""
        return self._source is not None and await self._ask(is_whole, self._source, checkpoint)

    async def _furthest(self, readings: Iterable[Progress]) -> Position:
        return self._furthest_of(it.position for it in readings)

    def _furthest_of(self, positions: Iterable[Position]) -> Position:
        assert self._source is not None
        furthest = None
        for position in positions:
            if position is not None and (furthest is None or not self._source.has_passed(furthest, position)):
                furthest = position
        return furthest

    def _superseding(self, before: SourceCheckpoint) -> dict[str, Progress]:
        """The readings of a new round. Those of other code stop until a follower with that code starts."""
        reading = self._reading
        if not reading.is_tracked:
            return {}
        reading.progress(before)
        others = before.without(reading.id, UNTRACKED).readings
        stopped = {id: Progress(cause="superseded", passed_over=it.passed_over) for id, it in others.items()}
        return stopped | {reading.id: Progress()}

    def _former_tenants(self, before: SourceCheckpoint, log_end: int) -> FormerTenants | None:
        reading, former = self._reading, before.former_tenants
        if self._source is None:
            return None
        with suppress(SourceReplaced):
            furthest = self._furthest_of(it.position for it in before.readings.values())
            if former and (furthest is None or not self._source.has_passed(furthest, former.position)):
                return former
            is_unknown = UNTRACKED in before.readings and reading.progress(before).cause != "replaced"
            may_differ = reading.finds_tenants or is_unknown or "tenant" in reading.changed_settings(before)
            if furthest is not None and may_differ:
                return FormerTenants(furthest, log_end)
            # An erased aggregate that this selection leaves out may be in a later one.
            return former
        return None

    async def _change(self, change: Callable[[SourceCheckpoint], SourceCheckpoint]) -> None:
        async def prepare() -> Write | None:
            head = await self._writer.log.head()
            before = SourceCheckpoint.of(head.source)
            if (after := change(before).encoded()) == before.encoded():
                return None
            return Write(self._writer.log, head.position, source=(head.source, after))

        await self._writer.write(prepare)


def _lossy(model: str) -> Outdated:
    return Outdated(
        f"the copy of {model} has to be made anew, and holds events that its source no longer has: put them "
        f"back, or run `wowquery rebuild {model} --reread`, which drops all that the source lacks"
    )


async def _is_known(source: Rereadable, position: Position) -> bool:
    try:
        await source.verify(position)
    except NotCaughtUp:
        return False
    return True
