"""Brings the commits that a target lacks from the source, at the same positions and in the same order.

Each write to the target holds whole writes of the source, of all its logs. So wherever a copy stops, commits
that were stored together are all there or all missing.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from secrets import token_hex

from msgspec.structs import replace

from wowquery.copying.log_pair import LogPair, commits_before
from wowquery.copying.marker import CopyFailed
from wowquery.copying.reading import BATCH_SIZE, batches_up_to
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.projections.log_reading import BATCH_BYTES
from wowquery.projections.merged_log import NamedCommit
from wowquery.stores.roles import Write
from wowquery.stores.store import Store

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

    def __init__(self, target: Store, pairs: Mapping[str, LogPair], positions: dict[str, int]) -> None:
        self._target = target
        self._pairs = pairs
        self._positions = positions
        self.commits = self.tombstones = 0
        """How many of each it has brought."""

    async def copy_up_to(self, sequence: int, advance: Callable[[int], None]) -> None:
        """Copy the source's writes up to a high-water mark. `advance` counts positions."""
        logs = {name: it.source for name, it in self._pairs.items()}
        async with aclosing(batches_up_to(sequence, logs, self._positions)) as pages:
            async for page in pages:
                while page:
                    batches, taken = await self._next_write(page)
                    await self._write(batches, advance)
                    del page[:taken]

    async def _next_write(self, commits: Sequence[NamedCommit]) -> tuple[dict[str, _LogBatch], int]:
        """The first commits that suit one write, by log, with what redactions bring, and their number."""
        batches: dict[str, _LogBatch] = defaultdict(_LogBatch)
        rewritten = size = 0
        for number, (name, commit) in enumerate(commits):
            is_full = rewritten >= BATCH_SIZE or size >= BATCH_BYTES
            if is_full and commit.sequence != commits[number - 1][1].sequence:
                return batches, number
            if commit.is_tombstone:
                source = self._pairs[name].source
                earlier = await commits_before(source, commit) if commit.is_redaction else []
                if commit.is_redaction and not earlier:
                    # It has been erased since, and its later commits must not stand without these.
                    continue
                batches[name].rewritten[commit.key] = earlier
                rewritten, size = rewritten + len(earlier), size + sum([len(it.events) for it in earlier])
            batches[name].commits.append(commit)
            size += len(commit.events)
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
            tombstones = sum([it.is_tombstone for it in batches[name].commits])
            self.tombstones += tombstones
            self.commits += len(batches[name].commits) - tombstones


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
