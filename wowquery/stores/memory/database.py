"""The data of an in-memory store: each model's log and generations, and the scans that are reading them."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Hashable, Iterable, Iterator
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
from wowquery.stores.evaluation.joins import JoinedRows
from wowquery.stores.memory.table import MemoryTable
from wowquery.stores.values import Changes, Checkpoint, Head, SetAsideRecord, StoredRow

_BATCH = 1024


class Scan:
    """One query's pass over a table. It reads rows in place, and lets other tasks run between batches."""

    def __init__(self, rows: Iterator[StoredRow], matches: Matcher, context: EvaluationContext) -> None:
        self.context = context
        self._rows = rows
        self._matches = matches

    async def batches(self, wanted: int | None = None) -> AsyncIterator[list[StoredRow]]:
        """Yield the rows that match, and stop after the batch that brings them to `wanted`."""
        matches, context, found = self._matches, self.context, 0
        size = _BATCH if wanted is None else min(wanted, _BATCH)
        while (wanted is None or found < wanted) and (rows := list(islice(self._rows, size))):
            batch = [row for row in rows if matches(row.keys, context)]
            found += len(batch)
            yield batch
            if len(rows) == _BATCH:
                await asyncio.sleep(0)
            size = min(2 * size, _BATCH)

    def detach(self) -> None:
        """Copy the rows that it has yet to read, because a write is about to change them."""
        self._rows = iter(list(self._rows))
        if self.context.schema.kind == "events":
            self.context.snapshots = dict(self.context.snapshots)


class RunningScans:
    """The scans and joins of one model that are under way, which a write must not disturb."""

    def __init__(self) -> None:
        self.running: WeakSet[Scan | JoinedRows] = WeakSet()
        self.sorted: LRUCache[Hashable, list[StoredRow]] = LRUCache(4)
        """Matches in an order that no index has, kept for the next keyset page until a write."""

    def before_write(self) -> None:
        """Give each running scan its own copy of the rows, and forget the sorted results."""
        while self.running:
            self.running.pop().detach()
        if self.sorted:
            self.sorted.clear()


@dataclass
class MemoryLease:
    """A right that one holder has until a deadline: to build a generation, or to write to a log."""

    holder: str | None = None
    until: float = 0.0

    def is_free_for(self, holder: str) -> bool:
        return self.holder == holder or time.monotonic() >= self.until

    def take(self, holder: str, seconds: float) -> bool:
        if free := self.is_free_for(holder):
            self.holder, self.until = holder, time.monotonic() + seconds
        return free


@dataclass
class LogData:
    """One model's commits, with an index for each way in which `Log` reads them."""

    head: Head = field(default_factory=Head)
    in_order: list[StoredCommit] = field(default_factory=list)
    by_aggregate: "SortedDict[AggregateKey, list[StoredCommit]]" = field(default_factory=SortedDict)
    by_request: dict[tuple[str, str, str], StoredCommit] = field(default_factory=dict)
    tombstones: list[StoredCommit] = field(default_factory=list)
    erased_requests: "SortedDict[str, Receipt]" = field(default_factory=SortedDict)
    reservation: MemoryLease = field(default_factory=MemoryLease)


@dataclass
class MemoryClaims:
    """One generation's claims, by aggregate and by digest."""

    digests: dict[AggregateKey, frozenset[str]] = field(default_factory=dict)
    holders: dict[str, set[AggregateKey]] = field(default_factory=dict)

    def replace(self, key: AggregateKey, digests: Collection[str]) -> None:
        for digest in self.digests.pop(key, ()):
            self.holders[digest].remove(key)
            if not self.holders[digest]:
                del self.holders[digest]
        if digests:
            self.digests[key] = frozenset(digests)
        for digest in digests:
            self.holders.setdefault(digest, set()).add(key)


@dataclass
class GenerationData:
    """One generation's rows, history snapshots, set-aside records, claims and checkpoint."""

    table: MemoryTable
    history: "dict[AggregateKey, SortedDict[int, bytes]]" = field(default_factory=dict)
    set_aside: dict[AggregateKey, SetAsideRecord] = field(default_factory=dict)
    claims: MemoryClaims = field(default_factory=MemoryClaims)
    checkpoint: Checkpoint = field(default_factory=lambda: Checkpoint(epoch=secrets.randbits(48)))
    last_used: float = field(default_factory=time.monotonic)
    lease: MemoryLease = field(default_factory=MemoryLease)


@dataclass
class ModelData:
    """One model's log and generations."""

    has_log: bool = False
    description: bytes | None = None
    commits: LogData = field(default_factory=LogData)
    generations: dict[str, GenerationData] = field(default_factory=dict)
    scans: RunningScans = field(default_factory=RunningScans)

    def generation(self, generation_id: str) -> GenerationData:
        """The generation with this id. Raises `StorageFailed` if it was dropped."""
        try:
            return self.generations[generation_id]
        except KeyError:
            raise StorageFailed(f"generation {generation_id} was dropped: open the plane again") from None

    def apply(self, data: GenerationData, after: Checkpoint, changes: Changes) -> None:
        """Store changes in a generation, and move its checkpoint to `after`."""
        self.scans.before_write()
        for row in changes.rows:
            data.table.put(row)
        for each in changes.history:
            data.history.setdefault(each.key, SortedDict())[each.version] = each.record
        for record in changes.set_aside:
            data.set_aside[record.key] = record
        for key, digests in changes.claims.items():
            data.claims.replace(key, digests)
        data.checkpoint = after

    def erase(self, data: GenerationData, keys: Iterable[AggregateKey], **checkpoint: Any) -> None:
        """Remove aggregates from a generation, raise its epoch, and set these members of its checkpoint."""
        self.scans.before_write()
        for key in keys:
            data.table.erase(key)
            data.history.pop(key, None)
            data.set_aside.pop(key, None)
            data.claims.replace(key, ())
        data.checkpoint = replace(data.checkpoint, epoch=data.checkpoint.epoch + 1, **checkpoint)


@dataclass
class MemoryDatabase:
    """All the data behind one `memory://` URL, which several stores may have open."""

    models: defaultdict[str, ModelData] = field(default_factory=lambda: defaultdict(ModelData))
    sequence: int = 0
    """The sequence number of the last write."""
    loop: asyncio.AbstractEventLoop | None = None
    """The event loop of the stores that have it open."""
    open_stores: int = 0
