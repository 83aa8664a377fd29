"""All that a memory store holds."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any
from weakref import WeakSet

from cachetools import LRUCache
from msgspec.structs import replace
from sortedcontainers import SortedDict

from wowquery.errors import StorageFailed
from wowquery.model.commits import AggregateKey, Receipt, StoredCommit
from wowquery.stores.evaluation.conditions import EvaluationContext, Matcher
from wowquery.stores.memory.table import MemoryTable
from wowquery.stores.values import Changes, Checkpoint, Head, SetAsideRecord, StoredRow

_BATCH = 1024


class Scan:
    """Reads rows in place, and lets other tasks run between batches."""

    def __init__(self, rows: Iterator[StoredRow], matches: Matcher, run: EvaluationContext) -> None:
        self.run = run
        self._rows = rows
        self._matches = matches

    async def batches(self, wanted: int | None = None) -> AsyncIterator[list[StoredRow]]:
        """The matches, to the end of the batch that brings them to `wanted`."""
        matches, run, found = self._matches, self.run, 0
        size = _BATCH if wanted is None else min(wanted, _BATCH)
        while (wanted is None or found < wanted) and (rows := list(islice(self._rows, size))):
            batch = [row for row in rows if matches(row.keys, run)]
            found += len(batch)
            yield batch
            if len(rows) == _BATCH:
                await asyncio.sleep(0)
            size = min(2 * size, _BATCH)

    def detach(self) -> None:
        """Copy what it has yet to read, because a write is about to change it."""
        self._rows = iter(list(self._rows))
        if self.run.schema.kind == "events":
            self.run.snapshots = dict(self.run.snapshots)


class RunningScans:
    """Those of one model that are under way."""

    def __init__(self) -> None:
        self.running: WeakSet[Scan] = WeakSet()
        self.sorted: LRUCache[Hashable, list[StoredRow]] = LRUCache(4)
        """Matches in an order that no index has, kept for the next keyset page until a write."""

    def before_write(self) -> None:
        while self.running:
            self.running.pop().detach()
        if self.sorted:
            self.sorted.clear()


@dataclass
class MemoryLease:
    holder: str | None = None
    until: float = 0.0

    def admits(self, holder: str) -> bool:
        return self.holder == holder or time.monotonic() >= self.until

    def take(self, holder: str, seconds: float) -> bool:
        if admitted := self.admits(holder):
            self.holder, self.until = holder, time.monotonic() + seconds
        return admitted


@dataclass
class LogData:
    head: Head = field(default_factory=Head)
    in_order: list[StoredCommit] = field(default_factory=list)
    by_aggregate: "SortedDict[AggregateKey, list[StoredCommit]]" = field(default_factory=SortedDict)
    by_request: dict[tuple[str, str, str], StoredCommit] = field(default_factory=dict)
    tombstones: list[StoredCommit] = field(default_factory=list)
    erased_requests: dict[str, Receipt] = field(default_factory=dict)
    reservation: MemoryLease = field(default_factory=MemoryLease)


@dataclass
class GenerationData:
    """One generation."""

    table: MemoryTable
    history: "dict[AggregateKey, SortedDict[int, bytes]]" = field(default_factory=dict)
    set_aside: dict[AggregateKey, SetAsideRecord] = field(default_factory=dict)
    checkpoint: Checkpoint = field(default_factory=lambda: Checkpoint(epoch=secrets.randbits(48)))
    used: float = field(default_factory=time.monotonic)
    lease: MemoryLease = field(default_factory=MemoryLease)


@dataclass
class ModelData:
    """One model's log and generations."""

    has_log: bool = False
    description: bytes | None = None
    commits: LogData = field(default_factory=LogData)
    generations: dict[str, GenerationData] = field(default_factory=dict)
    scans: RunningScans = field(default_factory=RunningScans)

    def kept(self, generation_id: str) -> GenerationData:
        try:
            return self.generations[generation_id]
        except KeyError:
            raise StorageFailed(f"generation {generation_id} was dropped: open the plane again") from None

    def apply(self, kept: GenerationData, after: Checkpoint, changes: Changes) -> None:
        self.scans.before_write()
        for row in changes.rows:
            kept.table.put(row)
        for each in changes.history:
            kept.history.setdefault(each.key, SortedDict())[each.version] = each.record
        for record in changes.set_aside:
            kept.set_aside[record.key] = record
        kept.checkpoint = after

    def erase(self, kept: GenerationData, keys: Iterable[AggregateKey], **checkpoint: Any) -> None:
        self.scans.before_write()
        for key in keys:
            kept.table.erase(key)
            kept.history.pop(key, None)
            kept.set_aside.pop(key, None)
        kept.checkpoint = replace(kept.checkpoint, epoch=kept.checkpoint.epoch + 1, **checkpoint)


@dataclass
class MemoryDatabase:
    models: defaultdict[str, ModelData] = field(default_factory=lambda: defaultdict(ModelData))
    sequence: int = 0
    """That of the last write."""
    loop: asyncio.AbstractEventLoop | None = None
    """That of the stores that have it open."""
    users: int = 0
