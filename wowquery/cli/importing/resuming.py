"""Decides which of a file's lines are stored already, and which earlier import this one resumes.

The statements here match lines with commits in the tables of `comparison`. A file is refused if it repeats
stored lines and it is unclear whether those are meant as the same commits.
"""

from typing import Any, NamedTuple

from wowquery.cli.importing.comparison import ComparisonDatabase
from wowquery.cli.importing.input_file import FileRefused
from wowquery.cli.importing.request_ids import may_be_line_hash, named_import_id, parse_line_request_id
from wowquery.projections.log_reading import BATCH_SIZE, read_batch
from wowquery.repository import Repository

_MAX_INTERLEAVED = 5 * BATCH_SIZE
"""How many commits of other writers may stand between two batches of one import."""

# The imports of which every commit is this file's line in the same place, the one that got furthest first.
_MATCHING_IMPORTS = """
SELECT import_id, max(commits.ordinal), max(commits.position) FROM commits
LEFT JOIN lines ON lines.ordinal = commits.ordinal AND lines.digest = commits.digest
WHERE import_id = coalesce(?, import_id)
GROUP BY import_id HAVING count(lines.ordinal) = count(*) ORDER BY 2 DESC, 3 DESC
"""
# Each _FIND statement sets the position of the lines whose commits it finds.
_FIND_IN_IMPORT = """
UPDATE lines SET position = commits.position FROM commits
WHERE import_id = ? AND commits.ordinal = lines.ordinal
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
AND CASE WHEN lines.position IS NULL AND digest NOT NULL THEN matches(text, stored) END
"""
_SET_ERASED_APART = (
    "DELETE FROM erased WHERE ordinal IN (SELECT ordinal FROM lines WHERE position NOT NULL)",
    "DELETE FROM lines WHERE ordinal IN (SELECT ordinal FROM erased)",
)
# The first line that has the place, the aggregate and the time of an imported commit, but other content.
_FIRST_CHANGED = """
SELECT min(number) FROM commits JOIN lines USING (ordinal, key_and_time)
WHERE lines.position IS NULL AND NOT own_id
"""
_FROM_FOUND = "FROM lines WHERE position NOT NULL AND NOT own_id"
_FROM_ERASED = "FROM erased WHERE form NOT NULL"


class ImportFlags(NamedTuple):
    """The command's flags for a file that partly repeats stored lines, or has lines of erased aggregates."""

    skip_stored: bool = False
    new: str | None = None
    """The NAME of `--new`, which makes every line a new commit."""
    skip_erased: bool = False


class ResumePlan:
    """Which lines an import skips, and which earlier import the other lines continue. Call `decide` first."""

    def __init__(
        self, repository: Repository[Any], comparison: ComparisonDatabase, *, all_timed: bool
    ) -> None:
        self.import_id: str | None = None
        """The import to continue, if there is one."""
        self.erased = 0
        """How many lines are skipped because their aggregates were erased."""
        self._log = repository.log
        self._comparison = comparison
        self._scalar, self._execute = comparison.scalar, comparison.database.execute
        self._all_timed = all_timed
        """Whether every line without a request id gives a time."""

    async def decide(self, flags: ImportFlags) -> None:
        """Find each stored line's commit, or raise `FileRefused` if the flags leave the file in doubt."""
        named_id = None if flags.new is None else named_import_id(flags.new)
        self._execute(_FIND_BY_REQUEST, (named_id is None,))
        self.import_id = await self._import_to_resume(named_id)
        self._execute(_FIND_IN_IMPORT, (self.import_id,))
        if named_id is not None:
            if self.import_id is None and self._scalar("SELECT 1 FROM commits WHERE import_id = ?", named_id):
                raise self._refusal(f"the import named {flags.new!r} stored other lines: give another name")
            self.import_id = named_id
        await self._leave_out_erased(flags)
        if named_id is not None:
            return
        in_doubt = (
            self._has_gap()
            or self._scalar(_FIRST_CHANGED) is not None
            or await self._diverges_from_line_hashes()
        )
        if self._scalar("SELECT 1 FROM lines WHERE position IS NULL AND digest NOT NULL"):
            in_doubt |= self._execute(_FIND_BY_CONTENT).rowcount > 0
            in_doubt |= self._execute(_FIND_OUTDATED).rowcount > 0
        # With nothing new in it, a file whose lines all have times can only mean the commits that are stored.
        is_exact_repeat = self._all_timed and not self._scalar("SELECT 1 FROM lines WHERE position IS NULL")
        if in_doubt and not (is_exact_repeat or flags.skip_stored):
            raise self._refusal(self._doubt_message())

    def skipped(self, first: int, last: int) -> set[int]:
        """The ordinals from `first` to `last` that are not to be appended.

        Lines that give a request id are never among them: the log itself skips those that it has.
        """
        selects = (
            f"SELECT ordinal {lines} AND ordinal BETWEEN ? AND ?" for lines in (_FROM_FOUND, _FROM_ERASED)
        )
        return {ordinal for select in selects for (ordinal,) in self._execute(select, (first, last))}

    async def _leave_out_erased(self, flags: ImportFlags) -> None:
        """Skip the lines of erased aggregates, or refuse the file for them.

        Nothing is left to compare such a line with, so none is stored without a request id of its own.
        """
        for statement in _SET_ERASED_APART:
            self._execute(statement)
        self.erased = self._scalar(f"SELECT count(*) {_FROM_ERASED}")
        if not flags.skip_erased and (number := await self._comparison.first_unknown_erased(self.import_id)):
            raise FileRefused(
                f"line {number}: its aggregate was erased or redacted, and the line may repeat what was "
                "removed. Leave out all such lines with --skip-erased, or give each new line a requestId."
            )

    async def _import_to_resume(self, named_id: str | None) -> str | None:
        """The id of the import that got furthest, of those that stored nothing but lines of this file."""
        for import_id, last, position in self._execute(_MATCHING_IMPORTS, (named_id,)).fetchmany(10):
            if not await self._stored_more(import_id, last, position):
                return str(import_id)
        return None

    async def _stored_more(self, import_id: str, last: int, position: int) -> bool:
        """Whether an import stored a line after `last`, which is then of an aggregate that the file lacks."""
        end = min(position + _MAX_INTERLEAVED, self._comparison.head)
        while position < end and (commits := await read_batch(self._log, position)):
            for commit in commits:
                id = parse_line_request_id(commit.request_id) if commit.position <= end else None
                is_later = id and id.import_id == import_id and id.ordinal > last
                if is_later and not self._scalar(
                    "SELECT 1 FROM redacted WHERE position = ?", commit.position
                ):
                    return True
            position = commits[-1].position
        return False

    def _has_gap(self) -> bool:
        """Whether a line that is not stored comes before one that is."""
        last = self._scalar(f"SELECT max(ordinal) {_FROM_FOUND}")
        return bool(self._scalar("SELECT 1 FROM lines WHERE position IS NULL AND ordinal < ?", last))

    async def _diverges_from_line_hashes(self) -> bool:
        """Whether the file starts as one that was stored with line hashes, and then goes another way."""
        position = self._scalar(f"SELECT max(position) {_FROM_FOUND}")
        if self.import_id or not position or not self._scalar("SELECT 1 FROM lines WHERE position IS NULL"):
            return False
        return any(may_be_line_hash(commit.request_id) for commit in await self._log.read(position, 1))

    def _doubt_message(self) -> str:
        return (
            f"{self._describe_overlap()}. This is neither that file nor one that goes on from it, "
            "so say which is meant:\n"
            "  --skip-stored  What is repeated is the same commit: store only the other lines. A corrected\n"
            "                 line is one more commit, and does not replace the stored one.\n"
            "  --new NAME     All are new commits: store every line. NAME is any word for this file."
        )

    def _describe_overlap(self) -> str:
        """Say which lines repeat stored ones."""
        count = self._scalar(f"SELECT count(*) {_FROM_FOUND}")
        first = self._scalar(f"SELECT min(number) {_FROM_FOUND}")
        if not count:
            changed = self._scalar(_FIRST_CHANGED)
            return f"line {changed} repeats only the id and time of that line of an earlier import"
        new = self._scalar("SELECT min(number) FROM lines WHERE position IS NULL")
        repeats = f"line {first} repeats" if count == 1 else f"{count:,} lines, from line {first}, repeat"
        return f"{repeats} what an earlier import stored{f', and line {new} does not' if new else ''}"

    def _refusal(self, message: str) -> FileRefused:
        # A line that cannot be read may be all that sets the file apart.
        return FileRefused(self._comparison.first_fault or message)
