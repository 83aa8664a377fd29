"""`SqliteStore`, the plugin for `sqlite://` URLs."""

from pathlib import Path

from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from wowquery.spi.store import StoreContext, Tables
from wowquery_sql.sqlite.database import SqliteDatabase
from wowquery_sql.sqlite.datasets import SqliteTables
from wowquery_sql.sqlite.storage import SqliteStorage
from wowquery_sql.sqlite.writes import SqliteWrites
from wowquery_sql.stored.migration import migrate
from wowquery_sql.stored.shared_tables import SharedTables
from wowquery_sql.stored.store import SqlStore

_FORMS = "write sqlite:///relative/path.db or sqlite:////absolute/path.db"


class SqliteStore(SqlStore):
    """A store in one SQLite file. It keeps logs and generations, and reads datasets."""

    def __init__(self, context: StoreContext) -> None:
        if context.properties.query_url is not None or context.query_client is not None:
            raise context.refusal(
                "query-url", "SQLite has no replicas, and its reads never hold up writes: remove it"
            )
        self._file = file = _file(context)
        database = SqliteDatabase(file, context)
        super().__init__(context, database, SqliteStorage(), lambda shared: SqliteWrites(shared, database))
        self._read_only = SqliteDatabase(file, context, read_only=True)

    async def open(self) -> None:
        """Check the stored format of a file that exists.

        No connection that may write is made yet, as that would create the file, or fold its WAL into it.
        """
        await self.database.open()
        await self._read_only.open()
        if self._file.exists():
            await SharedTables(self._read_only, SqliteStorage(), self.context, migrate).check_format()

    async def close(self) -> None:
        # Only the last connection to close writes the WAL back, and only if it may write.
        await self._read_only.close()
        await self.database.close()

    @property
    def tables(self) -> Tables:
        return SqliteTables(self.context.name, self._file, self._read_only)


def _file(context: StoreContext) -> Path:
    """The path that the URL names, or that the application's engine does.

    Only the path of such an engine is used, since its connections cannot be read on the event loop.
    """
    try:
        url = make_url(context.properties.url.reveal()) if context.client is None else context.client.url
    except (ArgumentError, ValueError) as error:
        raise context.refusal("url", f"it is not a SQLite URL: {_FORMS}") from error
    if url.host:
        raise context.refusal("url", f"{url.host!r} stands where a host would: {_FORMS}")
    if url.database in (None, "", ":memory:") or url.query.get("mode") == "memory":
        raise context.refusal("url", f"it names no file: use memory:// for a store in memory, or {_FORMS}")
    if url.query:
        raise context.refusal("url", f"it takes no parameters: remove {', '.join(url.query)}")
    return Path(str(url.database)).expanduser().absolute()
