"""A store's generations."""

import secrets
from collections.abc import Sequence

from msgspec.structs import asdict, replace
from pymongo import DeleteMany, UpdateOne

from wowquery.spi.store import Checkpoint, Generation, GenerationInfo, StoredCommit, Views
from wowquery_mongo.compiler.terms import literal
from wowquery_mongo.ddl import TOKEN_START, ensure, missing, sweep
from wowquery_mongo.documents import POSITION, Document, identity, set_aside_address
from wowquery_mongo.indexes import BY_TOKEN
from wowquery_mongo.migration import Migration
from wowquery_mongo.registry import (
    ENTRIES,
    Registry,
    checkpoint_of,
    collections_of,
    entries_of,
    in_entry,
    place_of,
    setting,
)
from wowquery_mongo.view import MongoView, has_history, kind_of, lease_of


class MongoViews(Views):
    def __init__(self, registry: Registry, migration: Migration) -> None:
        self._registry = registry
        self._migration = migration
        self._is_prepared = False

    async def view(self, generation: Generation) -> MongoView:
        entries = entries_of(await self._migration.enrolled(generation.model))
        if not self._is_prepared:
            registry, purpose = self._registry, "the aggregates that are set aside"
            await ensure(registry, registry.set_aside.name, [BY_TOKEN], purpose, shards=False)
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
                last = max(filter(None, [entry["created"], used.get(identity(model, id))]))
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
                lease_of(it.model, it.id), [{"$set": {"used": "$$NOW", "model": literal(it.model)}}], True
            )
            for it in generations
        ]
        if updates:
            await self._registry.primary.run(lambda it: leases.bulk_write(updates, ordered=False, session=it))

    async def promote(self, staged: Generation, live: Generation) -> bool:
        registry, model = self._registry, live.model
        async with registry.primary.deadline():
            while True:
                entries = await registry.entries(model)
                new, old = (registry.entry(entries, model, each.id) for each in (staged, live))
                if not checkpoint_of(new).can_replace(checkpoint_of(old)):
                    return False
                taken = setting(live.id, replace(checkpoint_of(new), epoch=old["epoch"] + 1))
                update = {
                    "$set": taken | in_entry(live.id, token=new["token"], history=new["history"]),
                    "$unset": {f"{ENTRIES}.{staged.id}": 1},
                }
                unchanged = {"_id": model, **in_entry(staged.id, **new), **in_entry(live.id, **old)}
                if await registry.update(unchanged, update):
                    break
        await self._clear_away(model, staged.id)
        return True

    async def drop(self, model: str, generation_id: str) -> bool:
        entry = f"{ENTRIES}.{generation_id}"
        await self._migration.run()
        await self._registry.update({"_id": model, entry: {"$exists": True}}, {"$unset": {entry: 1}})
        await self._clear_away(model, generation_id)
        return True

    async def erase(self, model: str, generation_id: str, tombstones: Sequence[StoredCommit]) -> None:
        registry = self._registry
        async with registry.primary.deadline():
            while (entry := (await registry.entries(model)).get(generation_id)) is not None:
                applied = checkpoint_of(entry).erased_up_to
                due = [each for each in tombstones if each.position > applied]
                if not due or await self._erase(model, generation_id, entry, due):
                    return

    async def scrub(self, model: str, erased: int) -> None:
        """The server cannot overwrite its files. A rebuild that was killed may have left collections."""
        async with self._registry.primary.deadline():
            await sweep(self._registry, model)

    async def _erase(self, model: str, id: str, entry: Document, tombstones: Sequence[StoredCommit]) -> bool:
        """False if a rebuild has replaced the collections. `erased` moves last, in case of a crash."""
        registry, stem = self._registry, self._registry.stem(model)
        same = {"_id": model, **in_entry(id, token=entry["token"])}
        new_epoch = {"$inc": in_entry(id, epoch=1)}
        if not await registry.update(same, new_epoch):
            return False
        await registry.operations.wait_for_writers(place_of(stem, entry).records)
        # Later rows are of a new aggregate with the same id, which another process may be writing by now.
        removals = [
            DeleteMany({"tenantId": each.tenant, "aggregateId": each.id, POSITION: {"$lt": each.position}})
            for each in tombstones
        ]
        by_collection = dict.fromkeys(collections_of(stem, entry), removals)
        by_collection[registry.set_aside.name] = [
            DeleteMany({**set_aside_address(entry["token"], each.key), POSITION: {"$lt": each.position}})
            for each in tombstones
        ]
        for name, own in by_collection.items():
            collection = registry.primary.database[name]
            with registry.operations.ending_stalled():
                await registry.primary.run(lambda it: collection.bulk_write(own, session=it))  # noqa: B023
        # Raised again, as what was read since the first time may hold the rows.
        return await registry.update(same, new_epoch | {"$max": in_entry(id, erased=tombstones[-1].position)})

    async def _register(self, generation: Generation) -> None:
        registry, model, path = self._registry, generation.model, f"{ENTRIES}.{generation.id}"
        if registry.context.ddl != "auto":
            raise missing(registry.context, f"generation {generation.id} of {model} is missing")
        entry = asdict(Checkpoint(epoch=secrets.randbelow(2**48)))
        entry |= {"kind": kind_of(generation), "history": has_history(generation)}
        entry["token"] = TOKEN_START + secrets.token_hex(6)
        dated = {"$mergeObjects": [literal(entry), {"created": "$$NOW"}]}
        await registry.update({"_id": model, path: {"$exists": False}}, [{"$set": {path: dated}}])

    async def _clear_away(self, model: str, generation_id: str) -> None:
        registry, own = self._registry, lease_of(model, generation_id)
        await registry.primary.run(lambda session: registry.leases.delete_one(own, session=session))
        async with registry.primary.deadline():
            await sweep(registry, model)
