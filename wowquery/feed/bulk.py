"""Writes a stream of commits in order, in batches."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Sequence

from wowquery.errors import InvalidCommit, StorageFailed, WowError
from wowquery.feed.backlog import BATCH, BATCH_BYTES
from wowquery.feed.drafts import Draft
from wowquery.feed.writer import Writer, attempt
from wowquery.model.commits import Appended, Commit


async def append_all(
    writer: Writer, check: Callable[[Commit], Draft], commits: Iterable[Commit] | AsyncIterable[Commit]
) -> Appended:
    if not isinstance(commits, Iterable | AsyncIterable):
        raise InvalidCommit.at(
            "commits", "invalid-value", f"is of type {type(commits).__name__}: give a list"
        )
    done = stored = 0
    most = BATCH
    try:
        async for drafts in _batches(
            commits if isinstance(commits, AsyncIterable) else _each(commits), check
        ):
            while part := drafts[:most]:
                try:
                    taken, new, refusal = await _write(writer, part)
                except StorageFailed:
                    if len(part) == 1:
                        raise
                    # The store may have refused so many at once, or just one of them.
                    most = len(part) // 2
                    continue
                done, stored = done + taken, stored + new
                if refusal is not None:
                    raise refusal
                del drafts[:taken]
    except WowError as error:
        error.stored, error.reason = done, str(error)
        error.args = (f"{error} ({_prefix(done)})",)
        raise
    except Exception as error:
        error.add_note(_prefix(done))
        raise
    return Appended(stored, done - stored)


async def _write(writer: Writer, drafts: Sequence[Draft]) -> tuple[int, int, WowError | None]:
    """How many it took before any refusal, how many of those were new, and the refusal."""
    taken, refusal = 0, None
    async with writer.batch({draft.key for draft in drafts}, drafts) as batch:
        for draft in drafts:
            outcome = await attempt(batch, draft)
            if isinstance(outcome, WowError):
                refusal = outcome
                break
            taken += 1
    return taken, len(batch.commits), refusal


async def _each(commits: Iterable[Commit]) -> AsyncIterator[Commit]:
    for commit in commits:
        yield commit


async def _batches(
    commits: AsyncIterable[Commit], check: Callable[[Commit], Draft]
) -> AsyncIterator[list[Draft]]:
    """If the stream fails, all that came before is yielded first."""
    batch: list[Draft] = []
    size = 0
    try:
        async for commit in commits:
            batch.append(draft := check(commit))
            size += len(draft.events.json)
            if len(batch) == BATCH or size >= BATCH_BYTES:
                yield batch
                batch, size = [], 0
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def _prefix(length: int) -> str:
    return f"append_all stopped at commit {length + 1}; the {length} before it are stored"
