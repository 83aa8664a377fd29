"""Stores a file's lines in order, and knows how far it got."""

from collections.abc import Container, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from wowquery.cli.failures import CommandError
from wowquery.cli.importing.comparison import ComparisonDatabase, history_pages
from wowquery.cli.importing.input_file import FileSummary, InputFile, NumberedLine
from wowquery.cli.importing.lines import HAS_TIME, ImportLine, LineParser
from wowquery.cli.importing.request_ids import line_request_id, parse_line_request_id, random_import_id
from wowquery.cli.importing.resuming import ImportFlags, ResumePlan
from wowquery.cli.output import progress_bar
from wowquery.errors import InvalidCommit, OutcomeUnknown, RequestConflict, VersionConflict, WowError
from wowquery.model.commits import Commit
from wowquery.plane import QueryPlane
from wowquery.repository import Repository


class _Pending(NamedTuple):
    number: int
    ordinal: int
    previous: int
    """The number of the line before it that is not blank."""
    line: ImportLine
    commit: Commit


class _Overtaken(Exception):
    """Another import began at the same line and aggregate meanwhile. It may be of the same file."""


class FileImporter:
    def __init__(self, plane: QueryPlane, reader: LineParser, source: InputFile) -> None:
        self._plane = plane
        self._reader = reader
        self._source = source
        self._unsure = False
        self._head = 0
        self._run = ""
        self._begun = False
        """Whether the log has a commit of the run, by which another import of the file can join it."""
        self._done = 0
        """The number of the last line that is known to be stored."""
        self.stored = 0
        self.skipped = 0
        self.erased = 0
        """How many of the skipped lines are of erased aggregates."""

    async def run(self, survey: FileSummary, intent: ImportFlags) -> None:
        async with self._plane:
            while True:
                with suppress(_Overtaken):
                    return await self._attempt(survey, intent)

    def account(self) -> str:
        """What is stored, for when it stops early."""
        stored = f"Everything up to line {self._done} is stored" if self._done else "Nothing is stored"
        if self._unsure:
            stored = f"{stored}, and some later lines may be" if self._done else "Some lines may be stored"
        elif self._done:
            stored += ", and nothing after it"
        return f"{stored}. Running the same command again is safe: what is stored is skipped."

    @property
    def _repository(self) -> Repository[Any]:
        return next(
            it for it in self._plane.container.repositories() if it.model.name == self._reader.model.name
        )

    async def _attempt(self, survey: FileSummary, intent: ImportFlags) -> None:
        self._head, self._done = (await self._repository.log.head()).position, 0
        with (
            closing(ComparisonDatabase(self._repository, self._reader, survey, self._head)) as comparison,
            progress_bar(f"Importing {self._reader.model.name}", "lines") as advance,
        ):
            await comparison.fill(self._source, lambda number: advance(0, None, number))
            resumption = ResumePlan(
                self._repository, comparison, timed=all(it & HAS_TIME for it in survey.forms)
            )
            await resumption.decide(intent)
            self._run, self._begun = resumption.run or random_import_id(), resumption.run is not None
            self.erased = resumption.erased
            for chunk in self._source.chunks():
                await self._take(chunk, resumption.skipped(chunk[0][1], chunk[-1][1]))
                self.skipped = chunk[-1][1] - self.stored
                advance(self._source.offset, self._source.size, self._done)

    async def _take(self, chunk: Sequence[NumberedLine], skipped: Container[int]) -> None:
        """If a line is bad, those before it are stored first."""
        pending, previous, reader = list[_Pending](), self._done, self._reader
        for number, ordinal, text in chunk:
            if ordinal not in skipped:
                try:
                    line = reader.line(text)
                    events = reader.events(line)
                    id = line_request_id(
                        self._run, ordinal, reader.form(line, events), reader.defaults.version
                    )
                except WowError as error:
                    await self._store(pending, previous)
                    raise CommandError(f"line {number}: {error}") from error
                pending.append(_Pending(number, ordinal, previous, line, line.commit(events, id)))
            previous = number
        await self._store(pending, previous)

    async def _store(self, pending: list[_Pending], last: int) -> None:
        without_ids = (at for at, each in enumerate(pending) if each.line.given.request_id is None)
        if self._begun or (first := next(without_ids, None)) is None:
            await self._append(pending)
        else:
            await self._append(pending[:first])
            await self._begin(pending[first], pending[first + 1 :])
        self._done = last

    async def _begin(self, first: _Pending, others: list[_Pending]) -> None:
        """The first commit expects a version, so of two imports of one file only one begins a run."""
        version = await self._version(first, 0)
        while True:
            expecting = first._replace(commit=replace(first.commit, expected_version=version))
            try:
                await self._append([expecting, *others])
            except CommandError as mistake:
                lost = isinstance(mistake.__cause__, VersionConflict) and self._done == first.previous
                seen, version = version, await self._version(first, version) if lost else version
                if version == seen:
                    raise
            else:
                self._begun = True
                return

    async def _version(self, first: _Pending, version: int) -> int:
        """Of its aggregate now, which is known to have reached `version`."""
        async for page in history_pages(self._repository, first.line.key, version):
            ids = (
                parse_line_request_id(commit.request_id) for commit in page if commit.position > self._head
            )
            if any(id and id.ordinal == first.ordinal for id in ids):
                raise _Overtaken
            version = page[-1].version
        return version

    async def _append(self, pending: Sequence[_Pending]) -> None:
        if not pending:
            return
        self._unsure = True
        try:
            appended = await self._plane.append_all(self._reader.model, [each.commit for each in pending])
        except WowError as error:
            failed = pending[error.stored or 0]
            self._unsure, self._done = isinstance(error, OutcomeUnknown), failed.previous
            is_its_own = isinstance(error, InvalidCommit | RequestConflict | VersionConflict)
            # The count that `append_all` adds is of this chunk's commits, not of the file's lines.
            raise CommandError(
                f"line {failed.number}: " * is_its_own + (error.reason or str(error))
            ) from error
        self._unsure, self._done = False, pending[-1].number
        self.stored += appended.stored
