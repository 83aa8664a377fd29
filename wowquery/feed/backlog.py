"""The commits that a generation has yet to apply."""

from collections.abc import Awaitable, Callable, Sequence

from wowquery.feed.folding import Stopped, mark_of, restored
from wowquery.model.commits import StoredCommit
from wowquery.stores.values import Checkpoint, Head

BATCH = 1000
"""Commits in one transaction."""
ALL_VERSIONS = 2**31 - 1


async def backlog(
    model: str,
    checkpoint: Checkpoint,
    head: Head,
    read: Callable[[int, int], Awaitable[Sequence[StoredCommit]]],
    size: int = BATCH,
) -> Sequence[StoredCommit]:
    """The next batch, once the log is seen to be the one that the checkpoint was made from."""
    if checkpoint.position > head.position:
        raise _replaced(model, f"ends at position {head.position}, before {checkpoint.position}")
    commits = await read(max(checkpoint.position - 1, 0), size + 1)
    if commits and commits[0].position == checkpoint.position:
        if mark_of(commits[0]) != checkpoint.mark:
            raise _replaced(model, f"has another commit at position {checkpoint.position}")
        commits = commits[1:]
    if not commits and checkpoint.position < head.position:
        raise Stopped(f"the log of {model} has lost its last commits, up to position {head.position}")
    return commits


def _replaced(model: str, sign: str) -> Stopped:
    return Stopped(f"the log of {model} {sign}, up to which its snapshots were built, {restored(model)}")
