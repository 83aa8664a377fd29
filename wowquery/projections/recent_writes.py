"""Says which aggregates were written between two checkpoints of a generation.

The count cache and live queries ask, so that a write in one tenant leaves the others' answers alone. Nothing
is kept or read until they do. Whenever it is not certain, the answer is `None`: anything may have changed.
"""

import asyncio
from collections.abc import Mapping, Sequence

from wowquery.errors import WowError
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.projections.log_reading import commit_digest
from wowquery.projections.merged_log import LogCheckpoint, log_checkpoints
from wowquery.stores.roles import Log
from wowquery.stores.values import Checkpoint

MOST_KEPT = 10_000
"""The most commits of one log that are remembered."""
LONGEST_GAP = 2_000
"""The most commits that are read from a log for one answer."""
_READ_AHEAD = 64
"""Commits that are read beyond those wanted, so that this process's next write follows on from them."""
_READ_SECONDS = 0.5
"""A copy goes on answering while the log's store is away, and must not wait long for that."""

_Place = Checkpoint | LogCheckpoint


class RecentCommits:
    """The keys of an unbroken run of one log's latest commits. All the log's followers share it."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._first = 0
        """The position of the first commit. Position 0 has a stand-in, whose digest is empty."""
        self._keys: list[AggregateKey] = []
        self._digests: list[str | None] = []
        """What a checkpoint at each position has, so that one of a restored log is not believed."""
        self._added_since_asked = 0
        self._reading = asyncio.Lock()

    def known_between(self, earlier: _Place, later: _Place) -> list[AggregateKey] | None:
        """The key of each commit after one place and up to another, if they are all remembered."""
        self._added_since_asked = 0
        if not (self._holds(earlier) and self._holds(later)):
            return None
        return self.keys_at(earlier.position, later.position)

    def keys_at(self, after: int, up_to: int) -> list[AggregateKey] | None:
        """As `known_between`, by positions alone. So it is only a hint: the log may have been restored."""
        if not self._first <= after <= up_to <= self._last:
            return None
        return self._keys[after - self._first + 1 : up_to - self._first + 1]

    async def between(self, earlier: _Place, later: _Place) -> list[AggregateKey] | None:
        """As `known_between`, but those that are missing are read from the log, unless they are many."""
        async with self._reading:
            if (known := self.known_between(earlier, later)) is not None:
                return known
            goes_on = self._holds(earlier) and self._last < later.position
            first = self._last if goes_on else earlier.position
            if 0 < later.position - first <= LONGEST_GAP:
                await self._read(first, later.position - first + _READ_AHEAD)
            return self.known_between(earlier, later)

    def add_own(self, seen: Checkpoint, offset: int, commits: Sequence[StoredCommit]) -> None:
        """Remember a write of this process, which spares reading it back.

        It was prepared at the checkpoint `seen`, and its commits took the positions after `offset`.
        """
        if not (self._keys and commits and offset == self._last and self._holds(seen)):
            return
        self._added_since_asked += len(commits)
        if self._added_since_asked > MOST_KEPT:
            self._keys, self._digests = [], []
            return
        self._keys += [(each.tenant, each.id) for each in commits]
        self._digests += [*[None] * (len(commits) - 1), commit_digest(commits[-1])]
        self._trim()

    @property
    def _last(self) -> int:
        return self._first + len(self._keys) - 1

    def _holds(self, place: _Place) -> bool:
        index = place.position - self._first
        return 0 <= index < len(self._digests) and self._digests[index] == place.digest

    async def _read(self, first: int, more: int) -> None:
        """Read the commit at a position and some after it, as far as no erasure has left a gap."""
        headers = await self._log.headers(max(first - 1, 0), more + 1)
        keys: list[AggregateKey] = [] if first else [("", "")]
        digests: list[str | None] = [] if first else [""]
        for each in headers:
            if each.position != first + len(keys):
                break
            keys.append((each.tenant, each.id))
            digests.append(commit_digest(each))
        if not keys:
            return
        if self._holds(LogCheckpoint(first, digests[0] or "")):
            self._keys[first - self._first :], self._digests[first - self._first :] = keys, digests
        else:
            self._first, self._keys, self._digests = first, keys, digests
        self._trim()

    def _trim(self) -> None:
        if len(self._keys) > MOST_KEPT:
            dropped = len(self._keys) - MOST_KEPT * 3 // 4
            del self._keys[:dropped], self._digests[:dropped]
            self._first += dropped


class RecentWrites:
    """What was written between two checkpoints of one generation, as the keys of its logs' commits.

    A projection's rows are in the tenants of those commits, but have other ids.
    """

    def __init__(self) -> None:
        self.is_merged = False
        """Whether the generation is a projection's."""
        self._logs: Mapping[str, RecentCommits] = {}

    def follow(self, log: RecentCommits) -> None:
        """Say that the generation holds the records of one log's aggregates."""
        self._logs = {"": log}

    def follow_merged(self, logs: Mapping[str, RecentCommits]) -> None:
        """Say that the generation is a projection of these logs, by their stored names."""
        self._logs, self.is_merged = logs, True

    def add_own(self, seen: Checkpoint, offset: int, commits: Sequence[StoredCommit]) -> None:
        """As `RecentCommits.add_own`, for a generation that follows one log."""
        for log in self._logs.values():
            log.add_own(seen, offset, commits)

    def keys_at(self, log: str, after: int, up_to: int) -> list[AggregateKey] | None:
        """As `RecentCommits.keys_at`, for one of a projection's logs."""
        return self._logs[log].keys_at(after, up_to)

    def known_between(self, earlier: Checkpoint, later: Checkpoint) -> list[AggregateKey] | None:
        """As `between`, but it is also `None` if a log would have to be read."""
        if (steps := self._steps(earlier, later)) is None:
            return None
        written: list[AggregateKey] = []
        for log, start, end in steps:
            if (keys := log.known_between(start, end)) is None:
                return None
            written += keys
        return written

    async def between(self, earlier: Checkpoint, later: Checkpoint) -> list[AggregateKey] | None:
        """The keys that were written after one checkpoint and up to another, or `None` if in doubt."""
        if (known := self.known_between(earlier, later)) is not None:
            return known
        try:
            async with asyncio.timeout(_READ_SECONDS):
                for log, start, end in self._steps(earlier, later) or ():
                    if await log.between(start, end) is None:
                        return None
        except (WowError, TimeoutError):
            return None
        return self.known_between(earlier, later)

    def _steps(
        self, earlier: Checkpoint, later: Checkpoint
    ) -> list[tuple[RecentCommits, _Place, _Place]] | None:
        """Each log in which two checkpoints differ, with both places. `None` if more than that differs."""
        if earlier == later:
            return []
        if not (self._logs and only_commits_between(earlier, later)):
            return None
        if not self.is_merged:
            return [(self._logs[""], earlier, later)]
        starts, ends = log_checkpoints(earlier), log_checkpoints(later)
        steps: list[tuple[RecentCommits, _Place, _Place]] = []
        for name, log in self._logs.items():
            start, end = starts.get(name, LogCheckpoint()), ends.get(name, LogCheckpoint())
            if start.erased != end.erased:
                return None
            if start != end:
                steps.append((log, start, end))
        return steps


def only_commits_between(one: Checkpoint, other: Checkpoint) -> bool:
    """Whether two checkpoints are live, with no erasure, rebuild or set-aside aggregate between them."""
    return (
        one.epoch == other.epoch
        and one.erased == other.erased
        and one.set_aside == other.set_aside
        and one.cursor is other.cursor is one.error is other.error is None
    )
