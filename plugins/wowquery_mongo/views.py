"""A store's generations."""

import re
import secrets
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from functools import partial

from wowquery.spi import AggregateKey, Generation, GenerationInfo
from wowquery_mongo.compiler.terms import Document
from wowquery_mongo.connection import Session
from wowquery_mongo.ddl import ensure, missing
from wowquery_mongo.documents import Place
from wowquery_mongo.registry import Registry, checkpoint_of, in_entry
from wowquery_mongo.view import MongoView, removing


class MongoViews:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def view(self, generation: Generation) -> MongoView:
        registry, model = self._registry, generation.model
        entry = (await registry.generations(model)).get(generation.id) or await self._register(generation)
        view = MongoView(registry, generation, entry)
        for name, indexes, role in zip(
            registry.place(model, entry), view.indexes, Place._fields, strict=True
        ):
            await ensure(registry, name, indexes.planned, f"the {role} of {model}")
        return view

    async def generations(self, model: str) -> Sequence[GenerationInfo]:
        found = sorted((await self._registry.generations(model)).items())
        return [
            GenerationInfo(id, checkpoint_of(entry), entry["used"].replace(tzinfo=UTC)) for id, entry in found
        ]

    async def promote(self, staged: Generation, live: Generation) -> None:
        registry, model = self._registry, live.model
        async with registry.locked(model) as turn:
            new, old = (
                registry.entry(turn.document["generations"], model, each.id) for each in (staged, live)
            )
            taken = {name: new[name] for name in ("token", "position", "mark", "unkeyed", "error")}
            await turn.finish(
                {
                    "$set": in_entry(live.id, **taken, epoch=old["epoch"] + 1),
                    "$unset": {f"generations.{staged.id}": 1},
                }
            )
        await sweep(registry, model)

    async def drop(self, model: str, generation_id: str) -> None:
        if generation_id in await self._registry.generations(model):
            async with self._registry.locked(model) as turn:
                await turn.finish({"$unset": {f"generations.{generation_id}": 1}})
        await sweep(self._registry, model)

    async def erase(self, model: str, key: AggregateKey) -> None:
        registry = self._registry
        if await registry.generations(model):
            async with registry.locked(model) as turn:
                generations = turn.document["generations"]
                await turn.finish(
                    {"$inc": epochs(generations)}, partial(erase, registry, model, generations, [key])
                )
        await sweep(registry, model)

    async def _register(self, generation: Generation) -> Document:
        registry, model = self._registry, generation.model
        if registry.context.ddl != "auto":
            raise missing(registry.context, f"generation {generation.id} of {model} is missing")
        await registry.enrol(model)
        async with registry.locked(model) as turn:
            entry: Document | None = turn.document["generations"].get(generation.id)
            if entry is None:
                entry = {"token": secrets.token_hex(6), "position": 0, "mark": "", "epoch": 0, "unkeyed": 0}
                entry |= {"error": None, "used": datetime.now(UTC), "holder": None, "heldUntil": None}
                await turn.finish({"$set": {f"generations.{generation.id}": entry}})
        return entry


def epochs(generations: Document) -> Document:
    return {f"generations.{id}.epoch": 1 for id in generations}


async def erase(
    registry: Registry, model: str, generations: Document, keys: Collection[AggregateKey], session: Session
) -> None:
    for entry in generations.values():
        for name in registry.place(model, entry):
            await registry.primary.database[name].bulk_write(removing(keys), session=session)


async def sweep(registry: Registry, model: str) -> None:
    """Drop the collections that no generation points to, also those that a process died before dropping."""
    connection, database = registry.primary, registry.primary.database
    pattern = {"name": {"$regex": f"^{re.escape(registry.stem(model))}(snapshots|events)_[0-9a-f]+$"}}
    # Listed first, since a generation is registered before its collections are created.
    names = await connection.run(
        lambda session: database.list_collection_names(session=session, filter=pattern)
    )
    used = {
        name
        for entry in (await registry.generations(model)).values()
        for name in registry.place(model, entry)
    }
    # Events first: a join with snapshots that are gone would pass for an answer.
    for name in sorted(set(names) - used):
        await connection.run(partial(database.drop_collection, name))
