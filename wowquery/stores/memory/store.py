"""The in-memory store and its `Views` role. Its `Logs` role is in `log`, and its queries in `records`."""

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
    """A store that keeps everything in Python objects, for tests and demos.

    `memory://` is private to its plane. `memory://name` is shared by name until the process ends.
    """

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
            if database.open_stores:
                raise SettingsError(
                    f"wow.stores.{self.context.name} is in memory and is open on another event loop: "
                    "close that plane first, or use SQLite"
                )
            database.loop = loop
        database.open_stores += 1
        self._open = True

    async def close(self) -> None:
        self._database.open_stores -= self._open
        self._open = False

    @property
    def logs(self) -> Logs:
        return MemoryLogs(self._database, self.context)

    @property
    def views(self) -> Views:
        return MemoryViews(self._database)


class MemoryView(View):
    """A handle on one generation in memory. It looks the data up on each call, to notice a drop."""

    def __init__(self, model_data: ModelData, generation: Generation) -> None:
        self.generation = generation
        self.records = MemoryRecords(model_data, generation)
        self._model_data = model_data

    @property
    def _data(self) -> GenerationData:
        return self._model_data.generation(self.generation.id)

    async def create_indexes(self) -> None:
        self._data.table.add_indexes(self.generation.schema)

    async def checkpoint(self, *, fresh: bool = True) -> Checkpoint:
        return self._data.checkpoint

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        rows = self._data.table.rows
        return {key: rows[key].record for key in keys if key in rows}

    async def history_snapshot(self, key: AggregateKey, version: int) -> bytes | None:
        if (history := self._data.history.get(key)) and (count := history.bisect_right(version)):
            return history.peekitem(count - 1)[1]
        return None

    async def claimants(self, digests: Collection[str]) -> Mapping[str, Sequence[AggregateKey]]:
        holders = self._data.claims.holders
        return {digest: sorted(holders[digest]) for digest in digests if digest in holders}

    async def set_aside(self, after: int) -> Sequence[bytes]:
        return [each.record for each in self._data.set_aside.values() if each.position > after]

    async def advance(self, before: Checkpoint, after: Checkpoint, changes: Changes) -> bool:
        found = self._data.checkpoint
        if (found.position, found.epoch, found.cursor) != (before.position, before.epoch, before.cursor):
            return False
        self._model_data.apply(self._data, after, changes)
        return True

    async def lease(self, holder: str, seconds: float) -> bool:
        return self._data.lease.take(holder, seconds)


class MemoryViews(Views):
    """The generations of a `MemoryDatabase`. Nothing here suspends, so each call is atomic."""

    def __init__(self, database: MemoryDatabase) -> None:
        self._models = database.models

    async def view(self, generation: Generation) -> MemoryView:
        model_data = self._models[generation.model]
        if generation.id not in model_data.generations:
            model_data.generations[generation.id] = GenerationData(MemoryTable(generation.schema))
        return MemoryView(model_data, generation)

    async def generations(self, model: str) -> Sequence[GenerationInfo]:
        found = sorted(self._models[model].generations.items())
        return [GenerationInfo(id, data.checkpoint, time.monotonic() - data.last_used) for id, data in found]

    async def checkpoints(self, generations: Sequence[Generation]) -> Sequence[Checkpoint | None]:
        return [data.checkpoint if data else None for data in map(self._find, generations)]

    async def touch(self, generations: Sequence[Generation]) -> None:
        for data in filter(None, map(self._find, generations)):
            data.last_used = time.monotonic()

    async def promote(self, staged: Generation, live: Generation) -> bool:
        model_data = self._models[live.model]
        source, target = model_data.generation(staged.id), model_data.generation(live.id)
        new, old = source.checkpoint, target.checkpoint
        if not new.can_replace(old):
            return False
        model_data.scans.before_write()
        source.table.add_indexes(live.schema)
        target.table, target.history, target.set_aside = source.table, source.history, source.set_aside
        target.claims = source.claims
        target.checkpoint = replace(new, epoch=old.epoch + 1)
        return await self.drop(live.model, staged.id)

    async def drop(self, model: str, generation_id: str) -> bool:
        self._models[model].scans.before_write()
        self._models[model].generations.pop(generation_id, None)
        return True

    async def erase(self, model: str, generation_id: str, tombstones: Sequence[StoredCommit]) -> None:
        model_data = self._models[model]
        if data := model_data.generations.get(generation_id):
            erased_up_to = data.checkpoint.erased_up_to
            if keys := [each.key for each in tombstones if each.position > erased_up_to]:
                model_data.erase(data, keys, erased=tombstones[-1].position)

    async def scrub(self, model: str, erased: int) -> None:
        """There are no files to overwrite."""

    def _find(self, generation: Generation) -> GenerationData | None:
        return self._models[generation.model].generations.get(generation.id)
