"""Checks the stored format's version, migrates from format 1, and creates each model's document.

A model is migrated in place, and its document says how far that has got. Every step may be repeated, so a
migration that was killed goes on, and several processes may run it at once.
"""

import asyncio
from datetime import UTC, datetime

from pymongo import UpdateOne

from wowquery import StorageFailed
from wowquery_mongo.connection import Session
from wowquery_mongo.ddl import drop_unused_collections, ensure_collection, missing_error
from wowquery_mongo.documents import Document, Pipeline
from wowquery_mongo.indexes import LOG_INDEXES
from wowquery_mongo.registry import ENTRIES, OFFSET, ModelRegistry

FORMAT = 2

_BATCH_SIZE = 2000
_BELOW_NEW_COMMITS = 10**18
"""Subtracted from migrated commits' sequences, so that they come before those of all new commits."""
_CLOSED_TO_FORMAT_1: Document = {
    # A format 1 process takes a lock by incrementing `turn`, which fails on text. On a standalone server it
    # waits until `writerUntil` has passed.
    "turn": "format 2",
    "writer": None,
    "writerUntil": datetime(9999, 1, 1, tzinfo=UTC),
    "generations": {},
}
_NO_COMMITS: Document = {"erased": 0, "size": 0, "sequence": 0, ENTRIES: {}}


class MongoMigration:
    """Makes sure that a model's document exists, in the current format, before it is used."""

    def __init__(self, registry: ModelRegistry) -> None:
        self._registry = registry
        self._lock = asyncio.Lock()
        self._done = False

    async def check_format(self) -> int | None:
        """Return the stored format's version, or `None` in a new store. Raise if it is newer than ours."""
        registry = self._registry
        for found in await registry.primary.read(registry.format.name, [{"$match": {"_id": "format"}}]):
            if found["version"] > FORMAT:
                raise StorageFailed(
                    f"wow.stores.{registry.context.name} holds stored format {found['version']}, which is "
                    f"newer than this wowquery's format {FORMAT}: upgrade wowquery"
                )
            return int(found["version"])
        return None

    async def run(self) -> None:
        """Migrate every model that is of format 1, unless this process has done so."""
        async with self._lock:
            if not self._done:
                await self._migrate_all()
                self._done = True

    async def ensure_model(self, model: str) -> Document:
        """Return a model's document, after migrating the store and creating the document if need be."""
        registry = self._registry
        await self.run()
        while (found := (await registry.find([model])).get(model)) is None or "format" not in found:
            if found is not None:
                # A process of format 1 was starting during the migration.
                await self._migrate_all()
            elif registry.context.ddl != "auto":
                raise missing_error(registry.context, f"the document of {model} is missing")
            else:
                await self._create_model_document(model)
        return found

    async def _create_model_document(self, model: str) -> None:
        registry = self._registry
        start = {"format": FORMAT, "position": 0, "source": None, **_NO_COMMITS, **_CLOSED_TO_FORMAT_1}
        await registry.primary.run_untimed(self._raise_version)
        stored = None
        # The offset is read again afterwards, since one that was raised meanwhile may have missed this model.
        while (offset := await self._sequence_offset()) != stored:
            update: Document = {"$setOnInsert": start, **({"$max": {OFFSET: offset}} if offset else {})}
            await registry.primary.run_untimed(
                lambda it: registry.models.update_one({"_id": model}, update, True, session=it)  # noqa: B023
            )
            stored = offset

    async def _sequence_offset(self) -> int:
        registry = self._registry
        found = await registry.read([{"$match": {"_id": "format"}}], collection=registry.format.name)
        return int(found[0].get(OFFSET, 0)) if found else 0

    async def _raise_version(self, session: Session) -> None:
        version = {"$max": {"version": FORMAT}}
        await self._registry.format.update_one({"_id": "format"}, version, True, session=session)

    async def _migrate_all(self) -> None:
        registry, unfinished = self._registry, {"format": {"$exists": False}}
        listing: Pipeline = [{"$match": unfinished}, {"$project": {"_id": 1}}]
        if not await registry.read(listing) and await self.check_format() in (None, FORMAT):
            return
        registry.context.require_migration(1)
        await registry.primary.run_untimed(self._raise_version)
        # This update waits for the format 1 writes that are under way, and no later one gets the lock.
        start = {"$set": {"migrated": {"position": 0, "peak": None}, **_NO_COMMITS, **_CLOSED_TO_FORMAT_1}}
        while models := [each["_id"] for each in await registry.read(listing)]:
            untouched = {"_id": {"$in": models}, "migrated": {"$exists": False}, **unfinished}
            await registry.primary.run_untimed(
                lambda session: registry.models.update_many(untouched, start, session=session)  # noqa: B023
            )
            for model in models:
                await self._migrate(model)

    async def _migrate(self, model: str) -> None:
        """Give a model's commits their sequences, drop its format 1 generations, and mark it as migrated."""
        registry = self._registry
        while progress := (document := (await registry.find([model]))[model]).get("migrated"):
            if await self._assign_sequences(model, progress):
                continue
            if document["position"]:
                await ensure_collection(
                    registry, registry.log_name(model), LOG_INDEXES, f"the log of {model}"
                )
            await drop_unused_collections(registry, model)
            await registry.update({"_id": model}, {"$set": {"format": FORMAT}, "$unset": {"migrated": 1}})

    async def _assign_sequences(self, model: str, progress: Document) -> bool:
        """Give the next batch of commits their `sequence`, and return whether there were any.

        A sequence follows the commit's time, so that different logs interleave as they were written. `peak`
        is the largest offset of time from position so far, which keeps it rising where a clock went back.
        """
        registry, after, peak = self._registry, progress["position"], progress["peak"]
        log = registry.primary.database[registry.log_name(model)]
        later: Pipeline = [
            {"$match": {"_id": {"$gt": after}}},
            {"$sort": {"_id": 1}},
            {"$limit": _BATCH_SIZE},
        ]
        members = {"tenantId": 1, "aggregateId": 1, "version": 1, "time": 1}
        if not (commits := await registry.primary.read(log.name, [*later, {"$project": members}])):
            return False
        updates, tombstones = [], [each["_id"] for each in commits if not each["version"]]
        for each in commits:
            offset = each["time"] * 1000 - each["_id"]
            peak = offset if peak is None else max(peak, offset)
            same_commit = {name: each[name] for name in ("_id", "tenantId", "aggregateId")}
            sequence = each["_id"] + peak - _BELOW_NEW_COMMITS
            # Set it only if unset: another process may have finished, and erased commits since our read.
            updates.append(UpdateOne(same_commit | {"sequence": None}, {"$set": {"sequence": sequence}}))
        await registry.primary.run_untimed(lambda it: log.bulk_write(updates, ordered=False, session=it))
        await registry.update(
            {"_id": model, "migrated.position": after},
            {
                "$set": {"migrated": {"position": commits[-1]["_id"], "peak": peak}},
                "$inc": {"size": len(commits) - len(tombstones)},
                "$max": {"erased": max(tombstones, default=0)},
            },
        )
        return True
