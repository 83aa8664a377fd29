"""Reads a DCB application's log as a model's source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import msgspec
from eventsourcing.dcb.api import DCBRecorder, DCBSequencedEvent
from eventsourcing.dcb.popo import InMemoryDCBRecorder

from wowquery import AggregateType, Commit
from wowquery.model.schema.keys import MAX_INTEGER
from wowquery.model.source import EntryCommits, Position, SourceEntry
from wowquery.model.versions.code_digest import code_digest
from wowquery.spi.source import NumberedSource, Reading
from wowquery_eventsourcing.dcb.commits import DcbCommits
from wowquery_eventsourcing.dcb.streams import IdFinder, Streams
from wowquery_eventsourcing.reader import StoreReader
from wowquery_eventsourcing.source import ApplicationSource

_MAX_LIMIT = 2**32 - 1
"""UmaDB's limits have 32 bits."""


@dataclass(frozen=True)
class DcbSource(ApplicationSource):
    """The `source` of a model that `follow` made of a DCB application."""

    finder: IdFinder

    def reading(self, model: AggregateType[Any]) -> Reading:
        return replace(super().reading(model), picks_entries=True)

    @cached_property
    def _code_digest(self) -> str:
        """All the code counts, since `ids` may read decisions, and a slice has its boundary."""
        names = sorted(cls.__qualname__ for cls in self.classes)
        return code_digest([names, self.finder.ids, *self.scope_functions, *self.code])

    def _numbered(self, reader: StoreReader[Any]) -> NumberedSource[Any]:
        def new_commits() -> DcbCommits:
            streams = Streams(reader.recorder, self.finder)
            return DcbCommits(streams, self._new_builder(streams))

        log = _DcbLog(reader, new_commits)
        return (
            _WithTenants(log, reader.gaps)
            if self.scope_functions.tenant
            else NumberedSource(log, reader.gaps)
        )


class _DcbLog:
    """The application's events as the log that `NumberedSource` reads."""

    def __init__(self, reader: StoreReader[DCBRecorder], new_commits: Callable[[], DcbCommits]) -> None:
        self._reader = reader
        self._new_commits = new_commits
        self._commits, self._run = new_commits(), ""

    async def entries(self, low: int, high: int, limit: int) -> Sequence[DCBSequencedEvent]:
        await self._reader.check_gaps()
        return await self._reader.call(_read, self._reader.recorder, max(low, 1), high, limit)

    async def last_number(self) -> int | None:
        return await self._reader.call(_head, self._reader.recorder)

    async def commits(self, entries: Sequence[DCBSequencedEvent], run: str) -> Sequence[EntryCommits]:
        if run != self._run:
            self._commits, self._run = self._new_commits(), run
        commits = self._commits
        return await self._reader.call(lambda: [commits.of(entry) for entry in entries])

    async def as_late(self, commit: Commit, position: int, is_imported: Callable[[int], bool]) -> Commit:
        return await self._reader.call(self._commits.as_late, commit, position, is_imported)

    def number(self, entry: DCBSequencedEvent) -> int:
        return entry.position

    def identity(self, entry: DCBSequencedEvent) -> bytes:
        return msgspec.msgpack.encode((entry.event.type, entry.event.tags, entry.event.data))


class _WithTenants(NumberedSource[DCBSequencedEvent]):
    """The source of a model with a `tenant` function, whose result an event that commits late may change."""

    _log: _DcbLog

    async def read(self, after: Position | None, limit: int) -> Sequence[SourceEntry]:
        entries = list(await super().read(after, limit))
        for index, (given, position) in enumerate(entries):
            if isinstance(given, list) and self.is_late(position, ()):
                number, is_imported = self.number(position), partial(self.has_read, position)
                entries[index] = [await self._log.as_late(it, number, is_imported) for it in given], position
        return entries


def _read(recorder: DCBRecorder, low: int, high: int, limit: int) -> list[DCBSequencedEvent]:
    limit = max(min(limit, high - low + 1, _MAX_LIMIT), 1)
    if type(recorder) is InMemoryDCBRecorder:
        # Its `read` goes through all events from the first. Their positions count from 1 without gaps.
        entries = recorder.events[low - 1 : low - 1 + limit]
    else:
        entries = list(recorder.read(after=low - 1, limit=limit))
    return [entry for entry in entries if entry.position <= high]


def _head(recorder: DCBRecorder) -> int | None:
    if type(recorder) is InMemoryDCBRecorder:
        return len(recorder.events)
    # A read without a limit tells where the log ends, even if it finds nothing.
    return recorder.read(after=MAX_INTEGER - 1).head
