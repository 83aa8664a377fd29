"""Reads a DCB application's log as a model's source."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import msgspec
from eventsourcing.dcb.api import DCBRecorder, DCBSequencedEvent
from eventsourcing.dcb.popo import InMemoryDCBRecorder

from wowquery import AggregateType, Commit, WowError
from wowquery.model.schema.keys import MAX_INTEGER
from wowquery.model.source import ClassifiedCommit, EntryCommits, Position, SkippedCommit, SourceEntry
from wowquery.model.versions.code_digest import code_digest
from wowquery.sources.numbered import NumbersRead
from wowquery.spi.source import GapLookup, NumberedSource, Reading
from wowquery_eventsourcing.commits import CommitBuilder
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
        def new_commits(is_known: Callable[[int], bool]) -> _DcbCommits:
            streams = Streams(reader.recorder, self.finder, is_known)
            return _DcbCommits(streams, self._new_builder(streams))

        return _DcbNumberedSource(
            _DcbLog(reader, new_commits), reader.gaps, bool(self.scope_functions.tenant)
        )


class _DcbCommits:
    """Turns events into commits that have no versions. It blocks, and is for one thread."""

    def __init__(self, streams: Streams, builder: CommitBuilder) -> None:
        self._streams = streams
        self._builder = builder

    def of(self, entry: DCBSequencedEvent) -> EntryCommits:
        """An event's commits. If it has none, the kind of object that was passed over, or `None`."""
        made = [self._builder.commit(event) for event in self._streams.split(entry)]
        commits: list[Commit] = [replace(it, version=msgspec.UNSET) for it in made if isinstance(it, Commit)]
        skipped = next((it for it in made if isinstance(it, SkippedCommit)), None)
        return commits or skipped

    def as_late(self, commit: Commit, position: int, is_imported: Callable[[int], bool]) -> Commit:
        """The commit of an event that came after later ones, with the tenants that follow from them all.

        It moves its aggregate from where the imported events have left it, to where they do with this one.
        """
        assert isinstance(commit, ClassifiedCommit)
        events = self._streams.history(commit.id, is_imported)
        if events[-1].id == position:
            return commit
        # An event that cannot be applied has left the aggregate where it was.
        with suppress(WowError):
            commit = replace(commit, tenant=self._builder.tenant_after(events), has_final_tenant=True)
        with suppress(WowError):
            before = [it for it in events if it.id != position]
            commit = replace(commit, former_tenant=self._builder.tenant_after(before))
        return commit


class _DcbLog:
    """The application's events as the log that `NumberedSource` reads."""

    def __init__(
        self, reader: StoreReader[DCBRecorder], new_commits: Callable[[Callable[[int], bool]], _DcbCommits]
    ) -> None:
        self._reader = reader
        self._new_commits = partial(new_commits, self._is_known)
        self._commits, self._run = self._new_commits(), ""
        self._imported = NumbersRead(0, ())
        self._given: set[int] = set()
        """The positions that were read since `resume`."""

    def resume(self, imported: NumbersRead, is_stale: bool) -> None:
        """Note what was imported before the next read, and forget the aggregates if they are stale."""
        self._imported, self._given = imported, set()
        if is_stale:
            self._run = ""

    async def entries(self, low: int, high: int, limit: int) -> Sequence[DCBSequencedEvent]:
        await self._reader.check_gaps()
        return await self._reader.call(_read, self._reader.recorder, max(low, 1), high, limit)

    async def last_number(self) -> int | None:
        return await self._reader.call(_head, self._reader.recorder)

    async def commits(self, entries: Sequence[DCBSequencedEvent], run: str) -> Sequence[EntryCommits]:
        first = entries[0].position
        if run != self._run or (first < self._imported.last and not self._is_known(first)):
            self._commits, self._run = self._new_commits(), run
        self._given.update(entry.position for entry in entries)
        commits = self._commits
        return await self._reader.call(lambda: [commits.of(entry) for entry in entries])

    async def as_late(self, commit: Commit, position: int, imported: NumbersRead) -> Commit:
        return await self._reader.call(self._commits.as_late, commit, position, imported.has)

    def number(self, entry: DCBSequencedEvent) -> int:
        return entry.position

    def identity(self, entry: DCBSequencedEvent) -> bytes:
        return msgspec.msgpack.encode((entry.event.type, entry.event.tags, entry.event.data))

    def _is_known(self, position: int) -> bool:
        return position in self._given or self._imported.has(position)


class _DcbNumberedSource(NumberedSource[DCBSequencedEvent]):
    """Keeps scopes right when an event commits late.

    A scope follows from all of an aggregate's events so far, and a late one goes into the middle of those.
    """

    _log: _DcbLog

    def __init__(self, log: _DcbLog, gaps: GapLookup | None, has_tenants: bool) -> None:
        super().__init__(log, gaps)
        self._has_tenants = has_tenants
        self._lock = asyncio.Lock()
        self._gaps_left: Sequence[tuple[int, int]] | None = ()
        """The gaps that were open after the last read, or `None` if that failed."""

    async def read(self, after: Position | None, limit: int) -> Sequence[SourceEntry]:
        async with self._lock:
            imported, left, self._gaps_left = self.numbers_read(after), self._gaps_left, None
            # Another process may have imported an event that the aggregates in memory were made without.
            self._log.resume(imported, left is None or (bool(left) and left != imported.gaps))
            entries = [await self._with_tenants(*each) for each in await super().read(after, limit)]
            self._gaps_left = (self.numbers_read(entries[-1][1]) if entries else imported).gaps
            return entries

    async def _with_tenants(self, given: EntryCommits, position: Position) -> SourceEntry:
        if self._has_tenants and isinstance(given, list) and self.is_late(position, ()):
            number, imported = self.number(position), self.numbers_read(position)
            given = [await self._log.as_late(commit, number, imported) for commit in given]
        return given, position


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
