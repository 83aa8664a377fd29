"""One generation's collections."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from pymongo import DeleteMany, ReplaceOne
from pymongo.errors import BulkWriteError

from wowquery.spi import AggregateKey, Call, Changes, Checkpoint, Generation, OwnerLookups, Row
from wowquery_mongo.compiler.terms import Document, Pipeline
from wowquery_mongo.connection import Action, Session
from wowquery_mongo.documents import POSITION, RECORD, Place, RowFormat, identity
from wowquery_mongo.errors import DUPLICATE_KEY
from wowquery_mongo.indexes import RecordIndexes
from wowquery_mongo.locator import Locator
from wowquery_mongo.records import MongoRecords
from wowquery_mongo.registry import Registry, in_entry

_LONGEST_ERROR = 10_000


class MongoView:
    def __init__(self, registry: Registry, generation: Generation, entry: Document) -> None:
        self.generation = generation
        self.locator = Locator(registry, generation, entry)
        snapshots = RecordIndexes(generation.snapshots)
        self.indexes = snapshots, RecordIndexes(generation.events, snapshots)
        self.snapshots = MongoRecords(self.locator, generation.snapshots, self.indexes[0])
        events = MongoRecords(self.locator, generation.events, self.indexes[1])
        self.events = OwnerLookups(events, self.snapshots, slow_joins=True)
        self._registry = registry
        self._formats = RowFormat(generation.snapshots), RowFormat(generation.events)

    async def checkpoint(self, *, fresh: bool = True) -> Checkpoint:
        return await self.locator.checkpoint(fresh)

    async def load(self, keys: Collection[AggregateKey]) -> Mapping[AggregateKey, bytes]:
        if not keys:
            return {}
        return by_key(await self.locator.read(lambda at: (at.snapshots, loading(keys)), Call((), fresh=True)))

    async def advance(self, since: int, changes: Changes) -> bool:
        async with self._registry.locked(self.generation.model) as turn:
            place, checkpoint = self.locator.locate(turn.document["generations"])
            if checkpoint.position != since:
                return False
            await turn.finish({"$set": self.moved(checkpoint, changes)}, self.writing(place, changes))
        return True

    async def lease(self, holder: str, seconds: float) -> bool:
        model, id = self.generation.model, self.generation.id
        async with self._registry.locked(model) as turn:
            entry, now = self._registry.entry(turn.document["generations"], model, id), turn.document["now"]
            if entry["holder"] not in (None, holder) and entry["heldUntil"] > now:
                return False
            await turn.finish(
                {"$set": in_entry(id, holder=holder, heldUntil=now + timedelta(seconds=seconds))}
            )
        return True

    async def report(self, error: str | None) -> None:
        text = error and error.encode(errors="backslashreplace").decode()[:_LONGEST_ERROR]
        async with self._registry.locked(self.generation.model) as turn:
            self.locator.locate(turn.document["generations"])
            await turn.finish({"$set": in_entry(self.generation.id, error=text, used=datetime.now(UTC))})

    def moved(self, before: Checkpoint, changes: Changes) -> Document:
        unkeyed = before.unkeyed + changes.unkeyed
        return in_entry(self.generation.id, position=changes.position, mark=changes.mark, unkeyed=unkeyed)

    def writing(self, place: Place, changes: Changes) -> Action[None]:
        """A row that is too large is refused here, before anything is written."""
        database, removals = self._registry.primary.database, removing(changes.erased)
        batches = [
            (database[name], self._replacing(format, rows))
            for name, format, rows in zip(
                place, self._formats, (changes.snapshots, changes.events), strict=True
            )
        ]

        async def write(session: Session) -> None:
            for collection, replacements in batches:
                if removals:
                    await collection.bulk_write(removals, session=session)
                try:
                    if replacements:
                        await collection.bulk_write(replacements, ordered=False, session=session)
                except BulkWriteError as error:
                    if session.in_transaction or not _only_overtaken(error):
                        raise

        return write

    def _replacing(self, format: RowFormat, rows: Sequence[Row]) -> list[ReplaceOne[Any]]:
        """Without a transaction, a writer that died may have left later rows, and those stay."""
        versioned = self._registry.primary.standalone
        return [
            ReplaceOne(
                format.address(row) | ({POSITION: {"$lte": row.position}} if versioned else {}),
                format.document(row),
                upsert=True,
            )
            for row in rows
        ]


def removing(keys: Collection[AggregateKey]) -> list[DeleteMany]:
    return [DeleteMany({"tenantId": tenant, "aggregateId": id}) for tenant, id in keys]


def loading(keys: Collection[AggregateKey]) -> Pipeline:
    """The tenants tell a router which shards to ask."""
    wanted = {
        "_id": {"$in": [identity(*key) for key in keys]},
        "tenantId": {"$in": list({key[0] for key in keys})},
    }
    return [{"$match": wanted}, {"$project": {"tenantId": 1, "aggregateId": 1, RECORD: 1}}]


def by_key(snapshots: Sequence[Document]) -> dict[AggregateKey, bytes]:
    return {(each["tenantId"], each["aggregateId"]): each[RECORD] for each in snapshots}


def _only_overtaken(error: BulkWriteError) -> bool:
    """An upsert that a later row keeps from matching fails on that row's id."""
    codes = {each["code"] for each in error.details["writeErrors"]}
    return codes == {DUPLICATE_KEY} and not error.details["writeConcernErrors"]
