"""Creates or checks collections, as `wow.ddl` says, and drops those that nothing uses."""

import re
from collections.abc import Sequence
from functools import partial

from pymongo.errors import OperationFailure

from wowquery import StorageFailed
from wowquery.spi.store import StoreContext
from wowquery_mongo.connection import Collection, Connection, Session
from wowquery_mongo.errors import NAMESPACE_EXISTS
from wowquery_mongo.indexes import Index
from wowquery_mongo.registry import Registry, collections_of

# Tenants spread over the shards from the start, and one that is large splits by its ids.
SHARD_KEY = {"tenantId": "hashed", "aggregateId": 1}

TOKEN_START = "g"
"""A process of format 1 drops the collections that it does not know, if their tokens are hexadecimal."""


def missing(context: StoreContext, what: str) -> StorageFailed:
    return StorageFailed(
        f'wow.stores.{context.name}: {what}, and ddl is "{context.ddl}": run `wowquery migrate`, '
        "as a user who may create it"
    )


async def ensure(
    registry: Registry, name: str, indexes: Sequence[Index], purpose: str, *, shards: bool = True
) -> None:
    """Even `none` refuses a collection that is missing, which a write would create with no index.

    One with no indexes is not sharded.
    """
    context, connection = registry.context, registry.primary
    collection = connection.database[name]
    found = await connection.run(lambda session: collection.index_information(session=session))
    lacking = [index for index in indexes if index.name not in found]
    if context.ddl != "auto":
        if not found:
            raise missing(context, f"the collection {name}, for {purpose}, is missing")
        if lacking and context.ddl == "validate":
            raise missing(
                context, f"the collection {name}, for {purpose}, lacks the index on {lacking[0].about}"
            )
    elif lacking:
        if shards and not found and connection.router and context.options.shard:
            await _shard(connection, collection.full_name)
        models = [index.model for index in lacking]
        with registry.operations.ending_stalled():
            await connection.run_untimed(lambda session: collection.create_indexes(models, session=session))
    elif not found:
        await connection.run_untimed(partial(_create, collection))


async def sweep(registry: Registry, model: str) -> None:
    """Remove what no generation points to, also what a process died before removing."""
    connection, database, stem = registry.primary, registry.primary.database, registry.stem(model)
    pattern = {"$regex": f"^{re.escape(stem)}(snapshots|events|history)_{TOKEN_START}?[0-9a-f]+$"}
    # Listed first, since a generation is registered before its collections are created.
    names = await connection.run(
        lambda session: database.list_collection_names(session=session, filter={"name": pattern})
    )
    tokens = await connection.run(
        lambda it: registry.set_aside.distinct("token", {"model": model}, session=it)
    )
    entries = await registry.entries(model)
    used = {name for entry in entries.values() for name in collections_of(stem, entry)}
    # Events first: a process of format 1 would take a join with snapshots that are gone for an answer.
    for name in sorted(set(names) - used):
        # One that is under way would create it again.
        await registry.operations.wait_for_writers(name)
        await connection.run_untimed(partial(database.drop_collection, name))
    if unused := set(tokens) - {entry["token"] for entry in entries.values()}:
        left = {"model": model, "token": {"$in": list(unused)}}
        await connection.run_untimed(lambda session: registry.set_aside.delete_many(left, session=session))


async def _create(collection: Collection, session: Session) -> None:
    try:
        await collection.database.create_collection(collection.name, session=session, check_exists=False)
    except OperationFailure as error:
        if error.code != NAMESPACE_EXISTS:
            raise


async def _shard(connection: Connection, namespace: str) -> None:
    admin = connection.client.admin
    await connection.run_untimed(
        lambda session: admin.command("shardCollection", namespace, key=SHARD_KEY, session=session)
    )
