"""Stores lines in order, and knows how far it got."""

from collections.abc import Callable, Sequence

from wowquery.cli.importing.lines import LineReader, Parsed
from wowquery.cli.importing.requests import RequestIds
from wowquery.cli.mistakes import Mistake
from wowquery.errors import InvalidCommit, OutcomeUnknown, RequestConflict, WowError
from wowquery.model.commits import Appended, Commit


class Importer:
    def __init__(
        self, append_all: Callable[[list[Commit]], Appended], reader: LineReader, requests: RequestIds
    ) -> None:
        self._append_all = append_all
        self._reader = reader
        self._requests = requests
        self._unsure = False
        self.done = 0
        """The number of the last line that is known to be stored."""
        self._read = 0
        self.stored = 0
        self.skipped = 0

    def take(self, texts: Sequence[str]) -> None:
        """Store the next lines. If one is bad, those before it are stored first."""
        lines: dict[int, Parsed] = {}
        for number, text in enumerate(texts, self._read + 1):
            if text.isspace():
                continue
            try:
                lines[number] = self._reader.parse(text)
            except WowError as error:
                self._store(lines)
                raise Mistake(f"line {number}: {error}") from error
        self._read += len(texts)
        self._store(lines)

    def account(self) -> str:
        """What is stored, for when it stops early."""
        stored = f"Everything up to line {self.done} is stored" if self.done else "Nothing is stored"
        if self._unsure:
            stored = f"{stored}, and some later lines may be" if self.done else "Some lines may be stored"
        elif self.done:
            stored += ", and nothing after it"
        return f"{stored}. Importing the whole file again is safe: what is stored is skipped."

    def _store(self, lines: dict[int, Parsed]) -> None:
        numbers, parsed = list(lines), list(lines.values())
        ids = self._requests.following(parsed)
        commits = [line.commit(id) for line, id in zip(parsed, ids, strict=True)]
        self._unsure = True
        try:
            appended = self._append_all(commits)
        except WowError as error:
            self._unsure, taken = isinstance(error, OutcomeUnknown), error.stored or 0
            self.done = numbers[taken - 1] if taken else self.done
            place = f"line {numbers[taken]}: " if isinstance(error, InvalidCommit | RequestConflict) else ""
            # The count that `append_all` adds is of this chunk's commits, not of the file's lines.
            raise Mistake(place + (error.reason or str(error))) from error
        self._unsure, self.done = False, max(numbers, default=self.done)
        self.stored += appended.stored
        self.skipped += appended.skipped
