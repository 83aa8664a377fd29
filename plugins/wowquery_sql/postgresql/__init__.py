"""The PostgreSQL store, on asyncpg.

- `store` is the plugin's class.
- `database` runs statements on a `connection` from the `pool`.
- `endpoint` opens connections, with what `urls` and `tls` read from the store's URL.
- `writes` appends, promotes and erases, with SQL from `write_statements` and `scripts`.
- `erasure_cleanup` then removes erased values from the planner's statistics.
- `ddl` adds indexes to tables that are in use.
- `dialect` and `storage` write PostgreSQL's SQL.
- `datasets` reads tables that other programs write.
- `errors` translates the driver's errors.
"""

from wowquery_sql.postgresql.store import PostgresStore

__all__ = ["PostgresStore"]
