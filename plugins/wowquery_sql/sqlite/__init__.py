"""The SQLite store: logs, generations and datasets in one file.

- `store` is the plugin's class.
- `database` runs statements on its `connection`s, which for writes is the one `write_connection`.
- `writes` appends, promotes and erases. `erasure_cleanup` then removes erased data from the files.
- `wal` copies the write-ahead log back into the database.
- `dialect` and `storage` write SQLite's SQL, and `numbers` keeps numbers exact in it.
- `datasets` and `dataset_values` read tables that other programs write.
- `errors` translates the driver's errors.
"""

from wowquery_sql.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
