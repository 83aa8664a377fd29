"""The plugin class for `mongodb://` and `mongodb+srv://` URLs. It connects, and builds the other parts."""

from contextlib import AsyncExitStack

from wowquery import SettingsError
from wowquery.settings import Url
from wowquery.spi.store import Logs, PoolSize, Store, StoreContext, Views
from wowquery_mongo.connection import MongoConnection, query_connections
from wowquery_mongo.drivers import is_motor, motor_threads, pool_size
from wowquery_mongo.logs import MongoLogs
from wowquery_mongo.migration import MongoMigration
from wowquery_mongo.registry import ModelRegistry
from wowquery_mongo.settings import MongoOptions, database_name, external_client, new_client, require_motor
from wowquery_mongo.views import MongoViews

# A sharded collection's full name may have 235 bytes. The database takes up to 63, and our suffix 75.
_MAX_PREFIX_LENGTH = 90


class MongoStore(Store):
    """A store in one MongoDB database. It keeps logs and generations.

    A standalone server has no transactions, so it can keep only copies.
    """

    options_type = MongoOptions

    def __init__(self, context: StoreContext) -> None:
        super().__init__(context)
        properties, self._settings_path = context.properties, f"wow.stores.{context.name}"
        if (length := len(properties.prefix)) > _MAX_PREFIX_LENGTH:
            message = f"it has {length} characters, and names leave room for {_MAX_PREFIX_LENGTH}: shorten it"
            raise SettingsError.at(f"{self._settings_path}.prefix", "out-of-range", message)
        self._database = database_name(context)
        if context.options.driver == "motor":
            require_motor(context.name)
        self._shares_client = properties.query_url is None and context.query_client is None
        self._exits = AsyncExitStack()

    async def open(self) -> None:
        """Connect, and refuse a database whose stored format is newer than this code's."""
        context, properties = self.context, self.context.properties
        primary = queries = await self._connect("url", properties.url, context.client)
        if not self._shares_client:
            queries = await self._connect(
                "query-url", properties.query_url or properties.url, context.query_client
            )
        registry = ModelRegistry(context, primary, queries)
        migration = MongoMigration(registry)
        await migration.check_format()
        self._logs, self._views = MongoLogs(registry, migration), MongoViews(registry, migration)

    async def close(self) -> None:
        """End the store's sessions and close its clients, except those that the application handed in."""
        await self._exits.aclose()

    @property
    def pool(self) -> PoolSize:
        """How many calls the queries' client runs at once, and whether appends compete for them."""
        context = self.context
        key, client = ("url", context.client) if self._shares_client else ("query-url", context.query_client)
        if client is not None:
            size, on_motor = (
                pool_size(external_client(client, f"{self._settings_path}.{key}")),
                is_motor(client),
            )
        elif on_motor := context.options.driver == "motor":
            size = min(context.properties.pool_size, motor_threads())
        else:
            size = context.properties.pool_size
        # On Motor, queries share its threads with appends even if they have connections of their own.
        return (
            PoolSize(size, shared=True)
            if self._shares_client or on_motor
            else PoolSize(query_connections(size), shared=False)
        )

    @property
    def logs(self) -> Logs:
        """The store's logs, once it is open."""
        return self._logs

    @property
    def views(self) -> Views:
        """The store's generations, once it is open."""
        return self._views

    async def _connect(self, key: str, url: Url, external: object) -> MongoConnection:
        """Open a connection for the setting `key`, through the application's `external` client if any."""
        setting = f"{self._settings_path}.{key}"
        client = (
            new_client(self.context, url, key) if external is None else external_client(external, setting)
        )
        connection = MongoConnection(
            client, self._database, self.context, primary=key == "url", external=external is not None
        )
        self._exits.push_async_callback(connection.close)
        await connection.open()
        return connection
