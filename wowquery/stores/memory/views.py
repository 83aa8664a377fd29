"""A model's generations."""

import time
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from wowquery.model.commits import AggregateKey
from wowquery.stores.memory.contents import Contents
from wowquery.stores.memory.database import Database, Holding, Kept
from wowquery.stores.memory.records import MemoryRecords
from wowquery.stores.values import Changes, Checkpoint, Generation, GenerationInfo


class MemoryView:
    def __init__(self, holding: Holding, generation: Generation) -> None:
        self.generation = generation
        self.snapshots = MemoryRecords(lambda: self._kept.contents, generation.snapshots)
        self.events = MemoryRecords(lambda: self._kept.contents, generation.events)
        self._holding = holding

    @property
    def _kept(self) -> Kept:
        return self._holding.kept(self.generation.id)

    async def checkpoint(self, *, fresh: bool = True) -> Checkpoint:
        return self._kept.checkpoint

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        rows = self._kept.contents.snapshots.rows
        return {key: rows[key].record for key in keys if key in rows}

    async def advance(self, since: int, changes: Changes) -> bool:
        async with self._holding.lock:
            if self._kept.checkpoint.position != since:
                return False
            self._kept.apply(changes)
            return True

    async def lease(self, holder: str, seconds: float) -> bool:
        kept, now = self._kept, time.monotonic()
        if kept.holder != holder and now < kept.held_until:
            return False
        kept.holder, kept.held_until = holder, now + seconds
        return True

    async def report(self, error: str | None) -> None:
        kept = self._kept
        kept.checkpoint, kept.used = replace(kept.checkpoint, error=error), datetime.now(UTC)


class MemoryViews:
    def __init__(self, database: Database) -> None:
        self._models = database.models

    async def view(self, generation: Generation) -> MemoryView:
        holding = self._models[generation.model]
        if generation.id not in holding.generations:
            holding.generations[generation.id] = Kept(Contents(generation))
        holding.kept(generation.id).contents.declare(generation)
        return MemoryView(holding, generation)

    async def generations(self, model: str) -> Sequence[GenerationInfo]:
        found = self._models[model].generations.items()
        return [GenerationInfo(name, kept.checkpoint, kept.used) for name, kept in found]

    async def promote(self, staged: Generation, live: Generation) -> None:
        holding = self._models[live.model]
        async with holding.lock:
            source, target = holding.kept(staged.id), holding.kept(live.id)
            source.contents.declare(live)
            target.contents = source.contents
            target.checkpoint = replace(source.checkpoint, epoch=target.checkpoint.epoch + 1)
            del holding.generations[staged.id]

    async def drop(self, model: str, generation_id: str) -> None:
        holding = self._models[model]
        async with holding.lock:
            holding.generations.pop(generation_id, None)

    async def erase(self, model: str, key: AggregateKey) -> None:
        holding = self._models[model]
        async with holding.lock:
            holding.erase(key)
