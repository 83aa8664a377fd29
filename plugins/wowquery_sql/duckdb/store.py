"""The store for `duckdb://` URLs, which finds each dataset's table, view or files."""

from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from wowquery import Dataset, SettingsError
from wowquery.spi.store import Records, Store, StoreContext, Tables
from wowquery_sql.datasets.relation import candidate_names, no_table
from wowquery_sql.duckdb.columns import table_records
from wowquery_sql.duckdb.database import DuckdbDatabase
from wowquery_sql.duckdb.files import FileRecords, is_file_pattern

_FIND_TABLE = """
    SELECT table_catalog, table_schema, table_name FROM information_schema.tables
    WHERE table_catalog = current_database() AND lower(table_schema) = lower($1)
        AND lower(table_name) = lower($2)
"""


class DuckdbStore(Store, Tables):
    """A store that serves datasets from a DuckDB file, or from Parquet and CSV files. It holds no log.

    Its URL is `duckdb://` for files alone, or names a database file, which is only read.
    """

    def __init__(self, context: StoreContext) -> None:
        super().__init__(context)
        self._database = DuckdbDatabase(context.name, _database_file(context), context.properties.pool_size)
        self._exits = AsyncExitStack()

    async def open(self) -> None:
        """Start DuckDB, and attach the database file if the URL names one."""
        self._exits.push_async_callback(self._database.close)
        await self._database.open()

    async def close(self) -> None:
        """Stop any loading of files and any running query, and close DuckDB."""
        await self._exits.aclose()

    @property
    def tables(self) -> Tables:
        """The role that opens datasets, which is the store itself."""
        return self

    async def table(self, dataset: Dataset[Any]) -> Records:
        """Open the table or view that a dataset names or, if there is none, the files that it names."""
        for name in candidate_names(dataset.table):
            if len(name) <= 2 and (found := await self._database.fetch(_FIND_TABLE, ["main", *name][-2:])):
                return await table_records(self._database, dataset, found[0])
        if not is_file_pattern(dataset.table):
            raise no_table(dataset, self.context.name)
        records = FileRecords(self._database, dataset)
        self._exits.push_async_callback(records.close)
        await records.current()
        return records


def _database_file(context: StoreContext) -> Path | None:
    """The database file that the store's URL names, if any. Settings that do not apply are refused."""
    address = context.properties.url.reveal().partition("://")[2]
    key = f"wow.stores.{context.name}"
    if address[:1] not in ("", "/") or "?" in address:
        forms = "duckdb:// for files alone, duckdb:///relative/path.duckdb or duckdb:////absolute/path.duckdb"
        raise SettingsError.at(
            f"{key}.url", "invalid-value", f"it takes no host or parameters: write {forms}"
        )
    if context.properties.query_url or context.client or context.query_client:
        raise SettingsError.at(key, "invalid-value", "DuckDB takes no query-url and no client: remove it")
    return None if address[1:] in ("", ":memory:") else Path(unquote(address[1:])).expanduser().absolute()
