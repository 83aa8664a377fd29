"""Reads a log in batches of bounded size, and says why a follower cannot go on."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from hashlib import blake2b
from typing import TypeAlias

from wowquery.errors import NotCaughtUp
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.stores.roles import Log
from wowquery.stores.values import Checkpoint, Head

BATCH_SIZE = 1000
"""Commits in one write."""
FIRST_BATCH_SIZE = 32
"""Commits to take while nothing is known of their size."""
BATCH_BYTES = 4 << 20
"""A batch ends once its events are this large."""
ALL_VERSIONS = 2**31 - 1
_PAGE = 256
_HISTORY_PAGE = 200

ReadPage: TypeAlias = Callable[[StoredCommit | None, int], Awaitable[Sequence[StoredCommit]]]
"""Gives so many commits: those after the given one, or else the first."""


class FollowerStopped(NotCaughtUp):
    """A log cannot be followed any further."""

    def for_caller(self, model: str) -> "FollowerStopped":
        """For a caller, since the text may name any tenant's commit."""
        return FollowerStopped(f"the follower of {model} has stopped: `wowquery status` says why")


class LogReplaced(FollowerStopped):
    """The log is not the one that a checkpoint was made from."""

    @classmethod
    def of(cls, model: str, sign: str) -> "LogReplaced":
        return cls(f"{sign}, so it was restored or renumbered: run `wowquery rebuild {model}`")

    def for_caller(self, model: str) -> FollowerStopped:
        return self.of(model, f"{model} has stopped: the log that it follows is not the same")


def commit_digest(commit: StoredCommit) -> str:
    identity = repr((commit.tenant, commit.id, commit.version, commit.time))
    return blake2b(identity.encode(), digest_size=8).hexdigest()


def next_size(size: int, taken: int, weight: int) -> int:
    """How many commits to ask for, now that `taken` of `size` came to `weight` bytes."""
    fitting = taken * BATCH_BYTES // weight if weight else BATCH_SIZE
    return max(min(size * 4 if taken >= size else size, fitting), 1)


async def read_in_pages(read: ReadPage, most: int) -> list[StoredCommit]:
    """A batch, read a page at a time, since the next commits may be of any size."""
    commits: list[StoredCommit] = []
    size, weight = FIRST_BATCH_SIZE, 0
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


async def read_batch(log: Log, after: int, most: int = BATCH_SIZE) -> list[StoredCommit]:
    """A batch of the commits after a position."""
    return await read_in_pages(lambda last, size: log.read(last.position if last else after, size), most)


async def read_after_checkpoint(
    model: str, log: Log, checkpoint: Checkpoint, head: Head, size: int
) -> list[StoredCommit]:
    """The batch after a checkpoint, once the log is seen to be the one that the checkpoint was made from."""
    built = "up to which its snapshots were built"
    if checkpoint.position > head.position:
        ends = f"ends at position {head.position}, before {checkpoint.position}"
        raise LogReplaced.of(model, f"the log of {model} {ends}, {built}")
    commits = await read_batch(log, max(checkpoint.position - 1, 0), size + bool(checkpoint.position))
    last = commits.pop(0) if commits and commits[0].position == checkpoint.position else None
    if last and commit_digest(last) != checkpoint.digest:
        differs = f"has another commit at position {checkpoint.position}"
        raise LogReplaced.of(model, f"the log of {model} {differs}, {built}")
    if not commits and checkpoint.position < head.position:
        raise FollowerStopped(f"the log of {model} has lost its last commits, up to position {head.position}")
    return commits


async def history_pages(
    log: Log, key: AggregateKey, after: int = 0, up_to: int = ALL_VERSIONS, page_size: int = _HISTORY_PAGE
) -> AsyncGenerator[Sequence[StoredCommit], None]:
    """Yields one aggregate's commits with versions above `after` and up to `up_to`, a page at a time.

    No page is empty. Each is a read of its own, so the pages end early if the aggregate is erased meanwhile.
    """
    while after < up_to and (page := await log.history(key, after, limit := min(page_size, up_to - after))):
        yield page
        if len(page) < limit:
            return
        after = page[-1].version
