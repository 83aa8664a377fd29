"""`SqlStore`, the base class of the SQLite and PostgreSQL stores."""

from collections.abc import Callable

from wowquery import SettingsError
from wowquery.spi.store import Logs, Store, StoreContext, Views
from wowquery_sql.stored.database import SqlDatabase, SqlWrites
from wowquery_sql.stored.logs import SqlLogs
from wowquery_sql.stored.migration import migrate
from wowquery_sql.stored.names import LONGEST_PREFIX
from wowquery_sql.stored.shared_tables import SharedTables
from wowquery_sql.stored.storage import SqlStorage
from wowquery_sql.stored.views import SqlViews


class SqlStore(Store):
    """A store that keeps logs and generations in SQL tables. A subclass gives it its server's three parts."""

    def __init__(
        self,
        context: StoreContext,
        database: SqlDatabase,
        storage: SqlStorage,
        writes: Callable[[SharedTables], SqlWrites],
    ) -> None:
        super().__init__(context)
        if (length := len(context.properties.prefix)) > LONGEST_PREFIX:
            raise SettingsError.at(
                f"wow.stores.{context.name}.prefix",
                "out-of-range",
                f"it has {length} characters, and table names leave room for {LONGEST_PREFIX}: shorten it",
            )
        self.database = database
        self._shared = SharedTables(database, storage, context, migrate)
        own = writes(self._shared)
        self._logs = SqlLogs(self._shared, own)
        self._views = SqlViews(self._shared, own)

    async def open(self) -> None:
        await self.database.open()
        await self._shared.check_format()

    async def close(self) -> None:
        await self.database.close()

    @property
    def logs(self) -> Logs:
        return self._logs

    @property
    def views(self) -> Views:
        return self._views
