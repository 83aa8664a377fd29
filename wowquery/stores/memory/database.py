"""All that a memory store holds."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace
from sortedcontainers import SortedDict

from wowquery.errors import StorageFailed
from wowquery.model.commits import AggregateKey, Receipt, StoredCommit
from wowquery.stores.memory.scans import Scans
from wowquery.stores.memory.table import Table
from wowquery.stores.values import Changes, Checkpoint, Head, SetAsideRecord


@dataclass
class Lease:
    holder: str | None = None
    until: float = 0.0

    def admits(self, holder: str) -> bool:
        return self.holder == holder or time.monotonic() >= self.until

    def take(self, holder: str, seconds: float) -> bool:
        if admitted := self.admits(holder):
            self.holder, self.until = holder, time.monotonic() + seconds
        return admitted


@dataclass
class Commits:
    head: Head = field(default_factory=Head)
    in_order: list[StoredCommit] = field(default_factory=list)
    by_aggregate: "SortedDict[AggregateKey, list[StoredCommit]]" = field(default_factory=SortedDict)
    by_request: dict[tuple[str, str, str], StoredCommit] = field(default_factory=dict)
    tombstones: list[StoredCommit] = field(default_factory=list)
    erased_requests: dict[str, Receipt] = field(default_factory=dict)
    reservation: Lease = field(default_factory=Lease)


@dataclass
class Kept:
    """One generation."""

    table: Table
    history: "dict[AggregateKey, SortedDict[int, bytes]]" = field(default_factory=dict)
    set_aside: dict[AggregateKey, SetAsideRecord] = field(default_factory=dict)
    checkpoint: Checkpoint = field(default_factory=lambda: Checkpoint(epoch=secrets.randbits(48)))
    used: float = field(default_factory=time.monotonic)
    lease: Lease = field(default_factory=Lease)


@dataclass
class Holding:
    """One model's log and generations."""

    has_log: bool = False
    description: bytes | None = None
    commits: Commits = field(default_factory=Commits)
    generations: dict[str, Kept] = field(default_factory=dict)
    scans: Scans = field(default_factory=Scans)

    def kept(self, generation_id: str) -> Kept:
        try:
            return self.generations[generation_id]
        except KeyError:
            raise StorageFailed(f"generation {generation_id} was dropped: open the plane again") from None

    def apply(self, kept: Kept, after: Checkpoint, changes: Changes) -> None:
        self.scans.before_write()
        for row in changes.rows:
            kept.table.put(row)
        for each in changes.history:
            kept.history.setdefault(each.key, SortedDict())[each.version] = each.record
        for record in changes.set_aside:
            kept.set_aside[record.key] = record
        kept.checkpoint = after

    def erase(self, kept: Kept, keys: Iterable[AggregateKey], **checkpoint: Any) -> None:
        self.scans.before_write()
        for key in keys:
            kept.table.erase(key)
            kept.history.pop(key, None)
            kept.set_aside.pop(key, None)
        kept.checkpoint = replace(kept.checkpoint, epoch=kept.checkpoint.epoch + 1, **checkpoint)


@dataclass
class Database:
    models: defaultdict[str, Holding] = field(default_factory=lambda: defaultdict(Holding))
    sequence: int = 0
    """That of the last write."""
    loop: asyncio.AbstractEventLoop | None = None
    """That of the stores that have it open."""
    users: int = 0
