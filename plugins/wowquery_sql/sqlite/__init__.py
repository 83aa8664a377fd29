"""The SQLite store."""

from wowquery_sql.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
