"""A recorder for the follower alone.

The application's connections are few, and are not safe to use after a fork, so it gets one of its own.
"""

import copy
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from eventsourcing.persistence import ApplicationRecorder
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteDatastore

_RECONNECT_TIMEOUT = 2.0
"""After this the pool tries afresh for each request, where it would wait longer and longer."""


@dataclass(frozen=True)
class OwnRecorder:
    recorder: ApplicationRecorder
    datastore: Any = None
    """`None` if the recorder is the application's."""
    table: tuple[str, str] | None = None
    """Its schema and name, on PostgreSQL."""

    def fetch(self, sql: str, parameters: Sequence[Any]) -> Sequence[Sequence[Any]]:
        from psycopg import RawCursor
        from psycopg.rows import tuple_row

        with (
            self.datastore.get_connection() as connection,
            RawCursor(connection, row_factory=tuple_row) as cursor,
        ):
            return cursor.execute(sql.encode(), parameters).fetchall()

    def close(self) -> None:
        if self.datastore is not None:
            self.datastore.close()


def own_recorder(recorder: Any) -> OwnRecorder:
    # Importing it would need psycopg, which an application that uses it has loaded.
    postgres = sys.modules.get("eventsourcing.postgres")
    table = None
    if postgres is not None and isinstance(recorder, postgres.PostgresApplicationRecorder):
        datastore = _postgres_datastore(postgres.PostgresDatastore, recorder.datastore)
        table = recorder.datastore.schema, recorder.events_table_name
    elif (
        isinstance(recorder, SQLiteApplicationRecorder) and not recorder.datastore.pool.is_sqlite_memory_mode
    ):
        pool = recorder.datastore.pool
        datastore = SQLiteDatastore(pool.db_name, lock_timeout=pool.lock_timeout, pool_size=1)
    else:
        return OwnRecorder(recorder)
    for setting in ("schema", "originator_id_type"):
        if hasattr(recorder.datastore, setting):
            setattr(datastore, setting, getattr(recorder.datastore, setting))
    own = copy.copy(recorder)
    own.datastore = datastore
    return OwnRecorder(own, datastore, table)


def _postgres_datastore(cls: Any, theirs: Any) -> Any:
    pool = theirs.pool
    address = (pool.kwargs[name] for name in ("dbname", "host", "port", "user", "password"))
    datastore = cls(*address, connect_timeout=pool.timeout, get_password_func=pool.get_password_func)
    datastore.pool.kwargs.update(pool.kwargs)
    datastore.pool.reconnect_timeout = _RECONNECT_TIMEOUT
    return datastore
