"""Reads several logs of one store as one, in the store's order. Projections and subscriptions follow it."""

import sys
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec.structs import replace

from wowquery.model.commits import StoredCommit
from wowquery.projections.log_reading import commit_digest, read_after_checkpoint
from wowquery.stores.roles import Log, Logs
from wowquery.stores.values import Checkpoint, Head

NamedCommit: TypeAlias = tuple[str, StoredCommit]
"""A commit, after the stored name of its log."""


class LogCheckpoint(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """How far a follower of a merged log is in one of the logs. Its fields are as those of `Checkpoint`."""

    position: int = 0
    digest: str = ""
    erased: int = 0

    @property
    def erased_up_to(self) -> int:
        """The position up to which every tombstone has been applied."""
        return max(self.position, self.erased)


_decode = msgspec.json.Decoder(dict[str, LogCheckpoint]).decode
_position = attrgetter("position")


def is_merged(checkpoint: Checkpoint) -> bool:
    """Whether a checkpoint is a merged log's, and has left its start."""
    return checkpoint.digest.startswith("{")


def log_checkpoints(checkpoint: Checkpoint) -> dict[str, LogCheckpoint]:
    """Where a merged log's checkpoint is in each log, by stored name. A log that it lacks is at its start."""
    return _decode(checkpoint.digest) if checkpoint.digest else {}


def positions_of(checkpoint: Checkpoint) -> dict[str, int]:
    """The position that a merged log's checkpoint has in each log, by stored name."""
    return {name: each.position for name, each in log_checkpoints(checkpoint).items()}


def has_taken(positions: Mapping[str, int], wanted: Mapping[str, int]) -> bool:
    """Whether a follower at these positions has taken each log up to the wanted one."""
    return all(positions.get(name, 0) >= position for name, position in wanted.items())


def lacks_erasures(checkpoint: Checkpoint, heads: Mapping[str, Head]) -> bool:
    """Whether any of these logs has a tombstone that a checkpoint has not applied."""
    places = log_checkpoints(checkpoint)
    return any(head.erased > places.get(name, LogCheckpoint()).erased_up_to for name, head in heads.items())


def with_log_checkpoints(checkpoint: Checkpoint, logs: Mapping[str, LogCheckpoint]) -> Checkpoint:
    """The checkpoint of a merged log that is at these places."""
    position = sum([each.position for each in logs.values()])
    return replace(checkpoint, position=position, digest=msgspec.json.encode(logs).decode())


def moved_past(checkpoint: Checkpoint, commits: Iterable[NamedCommit]) -> Checkpoint:
    """A merged log's checkpoint after these commits, which are the next ones."""
    logs = log_checkpoints(checkpoint)
    for name, last in dict(commits).items():
        logs[name] = LogCheckpoint(last.position, commit_digest(last), logs.get(name, LogCheckpoint()).erased)
    return with_log_checkpoints(checkpoint, logs)


def merged_head(heads: Iterable[Head]) -> Head:
    """The head of a merged log whose logs have these heads."""
    return Head(sum([head.position for head in heads]))


class MergedBatch(NamedTuple):
    """The next commits of a merged log, tombstones too, and each log's head from before the read."""

    commits: list[NamedCommit]
    heads: dict[str, Head]


class _ReadAhead(NamedTuple):
    """Commits of one log that were read after a position. They hold until that log has another tombstone."""

    after: int
    erased: int
    commits: list[StoredCommit]


class MergedLog:
    """Some logs of one store, by their stored names. Each follower has one of its own.

    A position in it is the sum of the positions in its logs, so a lag is a number of commits, and the store's
    poll gives its head. A checkpoint's `digest` identifies the last commit that was taken from each log.

    `follower` names what follows it, for errors.
    """

    def __init__(self, follower: str, store: Logs, logs: Mapping[str, Log]) -> None:
        self.logs = dict(sorted(logs.items()))
        self._follower = follower
        self._store = store
        self._ahead: dict[str, _ReadAhead] = {}

    async def heads(self) -> dict[str, Head]:
        """The head of each log."""
        return dict(zip(self.logs, await self._store.heads(list(self.logs)), strict=True))

    async def head(self) -> Head:
        """The end of the merged log, as far as it can be seen without waiting for writes under way."""
        return merged_head((await self.heads()).values())

    async def verify(self, checkpoint: Checkpoint) -> None:
        """Raise `FollowerStopped` unless each log is still the one that a checkpoint was made from."""
        self._ahead.clear()
        places = log_checkpoints(checkpoint)
        for name, head in (await self.heads()).items():
            await self._read_after(name, places.get(name, LogCheckpoint()), head, 1)

    async def read(self, checkpoint: Checkpoint, size: int) -> MergedBatch:
        """Read about `size` commits after a checkpoint. The batch never ends inside a write.

        Raises `FollowerStopped` if a log was replaced.
        """
        up_to, places = await self._high_water_mark(), log_checkpoints(checkpoint)
        heads = await self.heads()
        pages = {
            name: await self._page(name, places.get(name, LogCheckpoint()), head, size)
            for name, head in heads.items()
        }
        # The order is known only as far as the first page that ends before its log does.
        # What is past `size` is left out of that, or each call would read on, however little was taken.
        ends = {name: page[:size][-1] for name, page in pages.items() if page}
        up_to = min(
            [up_to, *(it.sequence for name, it in ends.items() if it.position < heads[name].position)]
        )
        commits: list[NamedCommit] = []
        for name, page in pages.items():
            head = heads[name]
            while page and page[-1].sequence <= up_to and page[-1].position < head.position:
                place = LogCheckpoint(page[-1].position, commit_digest(page[-1]))
                page += await self._read_after(name, place, head, size)
            commits += [(name, it) for it in page if it.sequence <= up_to and it.position <= head.position]
        # The sort is stable, so the commits of one write stay ordered by model, then by position.
        commits.sort(key=_sequence)
        if len(commits) > size:
            del commits[bisect_right(commits, _sequence(commits[size - 1]), key=_sequence) :]
        return MergedBatch(commits, heads)

    async def _high_water_mark(self) -> int:
        if len(self.logs) == 1:
            return sys.maxsize
        return await self._store.high_water_mark(list(self.logs))

    async def _page(self, name: str, place: LogCheckpoint, head: Head, size: int) -> list[StoredCommit]:
        """The next commits of one log: those that an earlier batch read and left, or else new ones."""
        ahead, page = self._ahead.pop(name, None), []
        if place.position == head.position:
            return []
        if ahead and ahead.erased == head.erased and ahead.after <= place.position < head.position:
            page = ahead.commits[bisect_right(ahead.commits, place.position, key=_position) :]
        if not (page and await self._still_holds(name, page[-1])):
            page = await self._read_after(name, place, head, size)
        self._ahead[name] = _ReadAhead(place.position, head.erased, page)
        return page

    async def _still_holds(self, name: str, commit: StoredCommit) -> bool:
        """Whether a log has a commit that was read earlier, which a restore may have taken away."""
        return list(await self.logs[name].read(commit.position - 1, 1)) == [commit]

    async def _read_after(self, name: str, place: LogCheckpoint, head: Head, size: int) -> list[StoredCommit]:
        checkpoint = Checkpoint(place.position, place.digest)
        return await read_after_checkpoint(name, self.logs[name], checkpoint, head, size, self._follower)


def in_store_order(commits: Sequence[NamedCommit]) -> list[NamedCommit]:
    """Commits of any of a store's logs, sorted into the store's order."""
    return sorted(commits, key=lambda each: (each[1].sequence, each[0], each[1].position))


def _sequence(each: NamedCommit) -> int:
    return each[1].sequence
