"""SQL stores: one compiler, one stored format, and a small dialect for each server."""

from wowquery_sql.following import TableSource

__all__ = ["TableSource"]
