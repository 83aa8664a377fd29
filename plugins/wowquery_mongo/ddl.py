"""Creates or checks collections, as `wow.ddl` says."""

from collections.abc import Sequence

from wowquery.spi import StorageFailed, StoreContext
from wowquery_mongo.connection import Connection
from wowquery_mongo.indexes import Index
from wowquery_mongo.registry import Registry

# Tenants spread over the shards from the start, and one that is large splits by its ids.
SHARD_KEY = {"tenantId": "hashed", "aggregateId": 1}


def missing(context: StoreContext, what: str) -> StorageFailed:
    return StorageFailed(
        f'wow.stores.{context.name}: {what}, and ddl is "{context.ddl}": start once with wow.ddl = "auto", '
        "as a user who may create it"
    )


async def ensure(registry: Registry, name: str, indexes: Sequence[Index], purpose: str) -> None:
    """Even `none` refuses a collection that is missing, which a write would create with no index."""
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
        if not found and connection.router and context.options.shard:
            await _shard(connection, collection.full_name)
        models = [index.model for index in lacking]
        await connection.run(lambda session: collection.create_indexes(models, session=session))


async def _shard(connection: Connection, namespace: str) -> None:
    admin = connection.client.admin
    await connection.run(
        lambda session: admin.command("shardCollection", namespace, key=SHARD_KEY, session=session)
    )
