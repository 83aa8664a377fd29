"""One generation's collections."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from bson.raw_bson import RawBSONDocument
from msgspec.structs import replace
from pymongo import ReplaceOne, ReturnDocument, UpdateOne

from wowquery.spi.store import AggregateKey, Changes, Checkpoint, Generation, Loaded, Records, View
from wowquery.stores.shared.owners import OwnerLookups
from wowquery_mongo.compiler.terms import when
from wowquery_mongo.connection import Session, fetch
from wowquery_mongo.ddl import ensure
from wowquery_mongo.documents import (
    LARGEST,
    POSITION,
    RECORD,
    Document,
    EncodedChanges,
    EncodedRow,
    Pipeline,
    RowFormat,
    identity,
    numbered,
    set_aside_row,
)
from wowquery_mongo.indexes import BY_AGGREGATE, RecordIndexes
from wowquery_mongo.locator import Locator
from wowquery_mongo.records import MongoRecords
from wowquery_mongo.registry import (
    Registry,
    checkpoint_of,
    claiming,
    entries_of,
    head_of,
    in_entry,
    is_held_by,
    setting,
)
from wowquery_mongo.transactions import Requests, Transaction

_LONGEST_ERROR = 10_000
_MERGE_BYTES = 4 << 20
_LATER_ROW = [{"$replaceWith": when({"$gt": [f"${POSITION}", f"$$new.{POSITION}"]}, "$$ROOT", "$$new")}]


class MongoView(View):
    # Fetching each record's commit from the log would double the time of a read of events.

    def __init__(self, registry: Registry, generation: Generation, entries: Document) -> None:
        self.generation = generation
        self.locator = Locator(registry, generation, entries)
        self.format = RowFormat(generation.schema)
        self._registry = registry
        self._purpose = f"the {kind_of(generation)} of {generation.model}"
        owners = None if generation.snapshots is None else MongoView(registry, generation.snapshots, entries)
        self._indexes: RecordIndexes = RecordIndexes(generation.schema, owners._indexes if owners else None)
        self.records: Records = MongoRecords(self.locator, generation.schema, self._indexes)
        if owners is not None:
            self.records = OwnerLookups(self.records, owners.records, slow_joins=True)

    async def create_collections(self) -> None:
        place = self.locator.place
        await ensure(self._registry, place.records, self._indexes.planned[:1], self._purpose)
        if has_history(self.generation):
            await ensure(self._registry, place.history, [BY_AGGREGATE], f"the history of {self._purpose}")

    async def create_indexes(self) -> None:
        await self.checkpoint()
        await ensure(self._registry, self.locator.place.records, self._indexes.planned, self._purpose)

    async def checkpoint(self, *, fresh: bool = True) -> Checkpoint:
        return await self.locator.checkpoint(fresh)

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        return (await self.loaded(keys)).records

    async def loaded(self, keys: Collection[AggregateKey]) -> Loaded:
        # The tenants tell a router which shards to ask.
        wanted = {
            "_id": {"$in": [identity(*key) for key in keys]},
            "tenantId": {"$in": list({key[0] for key in keys})},
        }
        rows = [{"$match": wanted}, {"$project": {"_id": 0, "tenantId": 1, "aggregateId": 1, RECORD: 1}}]
        document, found = await self.locator.read(lambda at: {"coll": at.records, "pipeline": rows})
        records = {(each["tenantId"], each["aggregateId"]): each[RECORD] for each in found}
        return Loaded(head_of(document), checkpoint_of(entries_of(document)[self.generation.id]), records)

    async def history_snapshot(self, key: AggregateKey, version: int) -> bytes | None:
        own = {"tenantId": key[0], "aggregateId": key[1], "version": {"$lte": min(version, LARGEST)}}
        latest = [{"$match": own}, {"$sort": {"version": -1}}, {"$limit": 1}, {"$project": {RECORD: 1}}]
        _, found = await self.locator.read(lambda at: {"coll": at.history, "pipeline": latest})
        return next((each[RECORD] for each in found), None)

    async def set_aside(self, after: int) -> Sequence[bytes]:
        registry = self._registry
        async with registry.primary.deadline():
            await self.checkpoint()
            own = {"model": self.generation.model, "token": self.locator.token, POSITION: {"$gt": after}}
            pipeline: Pipeline = [{"$match": own}, {"$project": {"_id": 0, RECORD: 1}}]
            return [each[RECORD] for each in await registry.read(pipeline, of=registry.set_aside.name)]

    async def advance(self, before: Checkpoint, after: Checkpoint, changes: Changes) -> bool:
        registry, model, encoded = self._registry, self.generation.model, self.format.encode(changes)
        if after.error:
            after = replace(
                after, error=after.error.encode(errors="backslashreplace").decode()[:_LONGEST_ERROR]
            )
        move = {"$set": setting(self.generation.id, after)}

        unmoved = in_entry(
            self.generation.id, position=before.position, epoch=before.epoch, cursor=before.cursor
        )

        def set_aside() -> list[EncodedRow]:
            return [set_aside_row(model, self.locator.token, each) for each in changes.set_aside]

        async def store(transaction: Transaction) -> bool:
            self.locator.locate(entries_of(transaction.documents[model]))
            own = UpdateOne({"_id": model}, move, namespace=registry.models.full_name)
            requests = [*self.replacing(encoded), self._replacing(registry.set_aside.name, set_aside(), 0)]
            await transaction.commit([*requests, (registry.models.name, [own])])
            return True

        if (encoded.rows or encoded.history or changes.set_aside) and not registry.primary.standalone:
            moved = await registry.transactions.run([model], unmoved, store)
        else:
            async with registry.primary.deadline():
                if encoded.rows or changes.set_aside:
                    await self.checkpoint()
                    where = {"_id": model, **unmoved}
                    await self._merge(self.locator.place.records, encoded.rows, where)
                    await self._merge(registry.set_aside.name, set_aside(), where)
                moved = await registry.update({"_id": model, **unmoved}, move)
        if not moved:
            # It raises if the generation was dropped.
            await self.checkpoint()
        return bool(moved)

    async def lease(self, holder: str, seconds: float) -> bool:
        registry, own = self._registry, lease_of(self.generation.model, self.generation.id)
        claim = claiming(holder, seconds)
        async with registry.primary.deadline():
            await self.checkpoint()
            found = await registry.primary.run(
                lambda session: registry.leases.find_one_and_update(
                    own, claim, upsert=True, return_document=ReturnDocument.AFTER, session=session
                )
            )
        return is_held_by(found, holder)

    def replacing(self, changes: EncodedChanges, offset: int = 0) -> Requests:
        """For the collections that were last located. `offset` is added to the rows' positions."""
        return [self._replacing(*each, offset) for each in zip(self.locator.place, changes, strict=True)]

    def _replacing(self, name: str, rows: Sequence[EncodedRow], offset: int) -> tuple[str, list[Any]]:
        namespace = self._registry.namespace(name)
        return name, [
            ReplaceOne(address, numbered(document, position=at + offset), True, namespace=namespace)
            for address, document, at in rows
        ]

    async def _merge(self, into: str, rows: Sequence[EncodedRow], unmoved: Document) -> None:
        """With no transaction, one command checks the checkpoint and writes, however late it comes.

        A writer that died may have left later rows, and those stay.
        """
        registry = self._registry
        comment = registry.operations.comment_for(self.locator.place.records)
        for batch in _batches(rows):
            pipeline: Pipeline = [
                {"$match": unmoved},
                {"$replaceWith": {"row": {"$literal": batch}}},
                {"$unwind": "$row"},
                {"$replaceWith": {"$mergeObjects": ["$row.address", "$row.document"]}},
                {"$merge": {"into": into, "whenMatched": _LATER_ROW}},
            ]

            async def merge(session: Session, pipeline: Pipeline = pipeline) -> None:
                await fetch(registry.models, pipeline, session, comment=comment)

            await registry.primary.run(merge)


def kind_of(generation: Generation) -> str:
    return "snapshots" if generation.schema.kind == "snapshot" else "events"


def has_history(generation: Generation) -> bool:
    return generation.beside_log and generation.schema.kind == "snapshot"


def lease_of(model: str, generation_id: str) -> Document:
    return {"_id": identity(model, generation_id)}


def _batches(rows: Sequence[EncodedRow]) -> Iterator[list[dict[str, Document | RawBSONDocument]]]:
    batch: list[dict[str, Document | RawBSONDocument]] = []
    size = 0
    for address, document, position in rows:
        # With room for its id, whose characters take up to four bytes, and for the members' names.
        own = len(document) + 4 * len(address["_id"]) + 100
        if batch and size + own > _MERGE_BYTES:
            yield batch
            batch, size = [], 0
        batch.append({"address": {"_id": address["_id"]}, "document": numbered(document, position=position)})
        size += own
    if batch:
        yield batch
