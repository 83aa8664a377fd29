"""Finds a generation's collections, which a rebuild in any process may replace.

Renaming two collections and moving a checkpoint cannot be done at once, so a generation's entry points to its
collections and a rebuild moves the pointer. The old ones are then dropped, and read as empty.
"""

from collections.abc import Callable

from wowquery.spi import Call, Checkpoint, Generation, QueryFailed, StorageFailed
from wowquery_mongo.compiler.terms import Document, Pipeline
from wowquery_mongo.connection import Connection
from wowquery_mongo.documents import Place
from wowquery_mongo.registry import Registry, checkpoint_of


class Locator:
    def __init__(self, registry: Registry, generation: Generation, entry: Document) -> None:
        self.standalone = registry.primary.standalone or registry.queries.standalone
        self._registry = registry
        self._model, self._id = generation.model, generation.id
        self._place = registry.place(self._model, entry)
        self._replicated: Place | None = None

    def locate(self, generations: Document) -> tuple[Place, Checkpoint]:
        """Take note of what the primary holds."""
        entry = self._registry.entry(generations, self._model, self._id)
        self._place = self._registry.place(self._model, entry)
        return self._place, checkpoint_of(entry)

    async def checkpoint(self, fresh: bool) -> Checkpoint:
        if not fresh and (replicated := await self._on_replica()) is not None:
            return replicated
        return self.locate(await self._registry.generations(self._model))[1]

    async def source(self, fresh: bool) -> tuple[Connection, Place]:
        """A replica answers only once it points to the same collections, which it then holds whole."""
        registry = self._registry
        if not fresh and self._replicated != self._place:
            await self._on_replica()
        return (
            registry.queries if not fresh and self._replicated == self._place else registry.primary,
            self._place,
        )

    async def read(
        self, statement: Callable[[Place], tuple[str, Pipeline]], call: Call, *, query: bool = False
    ) -> list[Document]:
        while True:
            connection, place = await self.source(call.fresh)
            try:
                if found := await connection.read(*statement(place), call.timeout, query=query):
                    return found
            except (QueryFailed, StorageFailed):
                if not await self._has_left(place, call.fresh):
                    raise
            else:
                if not await self._has_left(place, call.fresh):
                    return found

    async def _has_left(self, place: Place, fresh: bool) -> bool:
        await self.checkpoint(fresh)
        return self._place != place

    async def _on_replica(self) -> Checkpoint | None:
        registry = self._registry
        if registry.queries is registry.primary:
            return None
        entry = (await registry.generations(self._model, fresh=False)).get(self._id)
        self._replicated = None if entry is None else registry.place(self._model, entry)
        return checkpoint_of(entry) if entry and self._replicated == self._place else None
