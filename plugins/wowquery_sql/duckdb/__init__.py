"""The DuckDB store. It reads datasets (tables, views, Parquet and CSV files), and keeps column copies.

- `store` finds a dataset's table, and `database` runs statements on threads.
- `files` watches a dataset's files, and `loading` makes a table or a view of them.
- `columns` maps DuckDB's types to declared ones, and `dialect` has what is special about its SQL.
- `column_copy` is the package that keeps a model's snapshots in memory, by column.
"""

from wowquery_sql.duckdb.store import DuckdbStore

__all__ = ["DuckdbStore"]
