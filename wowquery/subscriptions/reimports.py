"""Finds a subscription's place again in a log that was imported anew from its source.

A reimport drops the log's commits, and stores them again at new positions, in the source's order. So the
subscription looks for the last commit that it had passed, and delivers only what comes after that.
"""

from msgspec.structs import replace

from wowquery.model.commits import StoredCommit
from wowquery.projections.log_reading import commit_digest, log_batches
from wowquery.sources.checkpoint import SourceCheckpoint
from wowquery.stores.roles import Log
from wowquery.stores.values import Head
from wowquery.subscriptions.state import LogProgress

_LOOK_BACK = 32


async def last_commits(log: Log, position: int) -> list[StoredCommit]:
    """The last few commits that a log still has up to a position."""
    commits = await log.read(max(position - _LOOK_BACK, 0), _LOOK_BACK) if position else ()
    return [it for it in commits if it.position <= position]


def round_of(head: Head) -> int:
    """How many reimports of a log have begun."""
    return SourceCheckpoint.of(head.source).round


def is_left_by_reimport(tombstone: StoredCommit, progress: LogProgress) -> bool:
    """Whether a tombstone of an imported log only drops an old import, or repeats a move that was delivered.

    `log/tombstones.py` has their forms.
    """
    is_move = tombstone.operator is not None
    return tombstone.request_id is None or (is_move and tombstone.position <= progress.repeats_up_to)


class ReimportSearch:
    """Searches one log for the last commit that a subscription had passed, while the import goes on."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._wanted: tuple[LogProgress, int] | None = None
        self._searched_up_to = 0

    async def resumed(self, progress: LogProgress, head: Head) -> LogProgress | None:
        """The progress in the head's round, or `None` while that commit has not been imported again."""
        source = SourceCheckpoint.of(head.source)
        if source.clearing is not None:
            return None
        if not progress.last_commit:
            return replace(progress, round=source.round)
        if self._wanted != (progress, source.round):
            self._wanted, self._searched_up_to = (progress, source.round), progress.position
        async for commits in log_batches(self._log, self._searched_up_to):
            for commit in commits:
                if commit_digest(commit) == progress.last_commit:
                    return replace(progress, round=source.round, repeats_up_to=commit.position)
            self._searched_up_to = commits[-1].position
        return None
