"""The store's `View` role: writes and loads the rows of one generation, and moves its checkpoint."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from bson.raw_bson import RawBSONDocument
from msgspec.structs import replace
from pymongo import DeleteOne, ReplaceOne, ReturnDocument, UpdateOne

from wowquery.spi.store import (
    AggregateKey,
    Changes,
    Checkpoint,
    Generation,
    HistorySnapshot,
    Loaded,
    Records,
    View,
)
from wowquery.stores.shared.owners import OwnerLookups
from wowquery_mongo.compiler.terms import when
from wowquery_mongo.connection import Session, fetch_all
from wowquery_mongo.ddl import ensure_collection
from wowquery_mongo.documents import (
    DIGESTS,
    MAX_NUMBER,
    POSITION,
    RECORD,
    Document,
    EncodedChanges,
    EncodedRow,
    Pipeline,
    RowEncoder,
    aggregate_filters,
    compound_id,
    set_aside_row,
    with_numbers,
)
from wowquery_mongo.indexes import BY_AGGREGATE, CLAIM_INDEXES, RecordIndexes
from wowquery_mongo.locator import CollectionLocator
from wowquery_mongo.records import MongoRecords
from wowquery_mongo.registry import (
    ModelRegistry,
    checkpoint_fields,
    checkpoint_of,
    claim_update,
    entries_of,
    entry_fields,
    head_of,
    is_claimed_by,
)
from wowquery_mongo.transactions import ModelLockTransaction, WriteRequests

_MAX_ERROR_LENGTH = 10_000
_MERGE_BYTES = 4 << 20
_KEEP_LATER_ROW = [{"$replaceWith": when({"$gt": [f"${POSITION}", f"$$new.{POSITION}"]}, "$$ROOT", "$$new")}]
"""For `$merge`: of the stored row and the new one, keep that with the higher position."""


class MongoView(View):
    """One generation: its records, perhaps history snapshots and claims, and a checkpoint.

    A batch of rows is stored with its checkpoint in one transaction. A standalone server has none, so there
    the rows are written first and the checkpoint last.

    An event record holds its own copy of the events: fetching them from the log would double a read's time.
    """

    def __init__(self, registry: ModelRegistry, generation: Generation, entries: Document) -> None:
        self.generation = generation
        self.locator = CollectionLocator(registry, generation, entries)
        self._encoder = RowEncoder(generation.schema)
        self._registry = registry
        self._purpose = f"the {kind_of(generation)} of {generation.model}"
        snapshots = (
            None if generation.snapshots is None else MongoView(registry, generation.snapshots, entries)
        )
        self._indexes: RecordIndexes = RecordIndexes(
            generation.schema, snapshots._indexes if snapshots else None
        )
        self.records: Records = MongoRecords(self.locator, generation.schema, self._indexes)
        if snapshots is not None:
            self.records = OwnerLookups(self.records, snapshots.records, slow_joins=True)

    async def create_collections(self) -> None:
        """Create or check the collections, with only the key's index. A build makes the others last."""
        collections = self.locator.collections
        await ensure_collection(self._registry, collections.records, self._indexes.planned[:1], self._purpose)
        if has_history(self.generation):
            await ensure_collection(
                self._registry, collections.history, [BY_AGGREGATE], f"the history of {self._purpose}"
            )
        if has_claims(self.generation):
            # Not sharded, since a digest does not say which shard to ask.
            purpose = f"the unique values of {self.generation.model}"
            await ensure_collection(self._registry, collections.claims, CLAIM_INDEXES, purpose, shards=False)

    async def create_indexes(self) -> None:
        # Reading the checkpoint finds the current collections.
        await self.checkpoint()
        await ensure_collection(
            self._registry, self.locator.collections.records, self._indexes.planned, self._purpose
        )

    async def checkpoint(self, *, fresh: bool = True) -> Checkpoint:
        return await self.locator.checkpoint(fresh)

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        return (await self.load_with_head(keys)).records

    async def load_with_head(self, keys: Collection[AggregateKey]) -> Loaded:
        """Load snapshots with the log's head and the checkpoint, all from one read."""
        # The tenants tell a router which shards to ask.
        wanted = {
            "_id": {"$in": [compound_id(*key) for key in keys]},
            "tenantId": {"$in": list({key[0] for key in keys})},
        }
        rows = [{"$match": wanted}, {"$project": {"_id": 0, "tenantId": 1, "aggregateId": 1, RECORD: 1}}]
        document, found = await self.locator.read(lambda names: {"coll": names.records, "pipeline": rows})
        records = {(each["tenantId"], each["aggregateId"]): each[RECORD] for each in found}
        return Loaded(head_of(document), checkpoint_of(entries_of(document)[self.generation.id]), records)

    async def history_snapshot(self, key: AggregateKey, version: int) -> bytes | None:
        wanted = {"tenantId": key[0], "aggregateId": key[1], "version": {"$lte": min(version, MAX_NUMBER)}}
        latest = [{"$match": wanted}, {"$sort": {"version": -1}}, {"$limit": 1}, {"$project": {RECORD: 1}}]
        _, found = await self.locator.read(lambda names: {"coll": names.history, "pipeline": latest})
        return next((each[RECORD] for each in found), None)

    async def history_snapshots(self, keys: Collection[AggregateKey]) -> Sequence[HistorySnapshot]:
        shown = {"tenantId": 1, "aggregateId": 1, "version": 1, RECORD: 1}
        wanted = [{"$match": {"$or": aggregate_filters(keys)}}, {"$project": shown}]
        _, found = await self.locator.read(lambda names: {"coll": names.history, "pipeline": wanted})
        return [
            HistorySnapshot((it["tenantId"], it["aggregateId"]), int(it["version"]), it[RECORD])
            for it in found
        ]

    async def claimants(self, digests: Collection[str]) -> Mapping[str, Sequence[AggregateKey]]:
        claims, wanted = claims_pipeline(digests), set(digests)
        _, found = await self.locator.read(lambda names: {"coll": names.claims, "pipeline": claims})
        claimants: dict[str, list[AggregateKey]] = {}
        for tenant, id, held in sorted((it["tenantId"], it["aggregateId"], it[RECORD]) for it in found):
            for digest in wanted.intersection(held):
                claimants.setdefault(digest, []).append((tenant, id))
        return claimants

    async def set_aside(self, after: int) -> Sequence[bytes]:
        registry = self._registry
        async with registry.primary.deadline():
            # This brings the locator's token up to date.
            await self.checkpoint()
            wanted = {"model": self.generation.model, "token": self.locator.token, POSITION: {"$gt": after}}
            pipeline: Pipeline = [{"$match": wanted}, {"$project": {"_id": 0, RECORD: 1}}]
            return [
                each[RECORD] for each in await registry.read(pipeline, collection=registry.set_aside.name)
            ]

    async def advance(self, before: Checkpoint, after: Checkpoint, changes: Changes) -> bool:
        registry, model, encoded = self._registry, self.generation.model, self.encode(changes)
        if after.error:
            after = replace(
                after, error=after.error.encode(errors="backslashreplace").decode()[:_MAX_ERROR_LENGTH]
            )
        move = {"$set": checkpoint_fields(self.generation.id, after)}
        unmoved = entry_fields(
            self.generation.id, position=before.position, epoch=before.epoch, cursor=before.cursor
        )

        def set_aside() -> list[EncodedRow]:
            # Encoded late, once the locator has the generation's current token.
            return [set_aside_row(model, self.locator.token, each) for each in changes.set_aside]

        async def store(transaction: ModelLockTransaction) -> bool:
            self.locator.update_from(entries_of(transaction.documents[model]))
            move_checkpoint = UpdateOne({"_id": model}, move, namespace=registry.models.full_name)
            requests = [
                *self.upsert_requests(encoded),
                self._upserts_into(registry.set_aside.name, set_aside(), 0),
            ]
            await transaction.commit([*requests, (registry.models.name, [move_checkpoint])])
            return True

        if (any(encoded) or changes.set_aside) and not registry.primary.standalone:
            moved = await registry.transactions.run([model], unmoved, store)
        else:
            async with registry.primary.deadline():
                if encoded.rows or changes.set_aside:
                    await self.checkpoint()
                    where = {"_id": model, **unmoved}
                    await self._merge_rows(self.locator.collections.records, encoded.rows, where)
                    await self._merge_rows(registry.set_aside.name, set_aside(), where)
                moved = await registry.update({"_id": model, **unmoved}, move)
        if not moved:
            # This raises if the reason is that the generation was dropped.
            await self.checkpoint()
        return bool(moved)

    async def lease(self, holder: str, seconds: float) -> bool:
        registry, lease = self._registry, lease_filter(self.generation.model, self.generation.id)
        claim = claim_update(holder, seconds)
        async with registry.primary.deadline():
            await self.checkpoint()
            found = await registry.primary.run(
                lambda session: registry.leases.find_one_and_update(
                    lease, claim, upsert=True, return_document=ReturnDocument.AFTER, session=session
                )
            )
        return is_claimed_by(found, holder)

    def encode(self, changes: Changes) -> EncodedChanges:
        """Encode changes as documents. A copy keeps no claims."""
        if changes.claims and not has_claims(self.generation):
            assert not self.generation.beside_log, "the generation does not say that it has claims"
            changes = replace(changes, claims={})
        return self._encoder.encode(changes)

    def upsert_requests(self, changes: EncodedChanges, offset: int = 0) -> WriteRequests:
        """The requests that write rows to the collections last located, with `offset` added to positions."""
        names = self.locator.collections
        claims = self._registry.namespace(names.claims)
        return [
            self._upserts_into(names.records, changes.rows, offset),
            self._upserts_into(names.history, changes.history, offset),
            self._upserts_into(names.claims, changes.claims, offset),
            (names.claims, [DeleteOne(address, namespace=claims) for address in changes.released]),
        ]

    def _upserts_into(self, name: str, rows: Sequence[EncodedRow], offset: int) -> tuple[str, list[Any]]:
        namespace = self._registry.namespace(name)
        return name, [
            ReplaceOne(address, with_numbers(document, position=position + offset), True, namespace=namespace)
            for address, document, position in rows
        ]

    async def _merge_rows(self, into: str, rows: Sequence[EncodedRow], unmoved: Document) -> None:
        """Write rows with no transaction, only if the model's document still matches `unmoved`.

        Each command checks the checkpoint and writes, however late it arrives. A writer that died may have
        left later rows, and those stay.
        """
        registry = self._registry
        comment = registry.monitor.comment_for(self.locator.collections.records)
        for batch in _merge_batches(rows):
            pipeline: Pipeline = [
                {"$match": unmoved},
                {"$replaceWith": {"row": {"$literal": batch}}},
                {"$unwind": "$row"},
                {"$replaceWith": {"$mergeObjects": ["$row.address", "$row.document"]}},
                {"$merge": {"into": into, "whenMatched": _KEEP_LATER_ROW}},
            ]

            async def merge(session: Session, pipeline: Pipeline = pipeline) -> None:
                await fetch_all(registry.models, pipeline, session, comment=comment)

            await registry.primary.run(merge)


def kind_of(generation: Generation) -> str:
    """`snapshots` or `events`, as in the name of the generation's collection."""
    return "snapshots" if generation.schema.kind == "snapshot" else "events"


def has_history(generation: Generation) -> bool:
    """Whether a generation keeps history snapshots."""
    return generation.beside_log and generation.schema.kind == "snapshot"


def has_claims(generation: Generation) -> bool:
    """Whether a generation keeps claims."""
    return generation.has_claims and has_history(generation)


def claims_pipeline(digests: Collection[str]) -> Pipeline:
    """Finds the aggregates that hold any of these digests, each with all that it holds as its `RECORD`."""
    return [
        {"$match": {DIGESTS: {"$in": list(digests)}}},
        {"$project": {"_id": 0, "tenantId": 1, "aggregateId": 1, RECORD: f"${DIGESTS}"}},
    ]


def lease_filter(model: str, generation_id: str) -> Document:
    """The filter that finds a generation's document in `leases`."""
    return {"_id": compound_id(model, generation_id)}


def _merge_batches(rows: Sequence[EncodedRow]) -> Iterator[list[dict[str, Document | RawBSONDocument]]]:
    """Split rows into batches that each fit in one command."""
    batch: list[dict[str, Document | RawBSONDocument]] = []
    size = 0
    for address, document, position in rows:
        # With room for its id, whose characters take up to four bytes, and for the members' names.
        row_size = len(document) + 4 * len(address["_id"]) + 100
        if batch and size + row_size > _MERGE_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(
            {"address": {"_id": address["_id"]}, "document": with_numbers(document, position=position)}
        )
        size += row_size
    if batch:
        yield batch
