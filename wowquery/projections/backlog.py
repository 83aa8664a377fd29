"""Reads a log in batches of bounded size, and says why a consumer cannot go on."""

from collections.abc import Awaitable, Callable, Sequence
from hashlib import blake2b
from typing import TypeAlias

from wowquery.errors import NotCaughtUp
from wowquery.model.commits import StoredCommit
from wowquery.stores.roles import Log
from wowquery.stores.values import Checkpoint, Head

BATCH = 1000
"""Commits in one write."""
FIRST_BATCH = 32
"""Commits to take while nothing is known of their size."""
BATCH_BYTES = 4 << 20
"""A batch ends once its events are this large."""
_PAGE = 256

ReadPage: TypeAlias = Callable[[StoredCommit | None, int], Awaitable[Sequence[StoredCommit]]]
"""Gives so many commits: those after the given one, or else the first."""


class Stopped(NotCaughtUp):
    """A log cannot be followed any further."""

    def withheld(self, model: str) -> "Stopped":
        """For a caller, since the text may name any tenant's commit."""
        return Stopped(f"the follower of {model} has stopped: `wowquery status` says why")


class Replaced(Stopped):
    """The log is not the one that a checkpoint was made from."""

    @classmethod
    def of(cls, model: str, sign: str) -> "Replaced":
        return cls(f"{sign}, so it was restored or renumbered: run `wowquery rebuild {model}`")

    def withheld(self, model: str) -> Stopped:
        return self.of(model, f"{model} has stopped: the log that it follows is not the same")


def commit_digest(commit: StoredCommit) -> str:
    identity = repr((commit.tenant, commit.id, commit.version, commit.time))
    return blake2b(identity.encode(), digest_size=8).hexdigest()


def next_size(size: int, taken: int, weight: int) -> int:
    """How many commits to ask for, now that `taken` of `size` came to `weight` bytes."""
    fitting = taken * BATCH_BYTES // weight if weight else BATCH
    return max(min(size * 4 if taken >= size else size, fitting), 1)


async def read_pages(read: ReadPage, most: int) -> list[StoredCommit]:
    """A batch, read a page at a time, since the next commits may be of any size."""
    commits: list[StoredCommit] = []
    size, weight = FIRST_BATCH, 0
    while len(commits) < most:
        size, before = min(size, _PAGE, most - len(commits)), weight
        page = await read(commits[-1] if commits else None, size)
        for commit in page:
            commits.append(commit)
            weight += len(commit.events)
            # The first may be only the one that a checkpoint is compared with.
            if weight > 2 * BATCH_BYTES and len(commits) > 1:
                return commits
        if len(page) < size:
            break
        size = next_size(size, size, weight - before)
    return commits


async def read_after(log: Log, after: int, most: int = BATCH) -> list[StoredCommit]:
    """A batch of the commits after a position."""
    return await read_pages(lambda last, size: log.read(last.position if last else after, size), most)


async def backlog(model: str, log: Log, checkpoint: Checkpoint, head: Head, size: int) -> list[StoredCommit]:
    """The batch after a checkpoint, once the log is seen to be the one that the checkpoint was made from."""
    built = "up to which its snapshots were built"
    if checkpoint.position > head.position:
        ends = f"ends at position {head.position}, before {checkpoint.position}"
        raise Replaced.of(model, f"the log of {model} {ends}, {built}")
    commits = await read_after(log, max(checkpoint.position - 1, 0), size + bool(checkpoint.position))
    last = commits.pop(0) if commits and commits[0].position == checkpoint.position else None
    if last and commit_digest(last) != checkpoint.digest:
        differs = f"has another commit at position {checkpoint.position}"
        raise Replaced.of(model, f"the log of {model} {differs}, {built}")
    if not commits and checkpoint.position < head.position:
        raise Stopped(f"the log of {model} has lost its last commits, up to position {head.position}")
    return commits
