"""The store's `Logs` role: opens logs, writes to them, and keeps one order across them.

A write is encoded first, with no lock. One transaction then locks its models, checks for conflicts, and
stores the commits, their rows and the new heads.
"""

import time
from collections.abc import Sequence

from bson import Timestamp
from msgspec.structs import replace
from pymongo import DeleteMany, InsertOne, ReturnDocument, UpdateOne

from wowquery import SettingsError
from wowquery.spi.store import Checkpoint, Head, Inline, Logs, Write, Written
from wowquery_mongo.ddl import ensure_collection
from wowquery_mongo.documents import (
    Document,
    Pipeline,
    aggregate_filters,
    compound_id,
    set_aside_address,
    with_numbers,
)
from wowquery_mongo.indexes import LOG_INDEXES
from wowquery_mongo.log import MongoLog, encode_commit
from wowquery_mongo.migration import MongoMigration
from wowquery_mongo.registry import (
    OFFSET,
    ModelRegistry,
    checkpoint_fields,
    claim_is_free_for,
    collection_names,
    entries_of,
    entry_fields,
    head_of,
)
from wowquery_mongo.transactions import NEW_TICK, ModelLockTransaction, WriteRequests
from wowquery_mongo.view import MongoView, claims_pipeline


class MongoLogs(Logs):
    """All the logs of a MongoDB store, and their descriptions."""

    def __init__(self, registry: ModelRegistry, migration: MongoMigration) -> None:
        self._registry = registry
        self._migration = migration
        self._is_prepared = False

    async def log(self, model: str) -> MongoLog:
        self._refuse_standalone(model)
        await self._migration.ensure_model(model)
        log = MongoLog(self._registry, model)
        await ensure_collection(self._registry, log.name, LOG_INDEXES, f"the log of {model}")
        await self._prepare()
        return log

    async def has_log(self, model: str) -> bool:
        primary, named = self._registry.primary, {"name": self._registry.log_name(model)}
        return bool(await primary.run(lambda it: primary.database.list_collection_names(it, filter=named)))

    async def names(self) -> Sequence[str]:
        registry, primary = self._registry, self._registry.primary
        await self._migration.run()
        ids: Pipeline = [{"$project": {"_id": 1}}]
        models, described = (
            await registry.read(ids),
            await registry.read(ids, collection=registry.descriptions.name),
        )
        # A model of which the store holds only a copy has a document too.
        logs = {registry.log_name(each["_id"]): each["_id"] for each in models}
        named = {"name": {"$in": list(logs)}}
        found = await primary.run(lambda it: primary.database.list_collection_names(it, filter=named))
        return sorted({*(logs[name] for name in found), *(each["_id"] for each in described)})

    async def description(self, model: str) -> bytes | None:
        self._refuse_standalone(model)
        await self._prepare()
        registry = self._registry
        found = await registry.read([{"$match": {"_id": model}}], collection=registry.descriptions.name)
        return found[0]["json"] if found else None

    async def replace_description(self, model: str, before: bytes | None, after: bytes) -> bool:
        self._refuse_standalone(model)
        await self._prepare()
        descriptions, first = self._registry.descriptions, before is None
        same = {"_id": model} if first else {"_id": model, "json": before}
        update = {"$setOnInsert" if first else "$set": {"json": after}}
        result = await self._registry.primary.run(
            lambda session: descriptions.update_one(same, update, upsert=first, session=session)
        )
        # The first description is stored if no document matched, and a later one if one did.
        return bool(result.matched_count) != first

    async def heads(self, models: Sequence[str]) -> Sequence[Head]:
        found = await self._registry.find(models)
        return [head_of(found.get(model)) for model in models]

    async def write(self, writes: Sequence[Write], holder: str) -> Sequence[Written] | None:
        registry, primary = self._registry, self._registry.primary
        encoded, waited = [EncodedWrite(registry, each) for each in writes], primary.busy >= primary.size

        if kept := max((each.kept_sequence for each in writes), default=0):
            await self._raise_sequences(kept)

        async def store(transaction: ModelLockTransaction) -> Sequence[Written] | None:
            try:
                return await _write_locked(encoded, transaction)
            finally:
                registry.context.on_append(time.perf_counter() - transaction.locked_at, waited)

        models, unreserved = [each.model for each in encoded], {"$expr": claim_is_free_for(holder)}
        return await registry.transactions.run(models, unreserved, store) if writes else []

    async def high_water_mark(self, models: Sequence[str]) -> int:
        registry = self._registry
        async with registry.primary.deadline():
            found = await registry.find(models)
            mark = max((int(each["sequence"]) for each in found.values()), default=0)
            if behind := [model for model, each in found.items() if each["sequence"] < mark]:
                # Raising these logs to the mark waits for any write that holds one of their locks, and
                # makes every later write take a higher sequence.
                still_behind = {"_id": {"$in": behind}, "sequence": {"$lt": mark}}
                await registry.update_all(still_behind, {"$set": {"sequence": mark}})
        return mark

    async def probe(self) -> None:
        registry = self._registry
        async with registry.primary.deadline():
            # Take each model's lock for a moment, unless a write has held it since the probe began.
            await registry.update_all({"tick": {"$not": {"$gt": await self._tick()}}}, NEW_TICK)

    async def _tick(self) -> Timestamp:
        """The server's logical time, from a write that waits for no lock."""
        leases = self._registry.leases
        found = await self._registry.primary.run(
            lambda session: leases.find_one_and_update(
                {"_id": "probe"}, NEW_TICK, upsert=True, return_document=ReturnDocument.AFTER, session=session
            )
        )
        assert found is not None
        tick: Timestamp = found["tick"]
        return tick

    async def _raise_sequences(self, kept: int) -> None:
        """Make every later write, to any log, take a sequence above `kept`."""
        registry = self._registry
        async with registry.primary.deadline():
            if (offset := kept + 1 - _sequence_of(await self._tick())) > 0:
                raised = {"$max": {OFFSET: offset}}
                # The format's document comes first, since new models take their offset from it.
                await registry.primary.run(
                    lambda it: registry.format.update_one({"_id": "format"}, raised, session=it)
                )
                await registry.update_all({OFFSET: {"$not": {"$gte": offset}}}, raised)

    async def _prepare(self) -> None:
        """Create or check the collections that all logs share, once."""
        if not self._is_prepared:
            registry = self._registry
            await self._migration.run()
            await ensure_collection(
                registry, registry.erased_requests.name, (), "the requests of erased aggregates"
            )
            await ensure_collection(registry, registry.descriptions.name, (), "the descriptions of logs")
            self._is_prepared = True

    def _refuse_standalone(self, model: str) -> None:
        registry = self._registry
        if registry.primary.standalone:
            raise SettingsError(
                f"wow.stores.{registry.context.name} is a standalone MongoDB server, which has no "
                f"transactions and so cannot hold the log of {model}. Make it a replica set (one member "
                "will do: start mongod with --replSet rs0, then run rs.initiate()), or keep the log in "
                "another store and use this one for a copy"
            )


class EncodedWrite:
    """One log's `Write`, encoded so that its documents lack only their positions and sequence."""

    def __init__(self, registry: ModelRegistry, write: Write) -> None:
        assert isinstance(write.log, MongoLog)
        self.model = write.log.model
        self._log = write.log.name
        self._registry = registry
        self._write = write
        self._commits = [(each, encode_commit(each, self.model)) for each in write.commits]
        self._tombstones = [each for each in write.commits if each.is_tombstone]
        self._inline = [(each, _view_of(each).encode(each.changes)) for each in write.inline]

    async def conflicts(self, transaction: ModelLockTransaction) -> bool:
        """Whether it must be refused: what it depends on has changed, or what it takes is held."""
        write, document = self._write, transaction.documents[self.model]
        if write.source is not None and document["source"] != write.source[0]:
            return True
        if document["position"] != write.seen and (
            write.exact or write.source is not None or await self._has_later_commit(transaction)
        ):
            return True
        return not all([await self._may_take(each, transaction) for each in write.inline if each.takes])

    async def add_requests(
        self, requests: WriteRequests, sequence: int, transaction: ModelLockTransaction
    ) -> Written:
        """Add the requests that store it to `requests`, and return what is true once they are committed."""
        registry, document = self._registry, transaction.documents[self.model]
        before, entries = head_of(document), entries_of(document)
        head, size = self._head_after(before), document["size"] + len(self._commits) - len(self._tombstones)
        fields = {"position": head.position, "erased": head.erased, "source": head.source}
        if self._tombstones:
            size -= await self._count_erased(transaction)
            requests += self._deletes_for_tombstones(entries)
            for id, entry in entries.items():
                fields |= entry_fields(id, epoch=entry["epoch"] + 1)
        requests += self._inserts(before.position, sequence)
        checkpoints = []
        for inline, changes in self._inline:
            if (checkpoint := self._next_checkpoint(inline, entries, before, head)) is not None:
                requests += _view_of(inline).upsert_requests(changes, before.position)
                fields |= checkpoint_fields(inline.view.generation.id, checkpoint)
            checkpoints.append(checkpoint)
        update = {"$set": fields | {"size": size, "sequence": sequence}, "$unset": {"claim": 1}}
        move_head = UpdateOne({"_id": self.model}, update, namespace=registry.models.full_name)
        requests.append((registry.models.name, [move_head]))
        return Written(head, checkpoints)

    async def _may_take(self, inline: Inline, transaction: ModelLockTransaction) -> bool:
        """Whether the changes would be stored, and replace the claims of all who hold what they take."""
        document = transaction.documents[self.model]
        head = head_of(document)
        if self._next_checkpoint(inline, entries_of(document), head, head) is None:
            return False
        holders = await transaction.read(
            _view_of(inline).locator.collections.claims, claims_pipeline(inline.takes)
        )
        return all((each["tenantId"], each["aggregateId"]) in inline.changes.claims for each in holders)

    async def _has_later_commit(self, transaction: ModelLockTransaction) -> bool:
        """Whether one of its aggregates or guards has a commit or a tombstone past what it saw."""
        write = self._write
        if not (keys := {*(each.key for each in write.commits), *write.guards}):
            return False
        tenants, ids = (list(set(part)) for part in zip(*keys, strict=True))
        later = {"_id": {"$gt": write.seen}, "tenantId": {"$in": tenants}, "aggregateId": {"$in": ids}}
        found = await transaction.read(
            self._log, [{"$match": later}, {"$project": {"tenantId": 1, "aggregateId": 1}}]
        )
        return any((each["tenantId"], each["aggregateId"]) in keys for each in found)

    def _head_after(self, before: Head) -> Head:
        source, start = self._write.source, before.position
        erased = start + self._tombstones[-1].position if self._tombstones else before.erased
        last = start + self._write.commits[-1].position if self._commits else start
        return Head(last, erased, before.source if source is None else source[1])

    def _next_checkpoint(
        self, inline: Inline, entries: Document, before: Head, head: Head
    ) -> Checkpoint | None:
        """A generation's checkpoint after this write, or `None` if it is not in a state to take the rows."""
        if inline.view.generation.id not in entries:
            return None
        found = _view_of(inline).locator.update_from(entries)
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

    async def _count_erased(self, transaction: ModelLockTransaction) -> int:
        """How many commits the tombstones remove from the log."""
        erased = {"$or": aggregate_filters(each.key for each in self._tombstones), "version": {"$gt": 0}}
        counting: Pipeline = [{"$match": erased}, {"$count": "commits"}]
        return sum(each["commits"] for each in await transaction.read(self._log, counting))

    def _deletes_for_tombstones(self, entries: Document) -> WriteRequests:
        """Delete the erased aggregates from the log, and from every generation in this store."""
        registry, stem = self._registry, self._registry.stem(self.model)
        names = [self._log, *(name for entry in entries.values() for name in collection_names(stem, entry))]
        keys = aggregate_filters(each.key for each in self._tombstones)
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

    def _inserts(self, start: int, sequence: int) -> WriteRequests:
        """Insert the commits after position `start`, and the receipts of the erased aggregates' requests."""
        log, erased_requests = self._registry.namespace(self._log), self._registry.erased_requests
        exact = self._write.exact
        commits = [
            InsertOne(
                with_numbers(document, _id=start + it.position, sequence=(exact and it.sequence) or sequence),
                log,
            )
            for it, document in self._commits
        ]
        receipts = [
            UpdateOne(
                {"_id": compound_id(self.model, digest)},
                {"$setOnInsert": {"version": receipt.version, "position": receipt.position}},
                upsert=True,
                namespace=erased_requests.full_name,
            )
            for digest, receipt in self._write.erased_requests.items()
        ]
        return [(self._log, commits), (erased_requests.name, receipts)]


def _view_of(inline: Inline) -> MongoView:
    assert isinstance(inline.view, MongoView)
    return inline.view


async def _write_locked(
    writes: Sequence[EncodedWrite], transaction: ModelLockTransaction
) -> list[Written] | None:
    """Store the writes under one sequence, or nothing if one conflicts. The models' locks are held."""
    for write in writes:
        if await write.conflicts(transaction):
            return None
    # The server's clock gives the sequence. It must also pass each log's last one, in case a backup was
    # restored to a server whose clock is behind.
    sequence = max(
        max(_sequence_of(each["tick"]) + each.get(OFFSET, 0), each["sequence"] + 1)
        for each in transaction.documents.values()
    )
    requests: WriteRequests = []
    written = [await write.add_requests(requests, sequence, transaction) for write in writes]
    await transaction.commit(requests)
    return written


def _sequence_of(tick: Timestamp) -> int:
    """The server's logical time as one integer. It counts fewer than 2**31 ticks in a second."""
    return tick.time << 31 | tick.inc
