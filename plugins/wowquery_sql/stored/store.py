"""What the stores that keep logs and generations share."""

from collections.abc import Callable

from wowquery import SettingsError
from wowquery.spi.store import Logs, Store, StoreContext, Views
from wowquery_sql.stored.database import Database, Writes
from wowquery_sql.stored.logs import SqlLogs
from wowquery_sql.stored.migration import migrate
from wowquery_sql.stored.names import LONGEST_PREFIX
from wowquery_sql.stored.shared_tables import Registry
from wowquery_sql.stored.storage import Storage
from wowquery_sql.stored.views import SqlViews


class SqlStore(Store):
    def __init__(
        self,
        context: StoreContext,
        database: Database,
        storage: Storage,
        writes: Callable[[Registry], Writes],
    ) -> None:
        super().__init__(context)
        if (length := len(context.properties.prefix)) > LONGEST_PREFIX:
            raise SettingsError.at(
                f"wow.stores.{context.name}.prefix",
                "out-of-range",
                f"it has {length} characters, and table names leave room for {LONGEST_PREFIX}: shorten it",
            )
        self.database = database
        self._registry = Registry(database, storage, context, migrate)
        own = writes(self._registry)
        self._logs = SqlLogs(self._registry, own)
        self._views = SqlViews(self._registry, own)

    async def open(self) -> None:
        await self.database.open()
        await self._registry.check_format()

    async def close(self) -> None:
        await self.database.close()

    @property
    def logs(self) -> Logs:
        return self._logs

    @property
    def views(self) -> Views:
        return self._views
