"""Datasets on DuckDB: its tables and views, and Parquet and CSV files."""

from wowquery_sql.duckdb.store import DuckdbStore

__all__ = ["DuckdbStore"]
