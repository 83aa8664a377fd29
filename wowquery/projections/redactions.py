"""Gives a generation the rows of redacted aggregates again.

A redaction's tombstone removes its aggregate from every generation, as an erasure's does. But the aggregate's
commits are still in the log, rewritten, at positions that a follower has passed. So a batch that has such a
tombstone also takes that aggregate's whole history.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.projections.log_reading import BATCH_BYTES, BATCH_SIZE, pages_before
from wowquery.projections.set_aside import moved_to_position
from wowquery.stores.roles import Log
from wowquery.stores.values import Changes

CACHE_TRUSTED_FOR = 0.5
"""Seconds after a process has read a checkpoint in which its named queries answer from cached runs. A
redaction of a run returns no sooner than this after its write. At the default interval, polls renew it."""


@dataclass
class RedactedHistories:
    """The commits of the aggregates that are redacted in one batch."""

    commits: list[StoredCommit] = field(default_factory=list)
    redacted_at: dict[AggregateKey, int] = field(default_factory=dict)
    """The position of each aggregate's tombstone."""
    ends_at: int | None = None
    """The position of the last tombstone that was taken, if more would have made the batch too large."""

    @classmethod
    async def read(cls, log: Log, batch: Sequence[StoredCommit], up_to: int | None = None) -> Self:
        """Read the histories for a batch's redactions, each up to a position, or else up to its tombstone."""
        found, size = cls(), 0
        for tombstone in (it for it in batch if it.is_redaction):
            async for page in pages_before(log, tombstone.key, (up_to or tombstone.position) + 1):
                found.commits += page
                size += sum([len(it.events) for it in page])
            found.redacted_at[tombstone.key] = tombstone.position
            if len(found.commits) >= BATCH_SIZE or size >= BATCH_BYTES:
                found.ends_at = tombstone.position
                break
        return found

    def within(self, batch: Sequence[StoredCommit]) -> list[StoredCommit]:
        """The first part of a batch, whose redactions these are."""
        return [it for it in batch if self.ends_at is None or it.position <= self.ends_at]

    def with_batch(self, batch: Sequence[StoredCommit]) -> list[StoredCommit]:
        """What a batch has to project: these histories, and those of its commits that are not in them."""
        own, redacted_at = [it for it in batch if not it.is_tombstone], self.redacted_at
        if not redacted_at:
            return own
        return [*self.commits, *(it for it in own if it.position > redacted_at.get(it.key, 0))]

    def move_to_tombstones(self, changes: Changes, *, is_copy: bool) -> None:
        """Give what was made of these histories the tombstones' positions, so that it counts as later.

        Beside the log, rows keep their own, by which a store may find their commits.
        """
        if not (redacted_at := self.redacted_at):
            return
        for row in changes.rows if is_copy else ():
            key = row.keys["tenantId"], row.keys["aggregateId"]
            if row.position < (position := redacted_at.get(key, 0)):
                row.position, row.commit_position = position, row.position
        changes.set_aside = [
            moved_to_position(it, max(it.position, redacted_at.get(it.key, 0))) for it in changes.set_aside
        ]
