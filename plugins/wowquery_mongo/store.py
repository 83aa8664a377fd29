"""A store in a MongoDB database."""

from contextlib import AsyncExitStack

from wowquery import SettingsError
from wowquery.settings import Url
from wowquery.spi.store import Logs, PoolSize, Store, StoreContext, Views
from wowquery_mongo.connection import Connection, for_reads
from wowquery_mongo.drivers import is_motor, motor_threads, pool_size
from wowquery_mongo.logs import MongoLogs
from wowquery_mongo.migration import Migration
from wowquery_mongo.registry import Registry
from wowquery_mongo.settings import MongoOptions, database_name, lent_client, new_client, require_motor
from wowquery_mongo.views import MongoViews

# With the database's 63 and a collection's own 75, a name stays within a sharded cluster's 235 bytes.
_LONGEST_PREFIX = 90


class MongoStore(Store):
    options_type = MongoOptions

    def __init__(self, context: StoreContext) -> None:
        super().__init__(context)
        properties, self._settings = context.properties, f"wow.stores.{context.name}"
        if (length := len(properties.prefix)) > _LONGEST_PREFIX:
            message = f"it has {length} characters, and names leave room for {_LONGEST_PREFIX}: shorten it"
            raise SettingsError.at(f"{self._settings}.prefix", "out-of-range", message)
        self._database = database_name(context)
        if context.options.driver == "motor":
            require_motor(context.name)
        self._shared = properties.query_url is None and context.query_client is None
        self._exits = AsyncExitStack()

    async def open(self) -> None:
        context, properties = self.context, self.context.properties
        primary = queries = await self._connect("url", properties.url, context.client)
        if not self._shared:
            queries = await self._connect(
                "query-url", properties.query_url or properties.url, context.query_client
            )
        registry = Registry(context, primary, queries)
        migration = Migration(registry)
        await migration.check_format()
        self._logs, self._views = MongoLogs(registry, migration), MongoViews(registry, migration)

    async def close(self) -> None:
        await self._exits.aclose()

    @property
    def pool(self) -> PoolSize:
        context = self.context
        key, client = ("url", context.client) if self._shared else ("query-url", context.query_client)
        if client is not None:
            size, on_motor = pool_size(lent_client(client, f"{self._settings}.{key}")), is_motor(client)
        elif on_motor := context.options.driver == "motor":
            size = min(context.properties.pool_size, motor_threads())
        else:
            size = context.properties.pool_size
        # Whatever their connections, queries on Motor share its threads with appends.
        return (
            PoolSize(size, shared=True)
            if self._shared or on_motor
            else PoolSize(for_reads(size), shared=False)
        )

    @property
    def logs(self) -> Logs:
        return self._logs

    @property
    def views(self) -> Views:
        return self._views

    async def _connect(self, key: str, url: Url, lent: object) -> Connection:
        setting = f"{self._settings}.{key}"
        client = new_client(self.context, url, key) if lent is None else lent_client(lent, setting)
        connection = Connection(
            client, self._database, self.context, primary=key == "url", lent=lent is not None
        )
        self._exits.push_async_callback(connection.close)
        await connection.open()
        return connection
