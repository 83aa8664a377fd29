"""Brings the commits that a target lacks from the source, at the same positions and in the same order.

Each write to the target holds whole writes of the source, of all its logs. So wherever a copy stops, commits
that were stored together are all there or all missing.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from secrets import token_hex

from msgspec.structs import replace

from wowquery.copying.log_pair import BATCH_SIZE, LogPair, commits_before
from wowquery.copying.marker import CopyFailed
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.projections.log_reading import BATCH_BYTES, FollowerStopped, commit_digest
from wowquery.projections.merged_log import (
    LogCheckpoint,
    MergedLog,
    NamedCommit,
    moved_past,
    with_log_checkpoints,
)
from wowquery.stores.roles import Write
from wowquery.stores.store import Store
from wowquery.stores.values import Checkpoint

_REFUSED_PAUSE = 0.05


class _LogBatch:
    """What one write brings to one log: the source's next commits, and what its redactions rewrote."""

    def __init__(self) -> None:
        self.commits: list[StoredCommit] = []
        self.rewritten: dict[AggregateKey, list[StoredCommit]] = {}
        """For each aggregate with a tombstone here, what the source has of it before the last one."""

    def numbered_from(self, head: int) -> list[StoredCommit]:
        """All that is to be stored, numbered as a `Write` takes it."""
        commits = self.commits
        if self.rewritten:
            # What came before an aggregate's tombstone may have been read before that replaced it.
            last = {it.key: it.position for it in commits if it.is_tombstone}
            commits = [it for it in commits if it.position >= last.get(it.key, 0)]
            commits += [it for each in self.rewritten.values() for it in each]
            commits.sort(key=lambda it: it.position)
        return [replace(it, position=it.position - head) for it in commits]


class CommitCopier:
    """Copies the commits of some logs. `positions` are the target's heads by name, which it moves on."""

    def __init__(
        self, source: Store, target: Store, pairs: Mapping[str, LogPair], positions: dict[str, int]
    ) -> None:
        self._target = target
        self._pairs = pairs
        self._positions = positions
        self._merged = MergedLog("the copy", source.logs, {name: it.source for name, it in pairs.items()})

    async def copy_up_to(self, sequence: int, advance: Callable[[int], None]) -> int:
        """Copy the writes up to a high-water mark, and count their commits. `advance` counts positions."""
        copied = 0
        async with aclosing(self._read_up_to(sequence)) as pages:
            async for page in pages:
                while page:
                    batches, taken = await self._next_write(page)
                    await self._write(batches, advance)
                    copied += sum([not it.is_tombstone for _, it in page[:taken]])
                    page = page[taken:]
        return copied

    async def _read_up_to(self, sequence: int) -> AsyncGenerator[list[NamedCommit], None]:
        """Yields the source's commits in batches, each of which is read while the last is written."""
        checkpoint = await self._checkpoint()
        reading = asyncio.create_task(self._merged.read(checkpoint, BATCH_SIZE))
        try:
            while commits := [it for it in (await reading).commits if it[1].sequence <= sequence]:
                checkpoint = moved_past(checkpoint, commits)
                reading = asyncio.create_task(self._merged.read(checkpoint, BATCH_SIZE))
                yield commits
        except FollowerStopped as error:
            raise CopyFailed("the source was restored or damaged: copy it to an empty store") from error
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)

    async def _checkpoint(self) -> Checkpoint:
        """The target's end, as a place in the source's merged log."""
        places = {
            name: LogCheckpoint(position, commit_digest(last))
            for name, position in self._positions.items()
            if position
            for last in await self._pairs[name].target.read(position - 1, 1)
        }
        return with_log_checkpoints(Checkpoint(), places)

    async def _next_write(self, commits: Sequence[NamedCommit]) -> tuple[dict[str, _LogBatch], int]:
        """The first of some commits by log, and their number: all, unless redactions bring too many more."""
        batches: dict[str, _LogBatch] = defaultdict(_LogBatch)
        rewritten = size = 0
        is_full = False
        for number, (name, commit) in enumerate(commits):
            if is_full and commit.sequence != commits[number - 1][1].sequence:
                return batches, number
            batches[name].commits.append(commit)
            if commit.is_tombstone:
                earlier = (
                    await commits_before(self._pairs[name].source, commit) if commit.is_redaction else []
                )
                batches[name].rewritten[commit.key] = earlier
                rewritten, size = rewritten + len(earlier), size + sum([len(it.events) for it in earlier])
                is_full = rewritten >= BATCH_SIZE or size >= BATCH_BYTES
        return batches, len(commits)

    async def _write(self, batches: Mapping[str, _LogBatch], advance: Callable[[int], None]) -> None:
        heads = self._positions
        writes = {
            name: Write(self._pairs[name].target, heads[name], batch.numbered_from(heads[name]), exact=True)
            for name, batch in batches.items()
        }
        await write_exactly(self._target, writes)
        for name, write in writes.items():
            heads[name] += write.commits[-1].position
            advance(write.commits[-1].position)


async def write_exactly(target: Store, writes: Mapping[str, Write]) -> None:
    """Store `exact` writes, given by their logs' names. It waits while a rebuild has reserved one."""
    for _ in range(1 + int(target.context.write_timeout / _REFUSED_PAUSE)):
        if await target.logs.write(list(writes.values()), token_hex(8)) is not None:
            return
        for name, write in writes.items():
            if (await write.log.head()).position != write.seen:
                raise appended_error(name)
        await asyncio.sleep(_REFUSED_PAUSE)
    raise CopyFailed(
        "another process keeps the target's logs from taking writes: stop it, and run this again"
    )


def appended_error(name: str) -> CopyFailed:
    """The error for a log of the target that something else wrote to during the copy."""
    return CopyFailed(
        f"another process has appended to {name} in the target: stop it, and copy to an empty store"
    )
