"""The SQL stores: SQLite, PostgreSQL and DuckDB. They share one compiler, and each adds a small dialect.

- `records` runs the core's statements on a table, as SQL that `compiler` writes.
- `fields` and `dialect` say what the compiler needs of a table and of a server.
- `statements`, `text` and `fixed_point` put parameters, text and exact numbers into SQL.
- `errors` has what the drivers' error handling shares.
- `stored` keeps logs and generations in tables of our own, on `sqlite` and `postgresql`.
- `datasets` queries other programs' tables, and `duckdb` queries files.
- `following` imports the events in an application's own table.
"""

from wowquery_sql.following.marten import marten
from wowquery_sql.following.message_db import message_db
from wowquery_sql.following.rows import JsonEvent, TableRow
from wowquery_sql.following.table_source import TableSource

__all__ = ["JsonEvent", "TableRow", "TableSource", "marten", "message_db"]
