"""One log in the source and in the target, and the comparison of the two.

The source may be live, and the target behind it. So the two may differ in the aggregates that the source has
erased or redacted since, and in nothing else.
"""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from wowquery.copying.reading import BATCH_SIZE
from wowquery.model.commits import REDACTION, AggregateKey, StoredCommit
from wowquery.projections.log_reading import (
    pages_before,
    read_batch,
    tombstone_pages,
    tombstones_of,
)
from wowquery.stores.roles import Log


@dataclass
class LogPair:
    """The logs of one name in both stores."""

    name: str
    source: Log
    target: Log

    async def first_difference(self, after: int, up_to: int, advance: Callable[[int], None]) -> int | None:
        """The position of a difference past `after`, given the target's head. `advance` counts positions."""
        while after < up_to:
            ours, theirs = await asyncio.gather(
                read_batch(self.source, after, BATCH_SIZE), read_batch(self.target, after, BATCH_SIZE)
            )
            end = min([up_to, *(each[-1].position for each in (ours, theirs) if each)])
            ours, theirs = ([it for it in each if it.position <= end] for each in (ours, theirs))
            if ours != theirs and (found := await self._first_unexplained({*ours} ^ {*theirs}, up_to)):
                return found
            advance(end - after)
            after = end
        return None

    async def first_difference_in_redacted(self, after: int, up_to: int) -> int | None:
        """The same, in the earlier commits of the aggregates that were redacted past `after`."""
        async for page in tombstone_pages(self.target, after):
            for redaction in (it for it in page if it.is_redaction):
                ours, theirs = [await commits_before(log, redaction) for log in (self.source, self.target)]
                if found := await self._first_unexplained({*ours} ^ {*theirs}, up_to):
                    return found
        return None

    async def _first_unexplained(self, differing: Iterable[StoredCommit], head: int) -> int | None:
        """The first position of those commits that no tombstone of the source, past `head`, will replace."""
        replaced: set[AggregateKey] = set()
        for commit in sorted(differing, key=lambda it: it.position):
            if commit.key not in replaced:
                if not any(it.position > head for it in await tombstones_of(self.source, commit.key)):
                    return commit.position
                replaced.add(commit.key)
        return None


async def commits_before(log: Log, redaction: StoredCommit) -> list[StoredCommit]:
    """What a log now has of a redacted aggregate at earlier positions, with the tombstone of an erasure."""
    pages = pages_before(log, redaction.key, redaction.position, after=REDACTION)
    return [it async for page in pages for it in page]
