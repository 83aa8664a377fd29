"""All that a memory store holds."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

from msgspec.structs import replace

from wowquery.errors import StorageFailed
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.stores.memory.contents import Contents
from wowquery.stores.values import Changes, Checkpoint, Head


@dataclass
class Commits:
    head: Head = field(default_factory=Head)
    in_order: list[StoredCommit] = field(default_factory=list)
    by_aggregate: dict[AggregateKey, list[StoredCommit]] = field(default_factory=dict)
    by_request: dict[tuple[str, str, str], StoredCommit] = field(default_factory=dict)
    tombstones: int = 0


@dataclass
class Kept:
    """One generation."""

    contents: Contents
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    used: datetime = field(default_factory=lambda: datetime.now(UTC))
    holder: str | None = None
    held_until: float = 0.0

    def apply(self, changes: Changes) -> None:
        self.contents.write(changes.erased, changes.snapshots, changes.events)
        unkeyed = self.checkpoint.unkeyed + changes.unkeyed
        self.checkpoint = replace(
            self.checkpoint, position=changes.position, mark=changes.mark, unkeyed=unkeyed
        )


@dataclass
class Holding:
    """One model's log and generations."""

    commits: Commits = field(default_factory=Commits)
    generations: dict[str, Kept] = field(default_factory=dict)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def kept(self, generation_id: str) -> Kept:
        try:
            return self.generations[generation_id]
        except KeyError:
            raise StorageFailed(f"generation {generation_id} was dropped: open the plane again") from None

    def erase(self, key: AggregateKey) -> None:
        for kept in self.generations.values():
            kept.contents.write([key])
            kept.checkpoint = replace(kept.checkpoint, epoch=kept.checkpoint.epoch + 1)


@dataclass
class Database:
    models: defaultdict[str, Holding] = field(default_factory=lambda: defaultdict(Holding))
    loop: asyncio.AbstractEventLoop | None = None
    """That of the stores that have it open."""
    users: int = 0
