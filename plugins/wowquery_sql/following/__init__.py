"""Following an application's own table of events."""

from wowquery_sql.following.table_source import TableSource

__all__ = ["TableSource"]
