"""A file's lines beside the commits that its aggregates had at one position of the log."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from typing import Any

from msgspec.json import decode, encode

from wowquery.cli.importing.input_file import FileSummary, InputFile, NumberedLine, parsable_lines
from wowquery.cli.importing.lines import HAS_TIME, ImportLine, LineParser
from wowquery.cli.importing.request_ids import (
    line_hash,
    line_request_id,
    may_be_line_hash,
    parse_line_request_id,
)
from wowquery.errors import InvalidCommit
from wowquery.log.tombstones import request_digest
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.model.schema.keys import epoch_millis
from wowquery.projections.log_reading import BATCH_SIZE, read_batch
from wowquery.repository import Repository

_LOOKUP = 500
"""Keys in one statement, which any SQLite can bind."""
_PAGE = 200
_COMMITS_PER_QUERY = 20
"""Reading so many of the log in order costs about as much as asking for one aggregate's."""

_TABLES = """
PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000;
CREATE TABLE aggregates (key BLOB PRIMARY KEY, hash BLOB DEFAULT x'') WITHOUT ROWID;
CREATE TABLE tombstones (key BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE commits (position INTEGER, run TEXT, ordinal INTEGER, moment INTEGER, digest BLOB);
CREATE TABLE requests (request BLOB PRIMARY KEY, position INTEGER) WITHOUT ROWID;
CREATE TABLE lines (
    ordinal INTEGER PRIMARY KEY, number INTEGER, moment INTEGER, own_id INTEGER, digest BLOB, request BLOB,
    position INTEGER, text TEXT
);
CREATE TABLE outdated (ordinal INTEGER, position INTEGER, stored BLOB);
CREATE TABLE erased (ordinal INTEGER PRIMARY KEY, number INTEGER, key BLOB, form INTEGER);
"""


class ComparisonDatabase:
    """It is kept in a temporary database, so memory does not grow with the file.

    `commits` has those that imports stored, and `requests` the request ids of others. A line's `position` is
    that of its commit, once that is found. `lines` stays empty if no commit could be one of theirs.
    A `moment` stands for an aggregate and a time that a line gave. `outdated` has the imported commits whose
    events had other members or defaults than now, and only then does a line keep its `text`. `erased` has the
    lines whose aggregate has a tombstone, each with its form unless it has its own request id.
    """

    def __init__(
        self, repository: Repository[Any], reader: LineParser, survey: FileSummary, head: int
    ) -> None:
        self.database = sqlite3.connect("")
        self.database.executescript(_TABLES)
        self.database.create_function("agrees", 2, self._agrees)
        self.first_fault: str | None = None
        self._repository = repository
        self._reader = reader
        self._survey = survey
        self.head = head
        self._has_hashes = self._has_outdated = self._has_erased = False

    def close(self) -> None:
        self.database.close()

    async def fill(self, source: InputFile, on_line: Callable[[int], None]) -> None:
        if not self.head or not self._survey.forms:
            return
        times = await self._list_aggregates(source)
        async for commits in self._commits():
            self._add_commits(commits, times)
        # After the commits, so that an aggregate that is erased meanwhile is among the one or the other.
        await self._add_tombstones()
        if self._has_hashes or self._has_erased or self.one("SELECT 1 FROM commits WHERE digest NOT NULL"):
            for chunk in source.chunks():
                self._add_lines(chunk)
                on_line(chunk[-1][0])
                await asyncio.sleep(0)

    def one(self, statement: str, *values: object) -> Any:
        """The first value of the first row, if there is one."""
        row = self.database.execute(statement, values).fetchone()
        return row and row[0]

    async def first_unknown_erased(self, run: str | None) -> int | None:
        """The number of the first `erased` line that needs an import's id, and that the run did not store."""
        rows = self.database.execute("SELECT * FROM erased WHERE form NOT NULL ORDER BY ordinal")
        defaults = self._reader.defaults.version
        while page := rows.fetchmany(_LOOKUP):
            numbers = {
                request_digest(
                    decode(key, type=AggregateKey), line_request_id(run or "", at, form, defaults)
                ): number
                for at, number, key, form in page
            }
            known = await self._repository.log.erased_requests(numbers)
            if unknown := [number for digest, number in numbers.items() if digest not in known]:
                return int(unknown[0])
        return None

    async def _list_aggregates(self, source: InputFile) -> range:
        """Gives the span of the lines' times."""
        ends: list[int] = []
        for chunk in source.chunks():
            lines = [line for _, line in parsable_lines(chunk, self._reader)]
            keys = [(encode(key),) for key in {line.key for line in lines}]
            self.database.executemany("INSERT OR IGNORE INTO aggregates (key) VALUES (?)", keys)
            if times := [epoch_millis(line.time) for line in lines if line.time] + ends:
                ends = [min(times), max(times)]
            await asyncio.sleep(0)
        return range(ends[0], ends[1] + 1) if ends else range(0)

    async def _commits(self) -> AsyncIterator[Sequence[StoredCommit]]:
        """Those of the file's aggregates, and perhaps some that came after the head."""
        repository = self._repository
        if self.head <= _COMMITS_PER_QUERY * self.one("SELECT count(*) FROM aggregates"):
            after = 0
            while after < self.head and (commits := await read_batch(repository.log, after)):
                listed = self._hashes({commit.key for commit in commits})
                yield [commit for commit in commits if commit.key in listed]
                after = commits[-1].position
            return
        await repository.snapshots_beside_log.catch_up(self.head)
        rows = self.database.execute("SELECT key FROM aggregates")
        while keys := [decode(key, type=AggregateKey) for (key,) in rows.fetchmany(_PAGE)]:
            for key in await repository.snapshots_beside_log.view.load(keys):
                async for page in history_pages(repository, key, 0):
                    yield page

    def _add_commits(self, commits: Sequence[StoredCommit], times: range) -> None:
        def digest(commit: StoredCommit, form: int) -> bytes | None:
            is_apart = form & HAS_TIME and commit.time not in times
            return None if is_apart else self._reader.stored_digest(commit, form)

        imported: list[tuple[object, ...]] = []
        requests, outdated = [], []
        for commit in commits:
            if commit.position > self.head or commit.request_id is None:
                continue
            if id := parse_line_request_id(commit.request_id):
                moment = hash((commit.key, commit.time)) if id.form & HAS_TIME else None
                imported.append((commit.position, id.run, id.ordinal, moment, digest(commit, id.form)))
                if id.defaults != self._reader.defaults.version:
                    self._has_outdated = True
                    outdated.append((id.ordinal, commit.position, encode(commit)))
            if is_hash := may_be_line_hash(commit.request_id):
                self._has_hashes = True
                imported += [
                    (commit.position, None, None, None, digest(commit, it)) for it in self._survey.forms
                ]
            if is_hash or self._survey.has_own_ids:
                requests.append((encode((commit.key, commit.request_id)), commit.position))
        self.database.executemany("INSERT INTO commits VALUES (?, ?, ?, ?, ?)", imported)
        self.database.executemany("INSERT INTO outdated VALUES (?, ?, ?)", outdated)
        self.database.executemany("INSERT OR IGNORE INTO requests VALUES (?, ?)", requests)

    async def _add_tombstones(self) -> None:
        after = 0
        while tombstones := await self._repository.log.tombstones(after, BATCH_SIZE):
            listed = [(encode(key),) for key in self._hashes({each.key for each in tombstones})]
            self.database.executemany("INSERT OR IGNORE INTO tombstones VALUES (?)", listed)
            self._has_erased |= bool(listed)
            after = tombstones[-1].position

    def _add_lines(self, chunk: Sequence[NumberedLine]) -> None:
        keys = {line.key for _, line in parsable_lines(chunk, self._reader)} if self._has_hashes else ()
        hashes, rows = self._hashes(keys), list[tuple[object, ...]]()
        for number, ordinal, text in chunk:
            try:
                line = self._reader.line(text)
                moment = line.time and hash((line.key, epoch_millis(line.time)))
                kept = text if self._has_outdated else None
                rows.append((ordinal, number, moment, *self._identity(line, hashes), kept))
                if self._has_erased:
                    self._add_if_erased(ordinal, number, line)
            except InvalidCommit as error:
                self.first_fault = self.first_fault or f"line {number}: {error}"
                rows.append((ordinal, number, None, False, None, None, None))
        self.database.executemany("INSERT INTO lines VALUES (?, ?, ?, ?, ?, ?, NULL, ?)", rows)
        changed = [(last, encode(key)) for key, last in hashes.items()]
        self.database.executemany("UPDATE aggregates SET hash = ? WHERE key = ?", changed)

    def _add_if_erased(self, ordinal: int, number: int, line: ImportLine) -> None:
        if self.one("SELECT 1 FROM tombstones WHERE key = ?", key := encode(line.key)):
            has_own_id = line.given.request_id is not None
            form = None if has_own_id else self._reader.form(line, self._reader.events(line))
            self.database.execute("INSERT INTO erased VALUES (?, ?, ?, ?)", (ordinal, number, key, form))

    def _agrees(self, text: str, stored: bytes) -> bool:
        return self._reader.agrees(self._reader.line(text), decode(stored, type=StoredCommit))

    def _identity(
        self, line: ImportLine, hashes: dict[AggregateKey, bytes]
    ) -> tuple[bool, bytes | None, bytes | None]:
        """Whether it has its own request id, its digest if not, and the request that it may be stored as."""
        if self._has_hashes:
            hashes[line.key] = line_hash(hashes[line.key], self._reader.content(line))
        if line.given.request_id is not None:
            return True, None, encode((line.key, str(line.given.request_id)))
        request = encode((line.key, hashes[line.key].hex())) if self._has_hashes else None
        return False, self._reader.digest(line), request

    def _hashes(self, keys: Collection[AggregateKey]) -> dict[AggregateKey, bytes]:
        """For those that the file has: the `line_hash` of the last line so far."""
        by_text = {encode(key): key for key in keys}
        texts, hashes = list(by_text), dict[AggregateKey, bytes]()
        for start in range(0, len(texts), _LOOKUP):
            some = texts[start : start + _LOOKUP]
            statement = f"SELECT key, hash FROM aggregates WHERE key IN ({','.join('?' * len(some))})"
            hashes |= {by_text[text]: hash for text, hash in self.database.execute(statement, some)}
        return hashes


async def history_pages(
    repository: Repository[Any], key: AggregateKey, after: int
) -> AsyncIterator[Sequence[StoredCommit]]:
    """An aggregate's commits after a version, a page at a time."""
    while page := await repository.log.history(key, after, _PAGE):
        yield page
        if len(page) < _PAGE:
            return
        after = page[-1].version
