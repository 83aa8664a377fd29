"""A read-only store for datasets on DuckDB: its tables and views, and Parquet and CSV files.

- `store` finds a dataset's table, and `database` runs statements on threads.
- `files` watches a dataset's files, and `loading` makes a table or a view of them.
- `columns` maps DuckDB's types to declared ones, and `dialect` has what is special about its SQL.
"""

from wowquery_sql.duckdb.store import DuckdbStore

__all__ = ["DuckdbStore"]
