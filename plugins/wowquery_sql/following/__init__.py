"""Lets an aggregate type follow an application's own SQL table of events.

`table_source` has the declaration, and turns rows into commits. `sqlite` and `postgresql` each read one kind
of database.
"""

from wowquery_sql.following.table_source import TableSource

__all__ = ["TableSource"]
