"""`memory://` is private to its plane. `memory://name` is shared by name until the process ends."""

import asyncio
import time
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from wowquery.errors import SettingsError
from wowquery.model.commits import AggregateKey, StoredCommit
from wowquery.stores.memory.database import GenerationData, MemoryDatabase, ModelData
from wowquery.stores.memory.log import MemoryLogs
from wowquery.stores.memory.records import MemoryRecords
from wowquery.stores.memory.table import MemoryTable
from wowquery.stores.roles import Logs, View, Views
from wowquery.stores.store import Store, StoreContext
from wowquery.stores.values import Changes, Checkpoint, Generation, GenerationInfo

_SHARED: dict[tuple[str, str], MemoryDatabase] = {}


class MemoryStore(Store):
    in_memory = True

    def __init__(self, context: StoreContext) -> None:
        super().__init__(context)
        name = context.properties.url.reveal().partition("://")[2]
        private = MemoryDatabase()
        self._database = _SHARED.setdefault((name, context.properties.prefix), private) if name else private
        self._open = False

    async def open(self) -> None:
        database, loop = self._database, asyncio.get_running_loop()
        if database.loop is not loop:
            if database.users:
                raise SettingsError(
                    f"wow.stores.{self.context.name} is in memory and is open on another event loop: "
                    "close that plane first, or use SQLite"
                )
            database.loop = loop
        database.users += 1
        self._open = True

    async def close(self) -> None:
        self._database.users -= self._open
        self._open = False

    @property
    def logs(self) -> Logs:
        return MemoryLogs(self._database, self.context)

    @property
    def views(self) -> Views:
        return MemoryViews(self._database)


class MemoryView(View):
    def __init__(self, holding: ModelData, generation: Generation) -> None:
        self.generation = generation
        self.records = MemoryRecords(holding, generation)
        self._holding = holding

    @property
    def _kept(self) -> GenerationData:
        return self._holding.kept(self.generation.id)

    async def create_indexes(self) -> None:
        self._kept.table.declare(self.generation.schema)

    async def checkpoint(self, *, fresh: bool = True) -> Checkpoint:
        return self._kept.checkpoint

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        rows = self._kept.table.rows
        return {key: rows[key].record for key in keys if key in rows}

    async def history_snapshot(self, key: AggregateKey, version: int) -> bytes | None:
        if (history := self._kept.history.get(key)) and (count := history.bisect_right(version)):
            return history.peekitem(count - 1)[1]
        return None

    async def set_aside(self, after: int) -> Sequence[bytes]:
        return [each.record for each in self._kept.set_aside.values() if each.position > after]

    async def advance(self, before: Checkpoint, after: Checkpoint, changes: Changes) -> bool:
        found = self._kept.checkpoint
        if (found.position, found.epoch, found.cursor) != (before.position, before.epoch, before.cursor):
            return False
        self._holding.apply(self._kept, after, changes)
        return True

    async def lease(self, holder: str, seconds: float) -> bool:
        return self._kept.lease.take(holder, seconds)


class MemoryViews(Views):
    def __init__(self, database: MemoryDatabase) -> None:
        self._models = database.models

    async def view(self, generation: Generation) -> MemoryView:
        holding = self._models[generation.model]
        if generation.id not in holding.generations:
            holding.generations[generation.id] = GenerationData(MemoryTable(generation.schema))
        return MemoryView(holding, generation)

    async def generations(self, model: str) -> Sequence[GenerationInfo]:
        found = sorted(self._models[model].generations.items())
        return [GenerationInfo(id, kept.checkpoint, time.monotonic() - kept.used) for id, kept in found]

    async def checkpoints(self, generations: Sequence[Generation]) -> Sequence[Checkpoint | None]:
        return [kept.checkpoint if kept else None for kept in map(self._find, generations)]

    async def touch(self, generations: Sequence[Generation]) -> None:
        for kept in filter(None, map(self._find, generations)):
            kept.used = time.monotonic()

    async def promote(self, staged: Generation, live: Generation) -> bool:
        holding = self._models[live.model]
        source, target = holding.kept(staged.id), holding.kept(live.id)
        new, old = source.checkpoint, target.checkpoint
        if not new.can_replace(old):
            return False
        holding.scans.before_write()
        source.table.declare(live.schema)
        target.table, target.history, target.set_aside = source.table, source.history, source.set_aside
        target.checkpoint = replace(new, epoch=old.epoch + 1)
        return await self.drop(live.model, staged.id)

    async def drop(self, model: str, generation_id: str) -> bool:
        self._models[model].scans.before_write()
        self._models[model].generations.pop(generation_id, None)
        return True

    async def erase(self, model: str, generation_id: str, tombstones: Sequence[StoredCommit]) -> None:
        holding = self._models[model]
        if kept := holding.generations.get(generation_id):
            passed = kept.checkpoint.erased_up_to
            if keys := [each.key for each in tombstones if each.position > passed]:
                holding.erase(kept, keys, erased=tombstones[-1].position)

    async def scrub(self, model: str, erased: int) -> None:
        pass

    def _find(self, generation: Generation) -> GenerationData | None:
        return self._models[generation.model].generations.get(generation.id)
