"""The store's format, and the document that holds each model's head and checkpoints."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from wowquery.spi import Checkpoint, StorageFailed, StoreContext
from wowquery_mongo.compiler.terms import Document
from wowquery_mongo.connection import Connection, Session, Work
from wowquery_mongo.documents import Place, model_stem
from wowquery_mongo.turns import LeasedTurn, Turn

FORMAT = 1


class Registry:
    def __init__(self, context: StoreContext, primary: Connection, queries: Connection) -> None:
        self.context = context
        self.primary = primary
        self.queries = queries
        prefix = context.properties.prefix
        self._format = primary.database[f"{prefix}format"]
        self._models = primary.database[f"{prefix}models"]
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def check_format(self) -> None:
        for found in await self.primary.read(self._format.name, [{"$match": {"version": {"$gt": FORMAT}}}]):
            raise StorageFailed(
                f"wow.stores.{self.context.name} holds stored format {found['version']}, which is newer than "
                f"this wowquery's format {FORMAT}: upgrade wowquery"
            )

    async def enrol(self, model: str) -> None:
        start: Document = {"turn": 0, "position": 0, "source": None, "generations": {}}

        async def insert(session: Session) -> None:
            await self._format.update_one(
                {"_id": "format"}, {"$max": {"version": FORMAT}}, True, session=session
            )
            await self._models.update_one({"_id": model}, {"$setOnInsert": start}, True, session=session)

        await self.primary.run(insert)

    async def find(self, model: str, *, fresh: bool = True) -> Document | None:
        connection = self.primary if fresh else self.queries
        if fresh and connection.router:
            # A router reads as of the last time that it has heard of, which this brings up to date.
            await connection.run(
                lambda session: self._models.find_one({"_id": model}, ["_id"], session=session)
            )
        return next(iter(await connection.read(self._models.name, [{"$match": {"_id": model}}])), None)

    async def generations(self, model: str, *, fresh: bool = True) -> dict[str, Document]:
        found = await self.find(model, fresh=fresh)
        return found["generations"] if found else {}

    @asynccontextmanager
    async def locked(self, model: str) -> AsyncIterator[Turn]:
        # The server has no queue, so this process's tasks wait here and only one of them keeps asking.
        async with self._locks[model], Work(self.primary) as work:
            turn = (LeasedTurn if self.primary.standalone else Turn)(
                work, self._models, model, self.context.name
            )
            try:
                await turn.begin()
                yield turn
            except BaseException:
                work.afterwards(turn.release)
                raise
            await work.step(turn.release)

    def stem(self, model: str) -> str:
        return model_stem(self.context.properties.prefix, model)

    def place(self, model: str, entry: Document) -> Place:
        stem = self.stem(model)
        return Place(f"{stem}snapshots_{entry['token']}", f"{stem}events_{entry['token']}")

    def entry(self, generations: Document, model: str, generation_id: str) -> Document:
        if (entry := generations.get(generation_id)) is None:
            raise StorageFailed(
                f"generation {generation_id} of {model} was dropped from wow.stores.{self.context.name}: "
                "restart this process to build it again"
            )
        found: Document = entry
        return found


def checkpoint_of(entry: Document) -> Checkpoint:
    return Checkpoint(int(entry["position"]), entry["mark"], entry["epoch"], entry["unkeyed"], entry["error"])


def in_entry(generation_id: str, **members: object) -> Document:
    """Members of a generation's entry, by their paths in the model's document."""
    return {f"generations.{generation_id}.{name}": value for name, value in members.items()}
