"""The collections that all of a store's models share, and the reading and updating of a model's document.

The collection `models` has one document for each model. It holds the head of the model's log, and an entry
with the checkpoint of each of its generations. So one write can move them together.
"""

from collections.abc import Collection
from itertools import compress
from typing import Any

from msgspec.structs import asdict

from wowquery import StorageFailed
from wowquery.spi.store import Checkpoint, Head, StoreContext
from wowquery_mongo.compiler.terms import Term, literal, when
from wowquery_mongo.connection import MongoConnection, fetch_all
from wowquery_mongo.documents import Document, GenerationCollections, Pipeline, collection_stem
from wowquery_mongo.monitor import OperationMonitor
from wowquery_mongo.transactions import TransactionRunner

ENTRIES = "checkpoints"
"""The field of a model's document that maps each generation's id to its *entry*: its checkpoint's fields, its
`kind` of record, whether it has `history` snapshots and `claims`, when it was `created`, and its `token`,
which ends the names of its collections."""

OFFSET = "sequenceOffset"
"""A field of the format's document, and of each model's: what is added to the server's clock to make a
write's sequence. It is missing until commits are stored whose own sequences are ahead of that clock."""


class ModelRegistry:
    """A store's connections and shared collections, through which logs and views reach the server."""

    def __init__(self, context: StoreContext, primary: MongoConnection, queries: MongoConnection) -> None:
        self.context = context
        self.primary = primary
        self.queries = queries
        prefix = context.properties.prefix
        self.format = primary.database[f"{prefix}format"]
        self.models = primary.database[f"{prefix}models"]
        self.leases = primary.database[f"{prefix}leases"]
        """Each generation's lease and time of last use. No transaction writes here, so no write waits."""
        self.erased_requests = primary.database[f"{prefix}erased_requests"]
        self.descriptions = primary.database[f"{prefix}descriptions"]
        self.set_aside = primary.database[f"{prefix}set_aside"]
        """Set-aside aggregates, by their generation's token, so that they are promoted with its rows."""
        self.monitor = OperationMonitor(primary)
        self.transactions = TransactionRunner(primary, self.models, self.monitor)

    async def read(
        self, pipeline: Pipeline, *, fresh: bool = True, collection: str | None = None
    ) -> list[Document]:
        """Run a pipeline on `collection`, or else on the models' documents.

        If `fresh`, it sees every write that has returned. If not, it goes through the queries' connection.
        """
        connection, name = self.primary if fresh else self.queries, collection or self.models.name
        if not (fresh and connection.router):
            return await connection.read(name, pipeline)
        async with connection.deadline():
            # A router reads as of the last cluster time that it has heard of. This read updates that.
            await connection.run(lambda session: self.models.find_one({}, ["_id"], session=session))
            return await connection.read(name, pipeline)

    async def find(self, models: Collection[str], *, fresh: bool = True) -> dict[str, Document]:
        """The documents of those of these models that have one, by model."""
        found = await self.read([{"$match": {"_id": {"$in": list(models)}}}], fresh=fresh)
        return {each["_id"]: each for each in found}

    async def entries(self, model: str, *, fresh: bool = True) -> dict[str, Document]:
        """The entries of a model's generations, by id."""
        found = await self.read([{"$match": {"_id": model}}], fresh=fresh)
        return entries_of(found[0] if found else None)

    async def latest_entries(self, models: Collection[str]) -> dict[str, Document]:
        """Each model's entries as the primary has them now, which a majority may not yet hold.

        Behind a router that is quicker than a snapshot, which waits for an idle shard to catch up.
        """
        pipeline: Pipeline = [{"$match": {"_id": {"$in": list(models)}}}]
        found = await self.primary.run(lambda session: fetch_all(self.models, pipeline, session, None))
        return {each["_id"]: entries_of(each) for each in found}

    async def update(self, where: Document, update: Document | Pipeline) -> bool:
        """Update the model's document that matches, and return whether one did.

        It opens no transaction, and waits while another holds the model's lock.
        """
        with self.monitor.killing_stalled_transactions():
            result = await self.primary.run(lambda it: self.models.update_one(where, update, session=it))
        return bool(result.matched_count)

    async def update_all(self, where: Document, update: Document) -> None:
        """Update every model's document that matches, waiting for their locks as `update` does."""
        with self.monitor.killing_stalled_transactions():
            await self.primary.run(lambda session: self.models.update_many(where, update, session=session))

    def stem(self, model: str) -> str:
        """The text that starts the names of a model's collections."""
        return collection_stem(self.context.properties.prefix, model)

    def log_name(self, model: str) -> str:
        return f"{self.stem(model)}commits"

    def namespace(self, name: str) -> str:
        """A collection's name with its database's, as a write to several collections needs it."""
        return f"{self.primary.database.name}.{name}"

    def entry(self, entries: Document, model: str, generation_id: str) -> Document:
        """One generation's entry. Raises `StorageFailed` if the generation was dropped."""
        if (entry := entries.get(generation_id)) is None:
            raise StorageFailed(
                f"generation {generation_id} of {model} was dropped from wow.stores.{self.context.name}: "
                "restart this process to build it again"
            )
        found: Document = entry
        return found


def entries_of(document: Document | None) -> dict[str, Document]:
    """The generations' entries in a model's document, by id."""
    return document.get(ENTRIES, {}) if document else {}


def collections_of(stem: str, entry: Document) -> GenerationCollections:
    """The names of the collections that a generation's entry points to."""
    token = entry["token"]
    return GenerationCollections(
        f"{stem}{entry['kind']}_{token}", f"{stem}history_{token}", f"{stem}claims_{token}"
    )


def collection_names(stem: str, entry: Document) -> tuple[str, ...]:
    """The names of the collections that a generation really has."""
    return tuple(compress(collections_of(stem, entry), (True, entry["history"], entry.get("claims"))))


def head_of(document: Document | None) -> Head:
    """The log's head in a model's document."""
    if document is None:
        return Head()
    return Head(int(document["position"]), int(document.get("erased", 0)), document["source"])


def checkpoint_of(entry: Document) -> Checkpoint:
    """The checkpoint in a generation's entry."""
    return Checkpoint(*[_plain_int(entry[name]) for name in Checkpoint.__struct_fields__])


def _plain_int(value: Any) -> Any:
    # The driver gives large numbers as a subclass of `int`, which JSON encoders refuse.
    return int(value) if isinstance(value, int) else value


def entry_fields(generation_id: str, **fields: object) -> Document:
    """Key these fields of a generation's entry by their dotted paths, for a filter or an update."""
    return {f"{ENTRIES}.{generation_id}.{name}": value for name, value in fields.items()}


def checkpoint_fields(generation_id: str, checkpoint: Checkpoint) -> Document:
    """The operand of a `$set` that stores a generation's checkpoint."""
    return entry_fields(generation_id, **asdict(checkpoint))


def claim_is_free_for(holder: str) -> Term:
    """A term that is true if a document's `claim` is this holder's, has run out, or is missing.

    A claim is a holder and an end time. It is a log's reservation in a model's document, and a generation's
    lease in `leases`.
    """
    return {"$or": [{"$eq": ["$claim.holder", literal(holder)]}, {"$lte": ["$claim.until", "$$NOW"]}]}


def claim_update(holder: str, seconds: float) -> Pipeline:
    """An update that takes or renews a document's claim, unless another holder has it."""
    claim = {"holder": literal(holder), "until": {"$add": ["$$NOW", int(seconds * 1000)]}}
    return [{"$set": {"claim": when(claim_is_free_for(holder), claim, "$claim")}}]


def is_claimed_by(document: Document | None, holder: str) -> bool:
    """Whether a document, as `claim_update` left it, has this holder's claim."""
    return document is not None and bool(document["claim"]["holder"] == holder)
