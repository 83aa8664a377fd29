"""A store in a PostgreSQL database."""

from wowquery.spi import Pool, StoreContext
from wowquery_sql.postgresql.database import PostgresDatabase
from wowquery_sql.postgresql.storage import PostgresStorage
from wowquery_sql.stored.store import SqlStore


class PostgresStore(SqlStore):
    def __init__(self, context: StoreContext) -> None:
        database = PostgresDatabase(context)
        super().__init__(context, database, PostgresStorage())
        self._pool = database.pool

    @property
    def pool(self) -> Pool:
        return self._pool
