"""`PostgresStore`, the plugin for `postgresql://` URLs."""

from wowquery.spi.store import PoolSize, StoreContext, Tables
from wowquery_sql.postgresql.database import PostgresDatabase
from wowquery_sql.postgresql.datasets import PostgresTables
from wowquery_sql.postgresql.storage import PostgresStorage
from wowquery_sql.postgresql.writes import PostgresWrites
from wowquery_sql.stored.store import SqlStore


class PostgresStore(SqlStore):
    """A store in a PostgreSQL database. It keeps logs and generations, and reads datasets."""

    def __init__(self, context: StoreContext) -> None:
        database = PostgresDatabase(context)
        super().__init__(
            context, database, PostgresStorage(), lambda shared: PostgresWrites(shared, database)
        )
        self._pool = database.pool
        self._tables = PostgresTables(context.name, database)

    @property
    def tables(self) -> Tables:
        return self._tables

    @property
    def pool(self) -> PoolSize:
        return self._pool
