"""Loads a file's lines, and the stored commits of their aggregates, into a temporary SQLite database.

`resuming` then queries it to find which lines are stored already. It is on disk, so memory does not grow with
the file.
"""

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
from wowquery.projections.log_reading import history_pages, pages_before, read_batch, tombstone_pages
from wowquery.repository import Repository

_KEYS_PER_STATEMENT = 500
"""No more than any SQLite can bind."""
_PAGE_SIZE = 200
_COMMITS_PER_QUERY = 20
"""Reading this many commits in log order costs about as much as one query for an aggregate's history."""

_TABLES = """
PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000;

-- The file's aggregates, each with the line hash of its last line so far, and those that were erased.
CREATE TABLE aggregates (key BLOB PRIMARY KEY, hash BLOB DEFAULT x'') WITHOUT ROWID;
CREATE TABLE tombstones (key BLOB PRIMARY KEY) WITHOUT ROWID;

-- Their commits that were redacted. No line can be compared with those, so they count as erased.
CREATE TABLE redacted (position INTEGER PRIMARY KEY);

-- The commits that imports stored. `key_and_time` hashes the aggregate and the time, if the line gave one.
CREATE TABLE commits (position INTEGER, import_id TEXT, ordinal INTEGER, key_and_time INTEGER, digest BLOB);

-- The commits that a line may find by request id. A `request` is an aggregate's key with such an id.
CREATE TABLE requests (request BLOB PRIMARY KEY, position INTEGER) WITHOUT ROWID;

-- The file's lines. `own_id` says that a line gives a request id, in which case it has no `digest`.
-- `position` is that of its commit, once that is found. `text` is kept only if `outdated` has rows.
CREATE TABLE lines (
    ordinal INTEGER PRIMARY KEY, number INTEGER, key_and_time INTEGER, own_id INTEGER, digest BLOB,
    request BLOB, position INTEGER, text TEXT
);

-- The imported commits whose events had other members or defaults than they have now.
CREATE TABLE outdated (ordinal INTEGER, position INTEGER, stored BLOB);

-- The lines whose aggregate has a tombstone. `form` is null if the line gives a request id.
CREATE TABLE erased (ordinal INTEGER PRIMARY KEY, number INTEGER, key BLOB, form INTEGER);
"""


class ComparisonDatabase:
    """A file's lines beside the commits that its aggregates had when the log ended at `head`."""

    def __init__(
        self, repository: Repository[Any], parser: LineParser, summary: FileSummary, head: int
    ) -> None:
        self.database = sqlite3.connect("")
        self.database.executescript(_TABLES)
        self.database.create_function("matches", 2, self._matches)
        self.first_fault: str | None = None
        """What is wrong with the first line that cannot be read."""
        self._repository = repository
        self._parser = parser
        self._summary = summary
        self.head = head
        self._has_line_hashes = self._has_outdated = self._has_erased = False

    def close(self) -> None:
        self.database.close()

    async def fill(self, input_file: InputFile, on_line: Callable[[int], None]) -> None:
        """Load the tables. `lines` stays empty if no stored commit could be one of the file's."""
        if not self.head or not self._summary.forms:
            return
        times = await self._add_aggregates(input_file)
        async for commits in self._read_commits():
            self._add_commits(commits, times)
        # After the commits, so that an aggregate that is erased meanwhile is seen by one read or the other.
        await self._add_tombstones()
        if (
            self._has_line_hashes
            or self._has_erased
            or self.scalar("SELECT 1 FROM commits WHERE digest NOT NULL")
        ):
            for chunk in input_file.chunks():
                self._add_lines(chunk)
                on_line(chunk[-1][0])
                await asyncio.sleep(0)

    def scalar(self, statement: str, *values: object) -> Any:
        """Run a query, and return the first value of its first row, or `None`."""
        row = self.database.execute(statement, values).fetchone()
        return row and row[0]

    async def first_unknown_erased(self, import_id: str | None) -> int | None:
        """The number of the first `erased` line that has no request id, and that the import never stored."""
        rows = self.database.execute("SELECT * FROM erased WHERE form NOT NULL ORDER BY ordinal")
        defaults = self._parser.defaults.version
        while page := rows.fetchmany(_KEYS_PER_STATEMENT):
            numbers = {
                request_digest(
                    decode(key, type=AggregateKey), line_request_id(import_id or "", at, form, defaults)
                ): number
                for at, number, key, form in page
            }
            known = await self._repository.log.erased_requests(numbers)
            if unknown := [number for digest, number in numbers.items() if digest not in known]:
                return int(unknown[0])
        return None

    async def _add_aggregates(self, input_file: InputFile) -> range:
        """Fill `aggregates`, and return the range of the lines' times in epoch milliseconds."""
        ends: list[int] = []
        for chunk in input_file.chunks():
            lines = [line for _, line in parsable_lines(chunk, self._parser)]
            keys = [(encode(key),) for key in {line.key for line in lines}]
            self.database.executemany("INSERT OR IGNORE INTO aggregates (key) VALUES (?)", keys)
            if times := [epoch_millis(line.time) for line in lines if line.time] + ends:
                ends = [min(times), max(times)]
            await asyncio.sleep(0)
        return range(ends[0], ends[1] + 1) if ends else range(0)

    async def _read_commits(self) -> AsyncIterator[Sequence[StoredCommit]]:
        """Read the commits of the file's aggregates, and perhaps some that came after the head.

        The whole log is read if that costs less than a query for each aggregate.
        """
        repository = self._repository
        if self.head <= _COMMITS_PER_QUERY * self.scalar("SELECT count(*) FROM aggregates"):
            after = 0
            while after < self.head and (commits := await read_batch(repository.log, after)):
                in_file = self._last_hashes({commit.key for commit in commits})
                yield [commit for commit in commits if commit.key in in_file]
                after = commits[-1].position
            return
        await repository.snapshots_beside_log.catch_up(self.head)
        rows = self.database.execute("SELECT key FROM aggregates")
        while keys := [decode(key, type=AggregateKey) for (key,) in rows.fetchmany(_PAGE_SIZE)]:
            for key in await repository.snapshots_beside_log.view.load(keys):
                async for page in history_pages(repository.log, key, page_size=_PAGE_SIZE):
                    yield page

    def _add_commits(self, commits: Sequence[StoredCommit], times: range) -> None:
        """Fill `commits`, `outdated` and `requests`. A commit whose time no line has needs no digest."""

        def digest(commit: StoredCommit, form: int) -> bytes | None:
            is_outside = form & HAS_TIME and commit.time not in times
            return None if is_outside else self._parser.stored_digest(commit, form)

        imported: list[tuple[object, ...]] = []
        requests, outdated = [], []
        for commit in commits:
            if commit.position > self.head or commit.request_id is None:
                continue
            if id := parse_line_request_id(commit.request_id):
                key_and_time = hash((commit.key, commit.time)) if id.form & HAS_TIME else None
                imported.append(
                    (commit.position, id.import_id, id.ordinal, key_and_time, digest(commit, id.form))
                )
                if id.defaults != self._parser.defaults.version:
                    self._has_outdated = True
                    outdated.append((id.ordinal, commit.position, encode(commit)))
            if is_hash := may_be_line_hash(commit.request_id):
                self._has_line_hashes = True
                imported += [
                    (commit.position, None, None, None, digest(commit, it)) for it in self._summary.forms
                ]
            if is_hash or self._summary.has_own_ids:
                requests.append((encode((commit.key, commit.request_id)), commit.position))
        self.database.executemany("INSERT INTO commits VALUES (?, ?, ?, ?, ?)", imported)
        self.database.executemany("INSERT INTO outdated VALUES (?, ?, ?)", outdated)
        self.database.executemany("INSERT OR IGNORE INTO requests VALUES (?, ?)", requests)

    async def _add_tombstones(self) -> None:
        async for tombstones in tombstone_pages(self._repository.log, 0):
            in_file = self._last_hashes({each.key for each in tombstones})
            keys = [(encode(key),) for key in in_file]
            self.database.executemany("INSERT OR IGNORE INTO tombstones VALUES (?)", keys)
            self._has_erased |= bool(in_file)
            for redaction in (it for it in tombstones if it.is_redaction and it.key in in_file):
                async for page in pages_before(self._repository.log, redaction.key, redaction.position):
                    earlier = [(it.position,) for it in page]
                    self.database.executemany("INSERT OR IGNORE INTO redacted VALUES (?)", earlier)
        for table in ("commits", "outdated") if self._has_erased else ():
            self.database.execute(f"DELETE FROM {table} WHERE position IN redacted")

    def _add_lines(self, chunk: Sequence[NumberedLine]) -> None:
        keys = {line.key for _, line in parsable_lines(chunk, self._parser)} if self._has_line_hashes else ()
        hashes, rows = self._last_hashes(keys), list[tuple[object, ...]]()
        for number, ordinal, text in chunk:
            try:
                line = self._parser.parse(text)
                key_and_time = line.time and hash((line.key, epoch_millis(line.time)))
                kept = text if self._has_outdated else None
                rows.append((ordinal, number, key_and_time, *self._identifying_columns(line, hashes), kept))
                if self._has_erased:
                    self._add_if_erased(ordinal, number, line)
            except InvalidCommit as error:
                self.first_fault = self.first_fault or f"line {number}: {error}"
                rows.append((ordinal, number, None, False, None, None, None))
        self.database.executemany("INSERT INTO lines VALUES (?, ?, ?, ?, ?, ?, NULL, ?)", rows)
        changed = [(last, encode(key)) for key, last in hashes.items()]
        self.database.executemany("UPDATE aggregates SET hash = ? WHERE key = ?", changed)

    def _add_if_erased(self, ordinal: int, number: int, line: ImportLine) -> None:
        if self.scalar("SELECT 1 FROM tombstones WHERE key = ?", key := encode(line.key)):
            has_own_id = line.members.request_id is not None
            form = None if has_own_id else self._parser.form(line, self._parser.events(line))
            self.database.execute("INSERT INTO erased VALUES (?, ?, ?, ?)", (ordinal, number, key, form))

    def _matches(self, text: str, stored: bytes) -> bool:
        return self._parser.matches(self._parser.parse(text), decode(stored, type=StoredCommit))

    def _identifying_columns(
        self, line: ImportLine, hashes: dict[AggregateKey, bytes]
    ) -> tuple[bool, bytes | None, bytes | None]:
        """A line's `own_id`, `digest` and `request` columns. Moves its aggregate's entry in `hashes` on."""
        if self._has_line_hashes:
            hashes[line.key] = line_hash(hashes[line.key], self._parser.hash_content(line))
        if line.members.request_id is not None:
            return True, None, encode((line.key, str(line.members.request_id)))
        request = encode((line.key, hashes[line.key].hex())) if self._has_line_hashes else None
        return False, self._parser.digest(line), request

    def _last_hashes(self, keys: Collection[AggregateKey]) -> dict[AggregateKey, bytes]:
        """For those of the keys that the file has: the `line_hash` of the aggregate's last line so far."""
        by_text = {encode(key): key for key in keys}
        texts, hashes = list(by_text), dict[AggregateKey, bytes]()
        for start in range(0, len(texts), _KEYS_PER_STATEMENT):
            some = texts[start : start + _KEYS_PER_STATEMENT]
            statement = f"SELECT key, hash FROM aggregates WHERE key IN ({','.join('?' * len(some))})"
            hashes |= {by_text[text]: hash for text, hash in self.database.execute(statement, some)}
        return hashes
