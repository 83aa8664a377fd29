"""The PostgreSQL store."""

from wowquery_sql.postgresql.store import PostgresStore

__all__ = ["PostgresStore"]
