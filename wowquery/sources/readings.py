"""Finds the reading of this code among those of a source's checkpoint, and tells whether the copy fits it."""

from collections.abc import Iterable
from contextlib import nullcontext
from functools import cache
from hashlib import blake2b
from typing import Any, NamedTuple

from msgspec.structs import replace

from wowquery.model.aggregate import AggregateType
from wowquery.model.source import (
    ClassifiedCommit,
    Connector,
    HasReading,
    Reading,
    Rereadable,
    SkippedCommit,
    SourceEntry,
)
from wowquery.projections.log_reading import FollowerStopped
from wowquery.sources.checkpoint import UNTRACKED, Progress, SourceCheckpoint, code_of
from wowquery.stores.roles import Log


class Outdated(FollowerStopped):
    """The copy of a source is not the one that this code would make."""

    @classmethod
    def of(cls, model: str, reason: str) -> "Outdated":
        return cls(
            f"the copy of {model} was made by code that reads its source in another way ({reason}): "
            f"run that code, or copy it anew with `wowquery rebuild {model}`"
        )

    @classmethod
    def for_good(cls, model: str, reason: str) -> "Outdated":
        """For a copy that must not be dropped unasked."""
        return cls(
            f"the copy of {model} was made by code that reads its source in another way ({reason}), "
            "and may hold events that the source cannot give again: run that code, or run "
            f"`wowquery rebuild {model} --reread`, which drops all that the source lacks"
        )


class Pass(NamedTuple):
    """One way through a source, from its start."""

    round: int
    reading: str


class OwnReading:
    """One process's. Its id is a digest of its code, and of the kinds that other such code passed over.

    The same code can take more kinds in one process than in another, by what each is able to import.
    """

    def __init__(self, model: AggregateType[Any]) -> None:
        source = model.source
        declared = source.reading(model) if isinstance(source, HasReading) else None
        self.is_tracked = declared is not None
        self.selection: dict[str, str] | None = None if declared is None else dict(declared.selection)
        self.finds_tenants = declared is not None and declared.finds_tenants
        self.is_repeatable = declared is not None and declared.is_repeatable
        self.id = self.code = UNTRACKED if declared is None else _digest(declared.code)
        self._takes = cache((declared or Reading({})).takes)
        self._last_seen: tuple[int, Progress] | None = None

    def progress(self, checkpoint: SourceCheckpoint) -> Progress:
        """Its own, which it remembers in case others drop it from the checkpoint. This may change `id`."""
        while (progress := checkpoint.readings.get(self.id)) is not None:
            kind = next(filter(self._takes, progress.passed_over), None)
            if kind is None:
                self._last_seen = checkpoint.round, progress
                return progress
            self.id, self._last_seen = f"{self.code}+{_digest(self.id + kind)}", None
        round, progress = self._last_seen or (None, Progress())
        return progress if round == checkpoint.round else Progress()

    def pass_in(self, checkpoint: SourceCheckpoint) -> Pass:
        self.progress(checkpoint)
        return Pass(checkpoint.round, self.id)

    def others(self, checkpoint: SourceCheckpoint) -> dict[str, Progress]:
        """Those that have read anything."""
        readings = checkpoint.readings.items()
        return {id: it for id, it in readings if id != self.id and it.position is not None}

    def is_latest(self, checkpoint: SourceCheckpoint) -> bool:
        """Whether the follower that started last has this code."""
        return code_of(next(reversed(checkpoint.readings), "")) == self.code

    def changed_settings(self, checkpoint: SourceCheckpoint) -> list[str]:
        if (stored := checkpoint.selection) is None:
            return []
        own = self.selection or {}
        return sorted(name for name in stored | own if stored.get(name) != own.get(name))

    def mismatch(self, checkpoint: SourceCheckpoint) -> str | None:
        """Why the copy cannot be this reading's, as far as that shows without comparing it."""
        if names := self.changed_settings(checkpoint):
            return f"with another {', '.join(names)}"
        for progress in checkpoint.readings.values():
            for kind in progress.taken:
                if self._takes(kind) is False:
                    return f"it took the aggregates of {kind}"
        return None

    def stored_in(self, checkpoint: SourceCheckpoint, progress: Progress) -> SourceCheckpoint:
        return replace(checkpoint.with_progress(self.id, progress), selection=self.selection)

    def after(self, progress: Progress, entries: Iterable[SourceEntry]) -> Progress:
        position = progress.position
        taken, passed_over = dict.fromkeys(progress.taken), dict.fromkeys(progress.passed_over)
        for commit, after in entries:
            position = after
            if isinstance(commit, ClassifiedCommit):
                taken[commit.kind] = None
                if commit.unread is not None:
                    passed_over[commit.unread] = None
            elif isinstance(commit, SkippedCommit):
                passed_over[commit.kind] = None
        # Were one listed that this code takes, it would get a new id at each pass.
        kinds = tuple(kind for kind in passed_over if not self._takes(kind))
        return Progress(position, taken=tuple(taken), passed_over=kinds)


async def is_whole(source: Rereadable, checkpoint: SourceCheckpoint) -> bool:
    """Whether a source is seen to hold all that its readings have read."""
    positions = *checkpoint.relies_on, *checkpoint.positions
    return not checkpoint.has_lost_entries and all([await source.is_whole(it) for it in positions])


async def would_stop(model: AggregateType[Any], log: Log) -> str | None:
    """Why this code could neither use the copy of a model's source, nor make it anew unasked."""
    reading, checkpoint = OwnReading(model), await SourceCheckpoint.read(log)
    if (reason := reading.mismatch(checkpoint)) is None:
        return None
    connecting = (
        model.source.connect(model) if isinstance(model.source, Connector) else nullcontext(model.source)
    )
    async with connecting as source:
        if reading.is_repeatable and isinstance(source, Rereadable) and await is_whole(source, checkpoint):
            return None
    return str(Outdated.for_good(model.name, reason))


async def would_be_read_again(model: AggregateType[Any], log: Log) -> str | None:
    """Why this code would go through a model's source from its start. It only reads the log's head."""
    if model.source is None:
        return None
    reading, checkpoint = OwnReading(model), await SourceCheckpoint.read(log)
    progress = reading.progress(checkpoint)
    if (reason := reading.mismatch(checkpoint)) is not None:
        return f"its source would be copied anew, as other code made the copy ({reason})"
    if progress.cause in ("differs", "replaced"):
        return "its source would be copied anew, as the copy does not agree with it"
    if progress.position is None and reading.others(checkpoint):
        return "its source would be compared with the copy, as other code made the copy"
    return None


def _digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=8).hexdigest()
