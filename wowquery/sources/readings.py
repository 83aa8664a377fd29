"""The readings of a source: the versions of the code that turn its entries into commits.

Old and new code may follow one source into one log during a deploy, so the checkpoint keeps a position for
each reading. `OwnReading` finds this process's among them, and `ReadingCoordinator` keeps it in step with the
others.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from typing import Any, NamedTuple

from msgspec.structs import replace

from wowquery.errors import NotCaughtUp
from wowquery.log.writer import LogWriter
from wowquery.model.aggregate import AggregateType
from wowquery.model.source import (
    ClassifiedCommit,
    HasReading,
    Position,
    Reading,
    Rereadable,
    SkippedCommit,
    SourceEntry,
    SourceReplaced,
    commits_in,
)
from wowquery.sources.checkpoint import UNTRACKED, ReadingProgress, SourceCheckpoint, code_of
from wowquery.sources.errors import call_source
from wowquery.stores.roles import Write

READINGS_KEPT = 4
"""How many readings a checkpoint lists, once the newest has caught up."""


class ImportId(NamedTuple):
    """Identifies one import of a source from its start: the checkpoint's round, and the reading's id."""

    round: int
    reading: str


class OwnReading:
    """The reading of this process's code, as its source declares it.

    Its id is a digest of that code. The same code can take more kinds of aggregate in one process than in
    another, by which classes each is able to load. So if the checkpoint shows that a kind was passed over
    which this process takes, it gets a new id, and reads the source from the start.
    """

    def __init__(self, model: AggregateType[Any]) -> None:
        source = model.source
        declared = source.reading(model) if isinstance(source, HasReading) else None
        self.is_tracked = declared is not None
        """Whether the source declares a reading at all. If not, a change of code goes unnoticed."""
        self.selection: dict[str, str] | None = None if declared is None else dict(declared.selection)
        self.finds_tenants = declared is not None and declared.finds_tenants
        self.picks_entries = declared is not None and declared.picks_entries
        self.spells_uuids = declared is not None and declared.spells_uuids
        self.is_repeatable = declared is not None and declared.is_repeatable
        self.id = self.code = UNTRACKED if declared is None else _digest(declared.code)
        self._takes = cache((declared or Reading({})).takes)
        self._last_seen: tuple[int, ReadingProgress] | None = None

    def progress(self, checkpoint: SourceCheckpoint) -> ReadingProgress:
        """This reading's progress in a checkpoint. Finding it may change `id`.

        It is remembered, in case another process drops it from the checkpoint.
        """
        while (progress := checkpoint.readings.get(self.id)) is not None:
            kind = next(filter(self._takes, progress.passed_over), None)
            if kind is None:
                self._last_seen = checkpoint.round, progress
                return progress
            self.id, self._last_seen = f"{self.code}+{_digest(self.id + kind)}", None
        round, progress = self._last_seen or (None, ReadingProgress())
        return progress if round == checkpoint.round else ReadingProgress()

    def import_id(self, checkpoint: SourceCheckpoint) -> ImportId:
        """The import that this reading is at, by a checkpoint."""
        self.progress(checkpoint)
        return ImportId(checkpoint.round, self.id)

    def others(self, checkpoint: SourceCheckpoint) -> dict[str, ReadingProgress]:
        """The other readings that have read anything, by id."""
        readings = checkpoint.readings.items()
        return {id: it for id, it in readings if id != self.id and it.position is not None}

    def is_latest(self, checkpoint: SourceCheckpoint) -> bool:
        """Whether the follower that started last has this code."""
        return code_of(next(reversed(checkpoint.readings), "")) == self.code

    def changed_settings(self, checkpoint: SourceCheckpoint) -> list[str]:
        """The names of the source's settings that differ from those with which the log was imported."""
        if (stored := checkpoint.selection) is None:
            return []
        own = self.selection or {}
        return sorted(name for name in stored | own if stored.get(name) != own.get(name))

    def mismatch(self, checkpoint: SourceCheckpoint) -> str | None:
        """Why the log cannot be what this reading would import, as far as that shows without comparing it."""
        if names := self.changed_settings(checkpoint):
            return f"with another {', '.join(names)}"
        for progress in checkpoint.readings.values():
            for kind in progress.taken:
                if self._takes(kind) is False:
                    return f"it took the aggregates of {kind}"
        return None

    def with_own_progress(self, checkpoint: SourceCheckpoint, progress: ReadingProgress) -> SourceCheckpoint:
        """The checkpoint with this reading's progress and settings in it."""
        return replace(checkpoint.with_progress(self.id, progress), selection=self.selection)

    def progress_after(self, progress: ReadingProgress, entries: Iterable[SourceEntry]) -> ReadingProgress:
        """The progress after reading these entries: the last position, and the kinds that were met."""
        position = progress.position
        taken, passed_over = dict.fromkeys(progress.taken), dict.fromkeys(progress.passed_over)
        for given, after in entries:
            position = after
            if isinstance(given, SkippedCommit):
                passed_over[given.kind] = None
            for commit in commits_in(given):
                if isinstance(commit, ClassifiedCommit):
                    taken[commit.kind] = None
                    if commit.unread is not None:
                        passed_over[commit.unread] = None
        # A kind that this code takes is not listed, or `progress` would give it a new id at each pass.
        kinds = tuple(kind for kind in passed_over if not self._takes(kind))
        return ReadingProgress(position, taken=tuple(taken), passed_over=kinds)


class ReadingCoordinator:
    """Keeps this process's reading in step with the others that are listed in the source's checkpoint.

    `source` is `None` if it declares no reading. There are no others then.
    """

    def __init__(self, writer: LogWriter, reading: OwnReading, source: Rereadable | None) -> None:
        self._name = writer.model.name
        self._writer = writer
        self._reading = reading
        self._source = source
        self._has_pruned = False

    def is_behind(self, checkpoint: SourceCheckpoint) -> bool:
        """Whether other code has imported entries that this reading, which has begun, has yet to compare."""
        source, own = self._source, self._reading.progress(checkpoint).position
        others = self._reading.others(checkpoint).values()
        with suppress(SourceReplaced):
            return bool(source and own and not all(source.has_passed(own, it.position) for it in others))
        return False

    async def is_in_step(self, checkpoint: SourceCheckpoint, own: ReadingProgress) -> bool:
        """Check that the source still has what the furthest reading imported, and raise if not.

        Returns False if this reading's own position is no longer valid, and it was rewound.
        """
        if (source := self._source) is None or not (others := self._reading.others(checkpoint)):
            return True

        async def find_furthest() -> Position:
            return furthest_position(source, [own, *others.values()])

        furthest = await call_source(self._name, find_furthest)
        if furthest is own.position:
            return True
        await call_source(self._name, source.verify, furthest)
        if own.position is None or await call_source(self._name, _is_valid_position, source, own.position):
            return True
        # The source is the same one. Only this reading's last entry is gone, which looks like a restore.
        await self.rewind(own)
        return False

    async def rewind(self, seen: ReadingProgress) -> None:
        """Send this reading back to the source's start, to compare the log, if its progress is still `seen`.

        How far it had read stays in the checkpoint, under a spare id.
        """
        reading = self._reading

        def rewound(checkpoint: SourceCheckpoint) -> SourceCheckpoint:
            if reading.progress(checkpoint) != seen:
                return checkpoint
            ids = (f"{reading.id}+{number}" for number in range(len(checkpoint.readings) + 1))
            spare_id = next(id for id in ids if id not in checkpoint.readings)
            record = ReadingProgress(seen.position, taken=seen.taken)
            return reading.with_own_progress(checkpoint.with_progress(spare_id, record), ReadingProgress())

        await update_checkpoint(self._writer, rewound)

    async def forget_oldest(self, checkpoint: SourceCheckpoint) -> None:
        """Drop the oldest other readings from the checkpoint, once, when this one has caught up."""
        if self._has_pruned or len(checkpoint.readings) <= READINGS_KEPT:
            return
        old = [id for id in checkpoint.readings if id != self._reading.id][: 1 - READINGS_KEPT]
        of_old = replace(checkpoint, readings={id: checkpoint.readings[id] for id in old})
        has_all = self._source is not None and await call_source(self._name, is_whole, self._source, of_old)

        def pruned(now: SourceCheckpoint) -> SourceCheckpoint:
            if now.round != checkpoint.round or any(
                now.readings.get(id) != checkpoint.readings[id] for id in old
            ):
                return now
            return replace(now.without(*old), has_lost_entries=now.has_lost_entries or not has_all)

        await update_checkpoint(self._writer, pruned)
        self._has_pruned = True


async def update_checkpoint(
    writer: LogWriter, change: Callable[[SourceCheckpoint], SourceCheckpoint]
) -> None:
    """Store a change to the source's checkpoint. `change` is called again if another process wrote first."""

    async def prepare() -> Write | None:
        head = await writer.log.head()
        before = SourceCheckpoint.of(head.source)
        if (after := change(before).encoded()) == before.encoded():
            return None
        return Write(writer.log, head.position, source=(head.source, after))

    await writer.write(prepare)


def furthest_position(source: Rereadable, readings: Iterable[ReadingProgress]) -> Position:
    """The position of the reading that has got furthest in the source, or `None` if none has begun."""
    furthest = None
    for position in (it.position for it in readings):
        if position is not None and (furthest is None or not source.has_passed(furthest, position)):
            furthest = position
    return furthest


async def is_whole(source: Rereadable, checkpoint: SourceCheckpoint) -> bool:
    """Whether a source is seen to hold every entry that any reading has imported."""
    positions = *checkpoint.relies_on, *checkpoint.positions
    return not checkpoint.has_lost_entries and all([await source.is_whole(it) for it in positions])


async def _is_valid_position(source: Rereadable, position: Position) -> bool:
    try:
        await source.verify(position)
    except NotCaughtUp:
        return False
    return True


def _digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=8).hexdigest()
