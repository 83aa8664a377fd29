"""The aggregates that a subscription has parked. Their commits stay in the log, and wait there for a retry.

Each is a `SetAsideRecord` of the subscription's generation, so it is stored together with the checkpoint. A
store cannot delete one of those, so they are numbered: an emptied record is used for the next aggregate.
"""

from collections.abc import Mapping
from hashlib import blake2b
from itertools import count
from typing import Final, TypeAlias

import msgspec
from msgspec import Struct

from wowquery.model.commits import StoredCommit
from wowquery.model.identifiers import DEFAULT_TENANT
from wowquery.projections.log_reading import pages_before
from wowquery.stores.roles import Log, View
from wowquery.stores.values import Checkpoint, SetAsideRecord

MOST_PARKED: Final = 10_000
"""With so many aggregates parked, the next commit that fails is tried until it succeeds."""


class Parked(Struct, frozen=True, gc=False):
    """One parked aggregate. `position` and `version` are those of its first commit that is undelivered.

    If only a redaction is undelivered, they are the position of its last commit and the version after that.
    The tombstone's position would not do, since the next redaction removes that tombstone.
    """

    log: str
    aggregate: str
    """Its `aggregate_digest`."""
    position: int
    version: int
    reason: str
    retries_done: int
    """The subscription's `retries_asked` when it last failed."""
    redacted: bool = False
    """Whether the handler has yet to be told of a redaction."""

    async def first_commit(self, log: Log) -> StoredCommit | None:
        """The commit at its `position`, or `None` if it has been erased."""
        commit = await commit_at(log, self.position)
        return commit if commit and aggregate_digest(self.log, commit) == self.aggregate else None


ParkingChanges: TypeAlias = dict[str, Parked | None]
"""New entries by `aggregate_digest`, with `None` for an aggregate that is no longer parked."""

_decode = msgspec.json.Decoder(tuple[int, Parked | None]).decode


def aggregate_digest(log: str, commit: StoredCommit) -> str:
    """Identifies the aggregate of a commit in a log, without naming it."""
    return blake2b(repr((log, *commit.key)).encode(), digest_size=16).hexdigest()


async def commit_at(log: Log, position: int) -> StoredCommit | None:
    """The commit at a position, or `None` if it has been erased."""
    return next((it for it in await log.read(position - 1, 1) if it.position == position), None)


async def parking_place(log: Log, failed: StoredCommit) -> tuple[int, int]:
    """The `position` and `version` of the entry that parks an aggregate at a commit or a tombstone."""
    place = failed.position, failed.version
    if failed.is_redaction:
        async for page in pages_before(log, failed.key, failed.position):
            place = page[-1].position, page[-1].version + 1
    return place


class ParkedList:
    """One subscription's parked aggregates, as they were at the checkpoint that was last given to `read`."""

    def __init__(self, view: View) -> None:
        self.entries: dict[str, Parked] = {}
        """By `aggregate_digest`."""
        self._numbers: dict[str, int] = {}
        self._view = view
        self._version = 0

    async def read(self, checkpoint: Checkpoint) -> None:
        """Read the list from the store, if the checkpoint says that it has changed."""
        if checkpoint.set_aside != self._version:
            records = [_decode(each) for each in await self._view.set_aside(0)]
            self.entries = {it.aggregate: it for _, it in records if it}
            self._numbers = {it.aggregate: number for number, it in records if it}
            self._version = checkpoint.set_aside

    def count_after(self, changes: Mapping[str, Parked | None]) -> int:
        """How many aggregates are parked once these changes are stored."""
        return len(self.entries) + sum([bool(it) - (key in self.entries) for key, it in changes.items()])

    def records_for(self, changes: Mapping[str, Parked | None]) -> list[SetAsideRecord]:
        """The records that store these changes."""
        return [
            SetAsideRecord((DEFAULT_TENANT, str(number)), 1, msgspec.json.encode((number, changes[key])))
            for key, number in self._numbers_for(changes).items()
        ]

    def note_stored(self, changes: Mapping[str, Parked | None], after: Checkpoint) -> None:
        """Take in changes that this process has stored, which spares reading the list again."""
        for key, number in self._numbers_for(changes).items():
            if (entry := changes[key]) is None:
                self.entries.pop(key, None)
                self._numbers.pop(key, None)
            else:
                self.entries[key], self._numbers[key] = entry, number
        self._version = after.set_aside

    def _numbers_for(self, changes: Mapping[str, Parked | None]) -> dict[str, int]:
        used = set(self._numbers.values()) if changes.keys() - self._numbers.keys() else ()
        free = (number for number in count() if number not in used)
        return {key: self._numbers[key] if key in self._numbers else next(free) for key in changes}
