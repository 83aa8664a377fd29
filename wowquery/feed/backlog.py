"""The commits that a generation has yet to apply."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias

from wowquery.feed.folding import Stopped, mark_of, restored
from wowquery.model.commits import StoredCommit
from wowquery.stores.values import Checkpoint, Head

BATCH = 1000
"""Commits in one transaction."""
FIRST_BATCH = 32
"""Commits to take while nothing is known of their size."""
BATCH_BYTES = 4 << 20
"""A batch ends once its events are this large."""
ALL_VERSIONS = 2**31 - 1
_PAGE = 64

Read: TypeAlias = Callable[[int, int], Awaitable[Sequence[StoredCommit]]]


def next_size(size: int, taken: int, weight: int) -> int:
    """How many commits to ask for, now that `taken` of `size` came to `weight` bytes."""
    fitting = taken * BATCH_BYTES // weight if weight else BATCH
    return max(min(size * 4 if taken >= size else size, fitting), 1)


async def read_some(read: Read, after: int, most: int) -> list[StoredCommit]:
    """Commits after a position, a page at a time, since the next ones may be of any size."""
    commits: list[StoredCommit] = []
    size, weight = FIRST_BATCH, 0
    while len(commits) < most:
        size, before = min(size, _PAGE, most - len(commits)), weight
        page = await read(commits[-1].position if commits else after, size)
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


async def backlog(
    model: str,
    checkpoint: Checkpoint,
    head: Head,
    read: Read,
    size: int = BATCH,
) -> Sequence[StoredCommit]:
    """The next batch, once the log is seen to be the one that the checkpoint was made from."""
    if checkpoint.position > head.position:
        raise _replaced(model, f"ends at position {head.position}, before {checkpoint.position}")
    commits = await read_some(read, max(checkpoint.position - 1, 0), size + 1)
    if commits and commits[0].position == checkpoint.position:
        if mark_of(commits[0]) != checkpoint.mark:
            raise _replaced(model, f"has another commit at position {checkpoint.position}")
        commits = commits[1:]
    if not commits and checkpoint.position < head.position:
        raise Stopped(f"the log of {model} has lost its last commits, up to position {head.position}")
    return commits


def _replaced(model: str, sign: str) -> Stopped:
    return Stopped(f"the log of {model} {sign}, up to which its snapshots were built, {restored(model)}")
