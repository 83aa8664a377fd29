"""The stored format's version, and the migration from format 1.

Each model is migrated in place, and its document says how far that has got. Every step may be repeated, so
a migration that was killed goes on, and several processes may run it at once.
"""

import asyncio
from datetime import UTC, datetime

from pymongo import UpdateOne

from wowquery import StorageFailed
from wowquery_mongo.connection import Session
from wowquery_mongo.ddl import ensure, missing, sweep
from wowquery_mongo.documents import Document, Pipeline
from wowquery_mongo.indexes import LOG_INDEXES
from wowquery_mongo.registry import ENTRIES, Registry

FORMAT = 2

_BATCH = 2000
_BELOW_NEW_COMMITS = 10**18
_CLOSED_TO_FORMAT_1: Document = {
    # It takes a lock by adding to `turn`, or on a standalone server once `writerUntil` has passed.
    "turn": "format 2",
    "writer": None,
    "writerUntil": datetime(9999, 1, 1, tzinfo=UTC),
    "generations": {},
}
_NO_COMMITS: Document = {"erased": 0, "size": 0, "sequence": 0, ENTRIES: {}}


class Migration:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._lock = asyncio.Lock()
        self._done = False

    async def check_format(self) -> int | None:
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

    async def enrolled(self, model: str) -> Document:
        """The model's document, which is created if there is none."""
        registry = self._registry
        await self.run()
        while (found := (await registry.find([model])).get(model)) is None or "format" not in found:
            if found is not None:
                # A process of format 1 was starting during the migration.
                await self._migrate_all()
            elif registry.context.ddl != "auto":
                raise missing(registry.context, f"the document of {model} is missing")
            else:
                await self._enrol(model)
        return found

    async def _enrol(self, model: str) -> None:
        registry = self._registry
        start = {"format": FORMAT, "position": 0, "source": None, **_NO_COMMITS, **_CLOSED_TO_FORMAT_1}
        await registry.primary.run_untimed(self._raise_version)
        await registry.primary.run_untimed(
            lambda it: registry.models.update_one({"_id": model}, {"$setOnInsert": start}, True, session=it)
        )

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
        # It waits for the writes that are under way, and no later one gets the lock.
        start = {"$set": {"migrated": {"position": 0, "peak": None}, **_NO_COMMITS, **_CLOSED_TO_FORMAT_1}}
        while models := [each["_id"] for each in await registry.read(listing)]:
            untouched = {"_id": {"$in": models}, "migrated": {"$exists": False}, **unfinished}
            await registry.primary.run_untimed(
                lambda session: registry.models.update_many(untouched, start, session=session)  # noqa: B023
            )
            for model in models:
                await self._migrate(model)

    async def _migrate(self, model: str) -> None:
        registry = self._registry
        while progress := (document := (await registry.find([model]))[model]).get("migrated"):
            if await self._number_batch(model, progress):
                continue
            if document["position"]:
                await ensure(registry, registry.log_name(model), LOG_INDEXES, f"the log of {model}")
            await sweep(registry, model)
            await registry.update({"_id": model}, {"$set": {"format": FORMAT}, "$unset": {"migrated": 1}})

    async def _number_batch(self, model: str, progress: Document) -> bool:
        """Give the next commits their `sequence`, and say whether there were any."""
        registry, after, peak = self._registry, progress["position"], progress["peak"]
        log = registry.primary.database[registry.log_name(model)]
        later: Pipeline = [{"$match": {"_id": {"$gt": after}}}, {"$sort": {"_id": 1}}, {"$limit": _BATCH}]
        members = {"tenantId": 1, "aggregateId": 1, "version": 1, "time": 1}
        if not (commits := await registry.primary.read(log.name, [*later, {"$project": members}])):
            return False
        updates, tombstones = [], [each["_id"] for each in commits if not each["version"]]
        for each in commits:
            lead = each["time"] * 1000 - each["_id"]
            peak = lead if peak is None else max(peak, lead)
            own = {name: each[name] for name in ("_id", "tenantId", "aggregateId")}
            sequence = each["_id"] + peak - _BELOW_NEW_COMMITS
            # If another process has finished, erasures may have changed what this one has read.
            updates.append(UpdateOne(own | {"sequence": None}, {"$set": {"sequence": sequence}}))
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
