"""The store's `Views` role: registers, lists, promotes and drops generations, and erases from copies."""

import secrets
from collections.abc import Sequence

from msgspec.structs import asdict, replace
from pymongo import DeleteMany, UpdateOne

from wowquery.spi.store import Checkpoint, Generation, GenerationInfo, StoredCommit, Views
from wowquery_mongo.compiler.terms import literal
from wowquery_mongo.ddl import TOKEN_START, drop_unused_collections, ensure_collection, missing_error
from wowquery_mongo.documents import POSITION, Document, compound_id, set_aside_address
from wowquery_mongo.indexes import BY_TOKEN
from wowquery_mongo.migration import MongoMigration
from wowquery_mongo.registry import (
    ENTRIES,
    ModelRegistry,
    checkpoint_fields,
    checkpoint_of,
    collection_names,
    collections_of,
    entries_of,
    entry_fields,
)
from wowquery_mongo.view import MongoView, has_claims, has_history, kind_of, lease_filter


class MongoViews(Views):
    """All the generations of a MongoDB store. Each is an entry in its model's document."""

    def __init__(self, registry: ModelRegistry, migration: MongoMigration) -> None:
        self._registry = registry
        self._migration = migration
        self._is_prepared = False

    async def view(self, generation: Generation) -> MongoView:
        entries = entries_of(await self._migration.ensure_model(generation.model))
        if not self._is_prepared:
            registry, purpose = self._registry, "the aggregates that are set aside"
            await ensure_collection(registry, registry.set_aside.name, [BY_TOKEN], purpose, shards=False)
            self._is_prepared = True
        if generation.id not in entries:
            await self._register(generation)
            entries = await self._registry.entries(generation.model)
        view = MongoView(self._registry, generation, entries)
        await view.create_collections()
        return view

    async def generations(self, model: str) -> Sequence[GenerationInfo]:
        registry = self._registry
        await self._migration.run()
        leases = {"coll": registry.leases.name, "pipeline": [{"$match": {"model": model}}]}
        found = await registry.read(
            [{"$match": {"_id": model}}, {"$unionWith": leases}, {"$set": {"now": "$$NOW"}}]
        )
        used = {each["_id"]: each["used"] for each in found if "used" in each}
        infos = []
        for document in found:
            for id, entry in sorted(entries_of(document).items()):
                last = max(filter(None, [entry["created"], used.get(compound_id(model, id))]))
                idle = max((document["now"] - last).total_seconds(), 0.0)
                infos.append(GenerationInfo(id, checkpoint_of(entry), idle))
        return infos

    async def checkpoints(self, generations: Sequence[Generation]) -> Sequence[Checkpoint | None]:
        found = await self._registry.find({each.model for each in generations})
        entries = [entries_of(found.get(each.model)).get(each.id) for each in generations]
        return [None if entry is None else checkpoint_of(entry) for entry in entries]

    async def touch(self, generations: Sequence[Generation]) -> None:
        leases = self._registry.leases
        updates = [
            UpdateOne(
                lease_filter(it.model, it.id), [{"$set": {"used": "$$NOW", "model": literal(it.model)}}], True
            )
            for it in generations
        ]
        if updates:
            await self._registry.primary.run(lambda it: leases.bulk_write(updates, ordered=False, session=it))

    async def promote(self, staged: Generation, live: Generation) -> bool:
        """Give the live entry the staged one's token and checkpoint, in one update. Nothing is renamed."""
        registry, model = self._registry, live.model
        async with registry.primary.deadline():
            while True:
                entries = await registry.entries(model)
                new, old = (registry.entry(entries, model, each.id) for each in (staged, live))
                if not checkpoint_of(new).can_replace(checkpoint_of(old)):
                    return False
                promoted = checkpoint_fields(live.id, replace(checkpoint_of(new), epoch=old["epoch"] + 1))
                collections = {name: new[name] for name in ("token", "history", "claims") if name in new}
                update = {
                    "$set": promoted | entry_fields(live.id, **collections),
                    "$unset": {f"{ENTRIES}.{staged.id}": 1},
                }
                unchanged = {"_id": model, **entry_fields(staged.id, **new), **entry_fields(live.id, **old)}
                if await registry.update(unchanged, update):
                    break
        await self._remove_leftovers(model, staged.id)
        return True

    async def drop(self, model: str, generation_id: str) -> bool:
        entry = f"{ENTRIES}.{generation_id}"
        await self._migration.run()
        await self._registry.update({"_id": model, entry: {"$exists": True}}, {"$unset": {entry: 1}})
        await self._remove_leftovers(model, generation_id)
        return True

    async def erase(self, model: str, generation_id: str, tombstones: Sequence[StoredCommit]) -> None:
        registry = self._registry
        async with registry.primary.deadline():
            while (entry := (await registry.entries(model)).get(generation_id)) is not None:
                applied = checkpoint_of(entry).erased_up_to
                due = [each for each in tombstones if each.position > applied]
                if not due or await self._erase_rows(model, generation_id, entry, due):
                    return

    async def scrub(self, model: str, erased: int) -> None:
        """Drop the collections that a killed rebuild may have left. The server cannot overwrite its files."""
        async with self._registry.primary.deadline():
            await drop_unused_collections(self._registry, model)

    async def _erase_rows(
        self, model: str, id: str, entry: Document, tombstones: Sequence[StoredCommit]
    ) -> bool:
        """Delete the aggregates' rows. Returns False if a rebuild has replaced the collections meanwhile.

        The epoch rises first, which stops batches that were read before. `erased` moves last, so that an
        erasure that was cut short is done again.
        """
        registry, stem = self._registry, self._registry.stem(model)
        same = {"_id": model, **entry_fields(id, token=entry["token"])}
        new_epoch = {"$inc": entry_fields(id, epoch=1)}
        if not await registry.update(same, new_epoch):
            return False
        await registry.monitor.wait_for_writers(collections_of(stem, entry).records)
        # Later rows are of a new aggregate with the same id, which another process may be writing by now.
        removals = [
            DeleteMany({"tenantId": each.tenant, "aggregateId": each.id, POSITION: {"$lt": each.position}})
            for each in tombstones
        ]
        by_collection = dict.fromkeys(collection_names(stem, entry), removals)
        by_collection[registry.set_aside.name] = [
            DeleteMany({**set_aside_address(entry["token"], each.key), POSITION: {"$lt": each.position}})
            for each in tombstones
        ]
        for name, deletes in by_collection.items():
            collection = registry.primary.database[name]
            with registry.monitor.killing_stalled_transactions():
                await registry.primary.run(lambda it: collection.bulk_write(deletes, session=it))  # noqa: B023
        # The epoch rises again, since what was read after its first rise may still hold the erased rows.
        return await registry.update(
            same, new_epoch | {"$max": entry_fields(id, erased=tombstones[-1].position)}
        )

    async def _register(self, generation: Generation) -> None:
        """Add a generation's entry, with a new token, unless another process has just done so."""
        registry, model, path = self._registry, generation.model, f"{ENTRIES}.{generation.id}"
        if registry.context.ddl != "auto":
            raise missing_error(registry.context, f"generation {generation.id} of {model} is missing")
        entry = asdict(Checkpoint(epoch=secrets.randbelow(2**48)))
        entry |= {
            "kind": kind_of(generation),
            "history": has_history(generation),
            "claims": has_claims(generation),
        }
        entry["token"] = TOKEN_START + secrets.token_hex(6)
        dated = {"$mergeObjects": [literal(entry), {"created": "$$NOW"}]}
        await registry.update({"_id": model, path: {"$exists": False}}, [{"$set": {path: dated}}])

    async def _remove_leftovers(self, model: str, generation_id: str) -> None:
        """Remove the lease and the collections that a promotion or a drop has left unused."""
        registry, lease = self._registry, lease_filter(model, generation_id)
        await registry.primary.run(lambda session: registry.leases.delete_one(lease, session=session))
        async with registry.primary.deadline():
            await drop_unused_collections(registry, model)
