"""One log's part of a write."""

from msgspec.structs import replace
from pymongo import DeleteMany, InsertOne, UpdateOne

from wowquery.spi.store import Checkpoint, Head, Inline, Write, Written
from wowquery_mongo.compiler.terms import Document, Pipeline
from wowquery_mongo.documents import identity, numbered, set_aside_address
from wowquery_mongo.log import MongoLog, aggregate, encoded_commit
from wowquery_mongo.registry import Registry, collections_of, entries_of, head_of, in_entry, setting
from wowquery_mongo.transactions import Requests, Transaction
from wowquery_mongo.view import MongoView


class EncodedWrite:
    """A `Write` whose documents lack only their positions and sequence."""

    def __init__(self, registry: Registry, write: Write) -> None:
        assert isinstance(write.log, MongoLog)
        self.model = write.log.model
        self._log = write.log.name
        self._registry = registry
        self._write = write
        self._commits = [(each.position, encoded_commit(each, self.model)) for each in write.commits]
        self._tombstones = [each for each in write.commits if each.is_tombstone]
        self._inline = [(each, _view_of(each).format.encode(each.changes)) for each in write.inline]

    async def is_outdated(self, transaction: Transaction) -> bool:
        write, document = self._write, transaction.documents[self.model]
        moved = document["position"] != write.seen
        if write.source is not None:
            return bool(moved or document["source"] != write.source[0])
        if not moved or not write.commits:
            return False
        keys = {each.key for each in write.commits}
        tenants, ids = (list(set(own)) for own in zip(*keys, strict=True))
        later = {"_id": {"$gt": write.seen}, "tenantId": {"$in": tenants}, "aggregateId": {"$in": ids}}
        found = await transaction.read(
            self._log, [{"$match": later}, {"$project": {"tenantId": 1, "aggregateId": 1}}]
        )
        return any((each["tenantId"], each["aggregateId"]) in keys for each in found)

    async def add_to(self, requests: Requests, sequence: int, transaction: Transaction) -> Written:
        registry, document = self._registry, transaction.documents[self.model]
        before, entries = head_of(document), entries_of(document)
        head, size = self._head_after(before), document["size"] + len(self._commits) - len(self._tombstones)
        members = {"position": head.position, "erased": head.erased, "source": head.source}
        if self._tombstones:
            size -= await self._count_erased(transaction)
            requests += self._erasing(entries)
            for id, entry in entries.items():
                members |= in_entry(id, epoch=entry["epoch"] + 1)
        requests += self._inserting(before.position, sequence)
        checkpoints = []
        for inline, changes in self._inline:
            if (checkpoint := self._moved(inline, entries, before, head)) is not None:
                requests += _view_of(inline).replacing(changes, before.position)
                members |= setting(inline.view.generation.id, checkpoint)
            checkpoints.append(checkpoint)
        update = {"$set": members | {"size": size, "sequence": sequence}, "$unset": {"claim": 1}}
        own = UpdateOne({"_id": self.model}, update, namespace=registry.models.full_name)
        requests.append((registry.models.name, [own]))
        return Written(head, checkpoints)

    def _head_after(self, before: Head) -> Head:
        source, start = self._write.source, before.position
        erased = start + self._tombstones[-1].position if self._tombstones else before.erased
        last = start + self._commits[-1][0] if self._commits else start
        return Head(last, erased, before.source if source is None else source[1])

    def _moved(self, inline: Inline, entries: Document, before: Head, head: Head) -> Checkpoint | None:
        if inline.view.generation.id not in entries:
            return None
        found = _view_of(inline).locator.locate(entries)
        if (
            found.position != before.position
            or found.cursor is not None
            or inline.epoch not in (None, found.epoch)
        ):
            return None
        return replace(
            found,
            position=head.position,
            digest=self._write.digest if self._commits else found.digest,
            epoch=found.epoch + bool(self._tombstones),
            unkeyed=found.unkeyed + inline.changes.unkeyed,
        )

    async def _count_erased(self, transaction: Transaction) -> int:
        own = {"$or": [aggregate(each.key) for each in self._tombstones], "version": {"$gt": 0}}
        counting: Pipeline = [{"$match": own}, {"$count": "commits"}]
        return sum(each["commits"] for each in await transaction.read(self._log, counting))

    def _erasing(self, entries: Document) -> Requests:
        registry, stem = self._registry, self._registry.stem(self.model)
        names = [self._log, *(name for entry in entries.values() for name in collections_of(stem, entry))]
        keys = [aggregate(each.key) for each in self._tombstones]
        set_aside = [
            DeleteMany(set_aside_address(entry["token"], each.key), namespace=registry.set_aside.full_name)
            for entry in entries.values()
            if entry["set_aside"]
            for each in self._tombstones
        ]
        return [
            *(
                (name, [DeleteMany(key, namespace=registry.namespace(name)) for key in keys])
                for name in names
            ),
            (registry.set_aside.name, set_aside),
        ]

    def _inserting(self, start: int, sequence: int) -> Requests:
        log, kept = self._registry.namespace(self._log), self._registry.erased_requests
        commits = [
            InsertOne(numbered(document, _id=start + position, sequence=sequence), log)
            for position, document in self._commits
        ]
        receipts = [
            UpdateOne(
                {"_id": identity(self.model, digest)},
                {"$setOnInsert": {"version": receipt.version, "position": receipt.position}},
                upsert=True,
                namespace=kept.full_name,
            )
            for digest, receipt in self._write.erased_requests.items()
        ]
        return [(self._log, commits), (kept.name, receipts)]


def _view_of(inline: Inline) -> MongoView:
    assert isinstance(inline.view, MongoView)
    return inline.view
