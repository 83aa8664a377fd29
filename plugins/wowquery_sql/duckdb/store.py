"""The store for `duckdb://` URLs, which finds each dataset's table or files, and keeps column copies."""

from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote

from wowquery import Dataset, SettingsError
from wowquery.settings.properties import ByteSize, Doc, Positive, Properties
from wowquery.spi.store import Records, Schema, Store, StoreContext, Tables
from wowquery.stores.shared.column_tables import ColumnTable, ColumnTables
from wowquery_sql.datasets.relation import candidate_names, no_table
from wowquery_sql.duckdb.column_copy.tables import ColumnDatabase
from wowquery_sql.duckdb.columns import table_records
from wowquery_sql.duckdb.database import DuckdbDatabase
from wowquery_sql.duckdb.files import FileRecords, is_file_pattern

_FIND_TABLE = """
    SELECT table_catalog, table_schema, table_name FROM information_schema.tables
    WHERE table_catalog = current_database() AND lower(table_schema) = lower($1)
        AND lower(table_name) = lower($2)
"""


class DuckdbProperties(Properties):
    """The keys of `wow.stores.<name>` that only a DuckDB store has."""

    memory_limit: Annotated[
        ByteSize, Positive, Doc("The most memory that its column copies and their queries take in a process.")
    ] = ByteSize(1024**3)


class DuckdbStore(Store, Tables, ColumnTables):
    """A store that serves datasets from a DuckDB file, or from Parquet and CSV files, and keeps column copies
    in memory. It holds no log.

    Its URL is `duckdb://`, or names a database file, which is only read.
    """

    options_type = DuckdbProperties

    def __init__(self, context: StoreContext) -> None:
        super().__init__(context)
        self._file = _database_file(context)
        self._database = DuckdbDatabase(context.name, self._file, context.properties.pool_size)
        self._copies = ColumnDatabase(context, (context.options or DuckdbProperties()).memory_limit)
        self._exits = AsyncExitStack()

    async def open(self) -> None:
        """Attach the database file if the URL names one. Otherwise DuckDB is started when it is needed."""
        self._exits.push_async_callback(self._database.close)
        self._exits.push_async_callback(self._copies.database.close)
        if self._file is not None:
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
        await self._database.open()
        for name in candidate_names(dataset.table):
            if len(name) <= 2 and (found := await self._database.fetch(_FIND_TABLE, ["main", *name][-2:])):
                return await table_records(self._database, dataset, found[0])
        if not is_file_pattern(dataset.table):
            raise no_table(dataset, self.context.name)
        records = FileRecords(self._database, dataset)
        self._exits.push_async_callback(records.close)
        await records.current()
        return records

    def require_in_memory(self) -> None:
        if self._file is not None:
            message = 'a column copy is kept in each process\'s memory, not in a file: write "duckdb://"'
            raise self.context.refusal("url", message)

    async def column_table(self, schema: Schema) -> ColumnTable:
        return await self._copies.table(schema)

    async def memory_used(self) -> int:
        return await self._copies.memory_used()

    def _cannot(self, role: str) -> SettingsError:
        return SettingsError(
            f"wow.stores.{self.context.name} cannot {role}: name another store for that. DuckDB serves "
            "datasets, and keeps the column copy of a model whose query.analytics.store names it"
        )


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
