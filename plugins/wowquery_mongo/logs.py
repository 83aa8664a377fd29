"""A store's logs, their one order, and the transaction that writes to them."""

import time
from collections.abc import Sequence

from bson import Timestamp
from pymongo import ReturnDocument

from wowquery import SettingsError
from wowquery.spi.store import Head, Write, Written
from wowquery_mongo.ddl import ensure
from wowquery_mongo.indexes import LOG_INDEXES
from wowquery_mongo.log import MongoLog
from wowquery_mongo.migration import Migration
from wowquery_mongo.registry import Registry, head_of
from wowquery_mongo.transactions import STAMP, Requests, Transaction
from wowquery_mongo.view import is_free_for
from wowquery_mongo.writes import EncodedWrite


class MongoLogs:
    def __init__(self, registry: Registry, migration: Migration) -> None:
        self._registry = registry
        self._migration = migration
        self._is_prepared = False

    async def log(self, model: str) -> MongoLog:
        self._refuse_standalone(model)
        await self._migration.enrolled(model)
        log = MongoLog(self._registry, model)
        await ensure(self._registry, log.name, LOG_INDEXES, f"the log of {model}")
        await self._prepare()
        return log

    async def has_log(self, model: str) -> bool:
        primary, named = self._registry.primary, {"name": self._registry.log_name(model)}
        return bool(await primary.run(lambda it: primary.database.list_collection_names(it, filter=named)))

    async def description(self, model: str) -> bytes | None:
        self._refuse_standalone(model)
        await self._prepare()
        registry = self._registry
        found = await registry.read([{"$match": {"_id": model}}], of=registry.descriptions.name)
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
        return bool(result.matched_count) != first

    async def heads(self, models: Sequence[str]) -> Sequence[Head]:
        found = await self._registry.find(models)
        return [head_of(found.get(model)) for model in models]

    async def write(self, writes: Sequence[Write], holder: str) -> Sequence[Written] | None:
        registry, primary = self._registry, self._registry.primary
        encoded, waited = [EncodedWrite(registry, each) for each in writes], primary.busy >= primary.size

        async def store(transaction: Transaction) -> Sequence[Written] | None:
            try:
                return await _store(encoded, transaction)
            finally:
                registry.context.on_append(time.perf_counter() - transaction.locked_at, waited)

        models, unreserved = [each.model for each in encoded], {"$expr": is_free_for(holder)}
        return await registry.transactions.run(models, unreserved, store) if writes else []

    async def high_water_mark(self, models: Sequence[str]) -> int:
        registry = self._registry
        async with registry.primary.deadline():
            found = await registry.find(models)
            mark = max((int(each["sequence"]) for each in found.values()), default=0)
            if behind := [model for model, each in found.items() if each["sequence"] < mark]:
                # This waits out a write that holds a lock, and any later write draws a higher number.
                unfenced = {"_id": {"$in": behind}, "sequence": {"$lt": mark}}
                await registry.update_all(unfenced, {"$set": {"sequence": mark}})
        return mark

    async def probe(self) -> None:
        registry = self._registry
        async with registry.primary.deadline():
            began = await registry.primary.run(
                lambda session: registry.leases.find_one_and_update(
                    {"_id": "probe"},
                    STAMP,
                    upsert=True,
                    return_document=ReturnDocument.AFTER,
                    session=session,
                )
            )
            assert began is not None
            # A lock that a write has taken and given up since then is known to be had.
            await registry.update_all({"tick": {"$not": {"$gt": began["tick"]}}}, STAMP)

    async def _prepare(self) -> None:
        """Create or check what all logs share."""
        if not self._is_prepared:
            registry = self._registry
            await self._migration.run()
            await ensure(registry, registry.erased_requests.name, (), "the requests of erased aggregates")
            await ensure(registry, registry.descriptions.name, (), "the descriptions of logs")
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


async def _store(writes: Sequence[EncodedWrite], transaction: Transaction) -> list[Written] | None:
    for write in writes:
        if await write.is_outdated(transaction):
            return None
    # The last number matters once a backup is restored to a server whose clock is behind.
    sequence = max(
        max(_number(each["tick"]), each["sequence"] + 1) for each in transaction.documents.values()
    )
    requests: Requests = []
    written = [await write.add_to(requests, sequence, transaction) for write in writes]
    await transaction.commit(requests)
    return written


def _number(tick: Timestamp) -> int:
    """The server counts fewer than 2**31 ticks in a second."""
    return tick.time << 31 | tick.inc
