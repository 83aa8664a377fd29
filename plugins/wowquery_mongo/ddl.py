"""Creates or checks collections and their indexes, as the `ddl` setting says, and drops unused ones."""

import re
from collections.abc import Sequence
from functools import partial

from pymongo.errors import OperationFailure

from wowquery import StorageFailed
from wowquery.spi.store import StoreContext
from wowquery_mongo.connection import Collection, MongoConnection, Session
from wowquery_mongo.errors import NAMESPACE_EXISTS
from wowquery_mongo.indexes import MongoIndex
from wowquery_mongo.registry import ModelRegistry, collection_names

# Tenants spread over the shards from the start, and one that is large splits by its ids.
SHARD_KEY = {"tenantId": "hashed", "aggregateId": 1}

TOKEN_START = "g"
"""Starts every token, so that none is hexadecimal: a format 1 process would drop such collections."""


def missing_error(context: StoreContext, what: str) -> StorageFailed:
    """The error for something that is missing and that the `ddl` setting does not let the store create."""
    return StorageFailed(
        f'wow.stores.{context.name}: {what}, and ddl is "{context.ddl}": run `wowquery migrate`, '
        "as a user who may create it"
    )


async def ensure_collection(
    registry: ModelRegistry, name: str, indexes: Sequence[MongoIndex], purpose: str, *, shards: bool = True
) -> None:
    """Create or check a collection and its indexes. `purpose` says what it holds, for error messages.

    Even `ddl = "none"` refuses a missing collection, which a write would create with no index. Behind a
    router a new one is sharded, unless `shards` is false or it has no indexes.
    """
    context, connection = registry.context, registry.primary
    collection = connection.database[name]
    found = await connection.run(lambda session: collection.index_information(session=session))
    lacking = [index for index in indexes if index.name not in found]
    if context.ddl != "auto":
        if not found:
            raise missing_error(context, f"the collection {name}, for {purpose}, is missing")
        if lacking and context.ddl == "validate":
            raise missing_error(
                context, f"the collection {name}, for {purpose}, lacks the index on {lacking[0].description}"
            )
    elif lacking:
        if shards and not found and connection.router and context.options.shard:
            await _shard(connection, collection.full_name)
        models = [index.model for index in lacking]
        with registry.monitor.killing_stalled_transactions():
            await connection.run_untimed(lambda session: collection.create_indexes(models, session=session))
    elif not found:
        await connection.run_untimed(partial(_create, collection))


async def drop_unused_collections(registry: ModelRegistry, model: str) -> None:
    """Remove a model's collections and set-aside records that no generation points to.

    That includes what another process died before removing.
    """
    connection, database, stem = registry.primary, registry.primary.database, registry.stem(model)
    pattern = {"$regex": f"^{re.escape(stem)}(snapshots|events|history|claims)_{TOKEN_START}?[0-9a-f]+$"}
    # Listed first, since a generation is registered before its collections are created.
    names = await connection.run(
        lambda session: database.list_collection_names(session=session, filter={"name": pattern})
    )
    tokens = await connection.run(
        lambda it: registry.set_aside.distinct("token", {"model": model}, session=it)
    )
    entries = await registry.entries(model)
    used = {name for entry in entries.values() for name in collection_names(stem, entry)}
    # Sorted, so events go first: a format 1 process would join them to no snapshots, and answer with nothing.
    for name in sorted(set(names) - used):
        # A write that is under way would create the collection again.
        await registry.monitor.wait_for_writers(name)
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


async def _shard(connection: MongoConnection, namespace: str) -> None:
    admin = connection.client.admin
    await connection.run_untimed(
        lambda session: admin.command("shardCollection", namespace, key=SHARD_KEY, session=session)
    )
