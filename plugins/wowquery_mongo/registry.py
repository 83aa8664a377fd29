"""The documents that hold each model's head and its generations' checkpoints."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import asdict

from wowquery import StorageFailed
from wowquery.spi.store import Checkpoint, Head, StoreContext
from wowquery_mongo.compiler.terms import Term, literal, when
from wowquery_mongo.connection import Connection
from wowquery_mongo.documents import Document, Pipeline, Place, model_stem
from wowquery_mongo.monitor import Operations
from wowquery_mongo.transactions import Transactions

ENTRIES = "checkpoints"
"""The member of a model's document that has an entry for each generation, by its id."""


class Registry:
    def __init__(self, context: StoreContext, primary: Connection, queries: Connection) -> None:
        self.context = context
        self.primary = primary
        self.queries = queries
        prefix = context.properties.prefix
        self.format = primary.database[f"{prefix}format"]
        self.models = primary.database[f"{prefix}models"]
        self.leases = primary.database[f"{prefix}leases"]
        """No transaction writes to it, so nothing that does waits for one."""
        self.erased_requests = primary.database[f"{prefix}erased_requests"]
        self.descriptions = primary.database[f"{prefix}descriptions"]
        self.set_aside = primary.database[f"{prefix}set_aside"]
        """A generation's are found by its token, so a swap moves them with its collections."""
        self.operations = Operations(primary)
        self.transactions = Transactions(primary, self.models, self.operations)

    async def read(self, pipeline: Pipeline, *, fresh: bool = True, of: str | None = None) -> list[Document]:
        """Of a collection, or the models' documents. If `fresh`, it sees every write that has returned."""
        connection, name = self.primary if fresh else self.queries, of or self.models.name
        if not (fresh and connection.router):
            return await connection.read(name, pipeline)
        async with connection.deadline():
            # A router reads as of the last time that it has heard of, which this brings up to date.
            await connection.run(lambda session: self.models.find_one({}, ["_id"], session=session))
            return await connection.read(name, pipeline)

    async def find(self, models: Collection[str], *, fresh: bool = True) -> dict[str, Document]:
        found = await self.read([{"$match": {"_id": {"$in": list(models)}}}], fresh=fresh)
        return {each["_id"]: each for each in found}

    async def entries(self, model: str, *, fresh: bool = True) -> dict[str, Document]:
        found = await self.read([{"$match": {"_id": model}}], fresh=fresh)
        return entries_of(found[0] if found else None)

    async def update(self, where: Document, update: Document | Pipeline) -> bool:
        """Change one model's document if it matches, with no transaction. It waits while one has the lock."""
        with self.operations.ending_stalled():
            result = await self.primary.run(lambda it: self.models.update_one(where, update, session=it))
        return bool(result.matched_count)

    async def update_all(self, where: Document, update: Document) -> None:
        with self.operations.ending_stalled():
            await self.primary.run(lambda session: self.models.update_many(where, update, session=session))

    def stem(self, model: str) -> str:
        return model_stem(self.context.properties.prefix, model)

    def log_name(self, model: str) -> str:
        return f"{self.stem(model)}commits"

    def namespace(self, name: str) -> str:
        return f"{self.primary.database.name}.{name}"

    def entry(self, entries: Document, model: str, generation_id: str) -> Document:
        if (entry := entries.get(generation_id)) is None:
            raise StorageFailed(
                f"generation {generation_id} of {model} was dropped from wow.stores.{self.context.name}: "
                "restart this process to build it again"
            )
        found: Document = entry
        return found


def entries_of(document: Document | None) -> dict[str, Document]:
    return document.get(ENTRIES, {}) if document else {}


def place_of(stem: str, entry: Document) -> Place:
    return Place(f"{stem}{entry['kind']}_{entry['token']}", f"{stem}history_{entry['token']}")


def collections_of(stem: str, entry: Document) -> tuple[str, ...]:
    place = place_of(stem, entry)
    return place if entry["history"] else (place.records,)


def head_of(document: Document | None) -> Head:
    if document is None:
        return Head()
    return Head(int(document["position"]), int(document.get("erased", 0)), document["source"])


def checkpoint_of(entry: Document) -> Checkpoint:
    return Checkpoint(*[_plain(entry[name]) for name in Checkpoint.__struct_fields__])


def _plain(value: Any) -> Any:
    """The driver gives large numbers as a subclass of `int`, which JSON encoders refuse."""
    return int(value) if isinstance(value, int) else value


def in_entry(generation_id: str, **members: object) -> Document:
    """Members of a generation's entry, by their paths in the model's document."""
    return {f"{ENTRIES}.{generation_id}.{name}": value for name, value in members.items()}


def setting(generation_id: str, checkpoint: Checkpoint) -> Document:
    return in_entry(generation_id, **asdict(checkpoint))


def is_free_for(holder: str) -> Term:
    """Whether a document's `claim` is the holder's, has run out, or is missing."""
    return {"$or": [{"$eq": ["$claim.holder", literal(holder)]}, {"$lte": ["$claim.until", "$$NOW"]}]}


def claiming(holder: str, seconds: float) -> Pipeline:
    claim = {"holder": literal(holder), "until": {"$add": ["$$NOW", int(seconds * 1000)]}}
    return [{"$set": {"claim": when(is_free_for(holder), claim, "$claim")}}]


def is_held_by(document: Document | None, holder: str) -> bool:
    return document is not None and bool(document["claim"]["holder"] == holder)
