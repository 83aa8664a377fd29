"""Decides which of a file's lines are stored already, and refuses a file of which that is in doubt."""

from typing import Any, NamedTuple

from wowquery.cli.importing.comparison import ComparisonDatabase
from wowquery.cli.importing.input_file import FileRefused
from wowquery.cli.importing.request_ids import may_be_line_hash, named_import_id, parse_line_request_id
from wowquery.projections.log_reading import BATCH_SIZE, read_batch
from wowquery.repository import Repository

_REACH = 5 * BATCH_SIZE
"""How many commits of other writers may stand between two batches of one import."""

_WHOLE_RUNS = """
SELECT run, max(commits.ordinal), max(commits.position) FROM commits
LEFT JOIN lines ON lines.ordinal = commits.ordinal AND lines.digest = commits.digest
WHERE run = coalesce(?, run) GROUP BY run HAVING count(lines.ordinal) = count(*) ORDER BY 2 DESC, 3 DESC
"""
_FIND_IN_RUN = """
UPDATE lines SET position = commits.position FROM commits WHERE run = ? AND commits.ordinal = lines.ordinal
"""
_FIND_BY_REQUEST = """
UPDATE lines SET position = requests.position FROM requests
WHERE requests.request = lines.request AND (own_id OR ?)
"""
# Each commit stands for one line, so of three equal lines with two such commits the third is new.
_FIND_BY_CONTENT = """
UPDATE lines SET position = spare.position
FROM (
    SELECT ordinal, digest, row_number() OVER (PARTITION BY digest ORDER BY ordinal) AS place
    FROM lines WHERE position IS NULL AND digest NOT NULL
) AS unfound JOIN (
    SELECT position, digest, row_number() OVER (PARTITION BY digest ORDER BY position) AS place
    FROM commits
    WHERE digest NOT NULL AND position NOT IN (SELECT position FROM lines WHERE position NOT NULL)
) AS spare USING (digest, place)
WHERE lines.ordinal = unfound.ordinal
"""
_FIND_OUTDATED = """
UPDATE lines SET position = outdated.position FROM outdated
WHERE outdated.ordinal = lines.ordinal
AND CASE WHEN lines.position IS NULL AND digest NOT NULL THEN agrees(text, stored) END
"""
_SET_ERASED_APART = (
    "DELETE FROM erased WHERE ordinal IN (SELECT ordinal FROM lines WHERE position NOT NULL)",
    "DELETE FROM lines WHERE ordinal IN (SELECT ordinal FROM erased)",
)
_FIRST_CHANGED = """
SELECT min(number) FROM commits JOIN lines USING (ordinal, moment) WHERE lines.position IS NULL AND NOT own_id
"""
_FOUND = "FROM lines WHERE position NOT NULL AND NOT own_id"
_ERASED = "FROM erased WHERE form NOT NULL"


class ImportFlags(NamedTuple):
    """What the flags say of a file that partly repeats stored lines, or has lines of erased aggregates."""

    skip_stored: bool = False
    new: str | None = None
    """The name of an import of its own."""
    skip_erased: bool = False


class ResumePlan:
    """Finds each stored line's commit, and the run that the other lines join."""

    def __init__(self, repository: Repository[Any], comparison: ComparisonDatabase, *, timed: bool) -> None:
        self.run: str | None = None
        self.erased = 0
        """How many lines are skipped because their aggregates were erased."""
        self._log = repository.log
        self._comparison = comparison
        self._one, self._execute = comparison.one, comparison.database.execute
        self._timed = timed

    async def decide(self, intent: ImportFlags) -> None:
        named = None if intent.new is None else named_import_id(intent.new)
        self._execute(_FIND_BY_REQUEST, (named is None,))
        self.run = await self._resumed(named)
        self._execute(_FIND_IN_RUN, (self.run,))
        if named is not None:
            if self.run is None and self._one("SELECT 1 FROM commits WHERE run = ?", named):
                raise self._refusal(f"the import named {intent.new!r} stored other lines: give another name")
            self.run = named
        await self._leave_out_erased(intent)
        if named is not None:
            return
        in_doubt = self._has_gap() or self._one(_FIRST_CHANGED) is not None or await self._parts_from_hashes()
        if self._one("SELECT 1 FROM lines WHERE position IS NULL AND digest NOT NULL"):
            in_doubt |= self._execute(_FIND_BY_CONTENT).rowcount > 0
            in_doubt |= self._execute(_FIND_OUTDATED).rowcount > 0
        # With nothing new in it, a file that gives its times can only mean the commits that are stored.
        is_plain = self._timed and not self._one("SELECT 1 FROM lines WHERE position IS NULL")
        if in_doubt and not (is_plain or intent.skip_stored):
            raise self._refusal(self._doubt())

    def skipped(self, first: int, last: int) -> set[int]:
        """Of these ordinals. Lines with their own request ids are left to the log."""
        selects = (f"SELECT ordinal {lines} AND ordinal BETWEEN ? AND ?" for lines in (_FOUND, _ERASED))
        return {ordinal for select in selects for (ordinal,) in self._execute(select, (first, last))}

    async def _leave_out_erased(self, intent: ImportFlags) -> None:
        """Nothing is left to compare such a line with, so none is stored without a request id of its own."""
        for statement in _SET_ERASED_APART:
            self._execute(statement)
        self.erased = self._one(f"SELECT count(*) {_ERASED}")
        if not intent.skip_erased and (number := await self._comparison.first_unknown_erased(self.run)):
            raise FileRefused(
                f"line {number}: its aggregate was erased, and the line may repeat what was erased. Leave "
                "out all such lines with --skip-erased. To use the id again, give each new line a requestId."
            )

    async def _resumed(self, named: str | None) -> str | None:
        """The run that got furthest, of those that stored nothing but lines of this file."""
        for run, last, position in self._execute(_WHOLE_RUNS, (named,)).fetchmany(10):
            if not await self._goes_on(run, last, position):
                return str(run)
        return None

    async def _goes_on(self, run: str, last: int, position: int) -> bool:
        """Whether it went on to an aggregate that the file does not have."""
        end = min(position + _REACH, self._comparison.head)
        while position < end and (commits := await read_batch(self._log, position)):
            ids = (parse_line_request_id(commit.request_id) for commit in commits if commit.position <= end)
            if any(id and id.run == run and id.ordinal > last for id in ids):
                return True
            position = commits[-1].position
        return False

    def _has_gap(self) -> bool:
        last = self._one(f"SELECT max(ordinal) {_FOUND}")
        return bool(self._one("SELECT 1 FROM lines WHERE position IS NULL AND ordinal < ?", last))

    async def _parts_from_hashes(self) -> bool:
        """Whether the file starts as one that was stored with line hashes, and then goes another way."""
        position = self._one(f"SELECT max(position) {_FOUND}")
        if self.run or not position or not self._one("SELECT 1 FROM lines WHERE position IS NULL"):
            return False
        return any(may_be_line_hash(commit.request_id) for commit in await self._log.read(position, 1))

    def _doubt(self) -> str:
        return (
            f"{self._overlap()}. This is neither that file nor one that goes on from it, "
            "so say which is meant:\n"
            "  --skip-stored  What is repeated is the same commit: store only the other lines. A corrected\n"
            "                 line is one more commit, and does not replace the stored one.\n"
            "  --new NAME     All are new commits: store every line. NAME is any word for this file."
        )

    def _overlap(self) -> str:
        count, first = self._one(f"SELECT count(*) {_FOUND}"), self._one(f"SELECT min(number) {_FOUND}")
        if not count:
            changed = self._one(_FIRST_CHANGED)
            return f"line {changed} repeats only the id and time of that line of an earlier import"
        new = self._one("SELECT min(number) FROM lines WHERE position IS NULL")
        repeats = f"line {first} repeats" if count == 1 else f"{count:,} lines, from line {first}, repeat"
        return f"{repeats} what an earlier import stored{f', and line {new} does not' if new else ''}"

    def _refusal(self, message: str) -> FileRefused:
        # A line that cannot be read may be all that sets the file apart.
        return FileRefused(self._comparison.first_fault or message)
