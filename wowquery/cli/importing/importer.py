"""Runs `wowquery import`: finds which lines of a file are stored already, and appends the others in order."""

from collections.abc import Container, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from wowquery.cli.failures import CommandError
from wowquery.cli.importing.comparison import ComparisonDatabase
from wowquery.cli.importing.input_file import FileSummary, InputFile, NumberedLine
from wowquery.cli.importing.lines import HAS_TIME, ImportLine, LineParser
from wowquery.cli.importing.request_ids import line_request_id, parse_line_request_id, random_import_id
from wowquery.cli.importing.resuming import ImportFlags, ResumePlan
from wowquery.cli.output import progress_bar
from wowquery.errors import (
    InvalidCommit,
    NotUnique,
    OutcomeUnknown,
    RequestConflict,
    VersionConflict,
    WowError,
)
from wowquery.model.commits import Commit
from wowquery.plane import QueryPlane
from wowquery.projections.log_reading import history_pages
from wowquery.repository import Repository


class _PendingLine(NamedTuple):
    """A parsed line that is about to be appended, with its place in the file."""

    number: int
    ordinal: int
    previous: int
    """The number of the line before it that is not blank."""
    line: ImportLine
    commit: Commit


class _Overtaken(Exception):
    """Another import began at the same line and aggregate meanwhile. It may be of the same file."""


class FileImporter:
    """Imports one file, and keeps count, so that it can say how far it got if it is stopped."""

    def __init__(self, plane: QueryPlane, parser: LineParser, input_file: InputFile) -> None:
        self._plane = plane
        self._parser = parser
        self._input_file = input_file
        self._outcome_unknown = False
        """Whether the last append may have been stored without our hearing of it."""
        self._head = 0
        """Where the log ended when the file was compared with it."""
        self._import_id = ""
        self._has_begun = False
        """Whether the log has a commit with this import's id, by which another import can join it."""
        self._last_stored_line = 0
        self.stored = 0
        self.skipped = 0
        self.erased = 0
        """How many of the skipped lines are of erased aggregates."""

    async def run(self, summary: FileSummary, flags: ImportFlags) -> None:
        """Open the plane and import the file. Start over if another import of it gets in first."""
        async with self._plane:
            while True:
                with suppress(_Overtaken):
                    return await self._attempt(summary, flags)

    def describe_progress(self) -> str:
        """Say what is stored, for when the import stops early."""
        last = self._last_stored_line
        stored = f"Everything up to line {last} is stored" if last else "Nothing is stored"
        if self._outcome_unknown:
            stored = f"{stored}, and some later lines may be" if last else "Some lines may be stored"
        elif last:
            stored += ", and nothing after it"
        return f"{stored}. Running the same command again is safe: what is stored is skipped."

    @property
    def _repository(self) -> Repository[Any]:
        return next(
            it for it in self._plane.container.repositories() if it.model.name == self._parser.model.name
        )

    async def _attempt(self, summary: FileSummary, flags: ImportFlags) -> None:
        self._head, self._last_stored_line = (await self._repository.log.head()).position, 0
        with (
            closing(ComparisonDatabase(self._repository, self._parser, summary, self._head)) as comparison,
            progress_bar(f"Importing {self._parser.model.name}", "lines") as update_progress,
        ):
            await comparison.fill(self._input_file, lambda number: update_progress(0, None, number))
            plan = ResumePlan(
                self._repository, comparison, all_timed=all(it & HAS_TIME for it in summary.forms)
            )
            await plan.decide(flags)
            self._import_id = plan.import_id or random_import_id()
            self._has_begun = plan.import_id is not None
            self.erased = plan.erased
            for chunk in self._input_file.chunks():
                first_ordinal, last_ordinal = chunk[0][1], chunk[-1][1]
                await self._import_chunk(chunk, plan.skipped(first_ordinal, last_ordinal))
                self.skipped = last_ordinal - self.stored
                update_progress(self._input_file.offset, self._input_file.size, self._last_stored_line)

    async def _import_chunk(self, chunk: Sequence[NumberedLine], skipped: Container[int]) -> None:
        """Store a chunk's lines, but for the `skipped`. If one is bad, those before it are stored first."""
        pending, previous, parser = list[_PendingLine](), self._last_stored_line, self._parser
        for number, ordinal, text in chunk:
            if ordinal not in skipped:
                try:
                    line = parser.parse(text)
                    events = parser.events(line)
                    id = line_request_id(
                        self._import_id, ordinal, parser.form(line, events), parser.defaults.version
                    )
                except WowError as error:
                    await self._store(pending, previous)
                    raise CommandError(f"line {number}: {error}") from error
                pending.append(_PendingLine(number, ordinal, previous, line, line.commit(events, id)))
            previous = number
        await self._store(pending, previous)

    async def _store(self, pending: list[_PendingLine], last: int) -> None:
        """Append lines, and note that all up to the line `last` is stored."""
        without_ids = (at for at, each in enumerate(pending) if each.line.members.request_id is None)
        if self._has_begun or (first := next(without_ids, None)) is None:
            await self._append(pending)
        else:
            await self._append(pending[:first])
            await self._append_first(pending[first], pending[first + 1 :])
        self._last_stored_line = last

    async def _append_first(self, first: _PendingLine, others: list[_PendingLine]) -> None:
        """Append the first line that carries this import's id, and the lines after it.

        That line's commit expects its aggregate's version, so of two imports of one file at once only one
        begins. If some other writer moved the version on, the append is tried again.
        """
        version = await self._current_version(first, 0)
        while True:
            expecting = first._replace(commit=replace(first.commit, expected_version=version))
            try:
                await self._append([expecting, *others])
            except CommandError as error:
                is_conflict = isinstance(error.__cause__, VersionConflict)
                if not (is_conflict and self._last_stored_line == first.previous):
                    raise
                seen, version = version, await self._current_version(first, version)
                if version == seen:
                    raise
            else:
                self._has_begun = True
                return

    async def _current_version(self, first: _PendingLine, version: int) -> int:
        """The current version of a line's aggregate, which is known to have reached `version`.

        Raises `_Overtaken` if another import has stored a line of it in the same place meanwhile.
        """
        async for page in history_pages(self._repository.log, first.line.key, version):
            ids = (
                parse_line_request_id(commit.request_id) for commit in page if commit.position > self._head
            )
            if any(id and id.ordinal == first.ordinal for id in ids):
                raise _Overtaken
            version = page[-1].version
        return version

    async def _append(self, pending: Sequence[_PendingLine]) -> None:
        if not pending:
            return
        self._outcome_unknown = True
        try:
            appended = await self._plane.append_all(self._parser.model, [each.commit for each in pending])
        except WowError as error:
            failed = pending[error.stored or 0]
            self._outcome_unknown, self._last_stored_line = isinstance(error, OutcomeUnknown), failed.previous
            is_the_lines_fault = isinstance(
                error, InvalidCommit | NotUnique | RequestConflict | VersionConflict
            )
            # The count that `append_all` adds is of this chunk's commits, not of the file's lines.
            raise CommandError(
                f"line {failed.number}: " * is_the_lines_fault + (error.reason or str(error))
            ) from error
        self._outcome_unknown, self._last_stored_line = False, pending[-1].number
        self.stored += appended.stored
