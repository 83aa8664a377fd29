"""Reads a log in batches and pages of bounded size.

`read_after_checkpoint` also checks that the log is still the one that a generation was built from, and raises
`FollowerStopped` if not.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from hashlib import blake2b
from typing import TypeAlias

from wowquery.errors import NotCaughtUp
from wowquery.model.commits import REDACTION, AggregateKey, CommitHeader, StoredCommit
from wowquery.stores.roles import Log, Logs
from wowquery.stores.values import Checkpoint, Head

BATCH_SIZE = 1000
"""The most commits in one batch."""
FIRST_BATCH_SIZE = 32
"""Commits to take while nothing is known of their size."""
BATCH_BYTES = 4 << 20
"""A batch ends once its events are this large."""
ALL_VERSIONS = 2**31 - 1
"""A version, or a number of commits, above that of any aggregate."""
_LARGEST_PAGE = 256
_HISTORY_PAGE = 200

ReadPage: TypeAlias = Callable[[StoredCommit | None, int], Awaitable[Sequence[StoredCommit]]]
"""Reads up to a number of commits: those after the given one, or with `None` the first."""


class FollowerStopped(NotCaughtUp):
    """A follower cannot go any further until someone mends the cause. Reads of its model are refused."""

    def for_caller(self, model: str) -> "FollowerStopped":
        """The error to show an untrusted caller, since this one's text may name any tenant's commit."""
        return FollowerStopped(f"the follower of {model} has stopped: `wowquery status` says why")


class LogReplaced(FollowerStopped):
    """The log was restored or renumbered, so it is not the one that a checkpoint was made from."""

    @classmethod
    def of(cls, model: str, evidence: str) -> "LogReplaced":
        """The error for a model, with what showed that a log was replaced and the way out."""
        return cls(f"{evidence}, so it was restored or renumbered: run `wowquery rebuild {model}`")

    def for_caller(self, model: str) -> FollowerStopped:
        return self.of(model, f"{model} has stopped: the log that it follows is not the same")


class BatchSize:
    """How many commits to take next. It aims at `BATCH_BYTES`, and shrinks after a failure."""

    def __init__(self, first: int, most: int) -> None:
        self.commits = min(first, most)
        self._most = most

    def halve(self, failed: int) -> None:
        """After a batch of `failed` commits could not be stored, take half as many."""
        self.commits = max(failed // 2, 1)

    def adjust(self, asked: int, taken: int, total_bytes: int) -> None:
        """Learn from a batch that had `taken` of the `asked` commits. A full one lets it grow fourfold."""
        fitting = taken * BATCH_BYTES // total_bytes if total_bytes else self._most
        self.commits = max(min(asked * 4 if taken >= asked else asked, fitting, self._most), 1)


async def read_in_pages(read: ReadPage, most: int) -> list[StoredCommit]:
    """Read a batch of up to `most` commits, which ends early if their events grow too large.

    It is read in pages that start small, since the size of the next commits is not known.
    """
    commits: list[StoredCommit] = []
    page_size, total_bytes = BatchSize(FIRST_BATCH_SIZE, _LARGEST_PAGE), 0
    while len(commits) < most:
        size, before = min(page_size.commits, most - len(commits)), total_bytes
        page = await read(commits[-1] if commits else None, size)
        for commit in page:
            commits.append(commit)
            total_bytes += len(commit.events)
            # At least two, as `read_after_checkpoint` uses the first only to verify the log.
            if total_bytes > 2 * BATCH_BYTES and len(commits) > 1:
                return commits
        if len(page) < size:
            break
        page_size.adjust(size, size, total_bytes - before)
    return commits


async def read_batch(log: Log, after: int, most: int = BATCH_SIZE) -> list[StoredCommit]:
    """Read a batch of the commits after a position."""
    return await read_in_pages(lambda last, size: log.read(last.position if last else after, size), most)


async def log_batches(log: Log, after: int) -> AsyncGenerator[list[StoredCommit], None]:
    """Yield the commits after a position, a batch at a time, up to the log's end. No batch is empty."""
    while commits := await read_batch(log, after):
        yield commits
        after = commits[-1].position


async def read_after_checkpoint(
    model: str, log: Log, checkpoint: Checkpoint, head: Head, size: int, follower: str | None = None
) -> list[StoredCommit]:
    """Read a batch of up to `size` commits after a checkpoint.

    Raises `LogReplaced` if the log ends before the checkpoint or has another commit there, and
    `FollowerStopped` if commits before its head are gone. `follower` names the checkpoint's model, if that is
    not the log's.
    """
    built = f"up to which {follower} was built" if follower else "up to which its snapshots were built"
    if checkpoint.position > head.position:
        ends = f"ends at position {head.position}, before {checkpoint.position}"
        raise LogReplaced.of(follower or model, f"the log of {model} {ends}, {built}")
    commits = await read_batch(log, max(checkpoint.position - 1, 0), size + bool(checkpoint.position))
    last = commits.pop(0) if commits and commits[0].position == checkpoint.position else None
    if last and commit_digest(last) != checkpoint.digest:
        differs = f"has another commit at position {checkpoint.position}"
        raise LogReplaced.of(follower or model, f"the log of {model} {differs}, {built}")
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


async def pages_before(
    log: Log, key: AggregateKey, position: int, after: int = 0
) -> AsyncGenerator[list[StoredCommit], None]:
    """As `history_pages`, for the commits that are before a position in the log."""
    async for page in history_pages(log, key, after):
        if earlier := [it for it in page if it.position < position]:
            yield earlier
        if len(earlier) < len(page):
            return


async def tombstones_of(log: Log, key: AggregateKey) -> list[StoredCommit]:
    """An aggregate's tombstones: that of its last redaction, and that of its id's last erasure."""
    return [it for it in await log.history(key, REDACTION - 1, 2) if it.is_tombstone]


async def last_redaction(log: Log, key: AggregateKey) -> StoredCommit | None:
    """The tombstone of an aggregate's last redaction, if it has had one."""
    return next((it for it in await log.history(key, REDACTION - 1, 1) if it.is_redaction), None)


async def all_heads(logs: Logs) -> dict[str, Head]:
    """The head of every log in a store, by its stored name."""
    names = [name for name in await logs.names() if await logs.has_log(name)]
    return dict(zip(names, await logs.heads(names), strict=True)) if names else {}


async def read_tenant(
    log: Log, after: tuple[str, str, int], up_to: int, most: int = BATCH_SIZE
) -> list[StoredCommit]:
    """Read a batch of one tenant's commits, aggregate by aggregate, that come after (tenant, id, version)."""

    async def read(last: StoredCommit | None, size: int) -> Sequence[StoredCommit]:
        page = await log.histories((*last.key, last.version) if last else after, up_to, size)
        return [commit for commit in page if commit.tenant == after[0]]

    return await read_in_pages(read, most)


async def tombstone_pages(log: Log, after: int) -> AsyncGenerator[Sequence[StoredCommit], None]:
    """Yields the log's tombstones after a position, a page at a time. No page is empty."""
    while page := await log.tombstones(after, BATCH_SIZE):
        yield page
        if len(page) < BATCH_SIZE:
            return
        after = page[-1].position


def commit_digest(commit: StoredCommit | CommitHeader) -> str:
    """A short digest of a commit's key, version and time. A checkpoint keeps it to recognise its log."""
    identity = repr((commit.tenant, commit.id, commit.version, commit.time))
    return blake2b(identity.encode(), digest_size=8).hexdigest()
