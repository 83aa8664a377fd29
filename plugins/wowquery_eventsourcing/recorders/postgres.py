"""The follower's recorder for the library's own PostgreSQL store."""

from collections.abc import Sequence
from typing import Any

from eventsourcing.persistence import ApplicationRecorder
from psycopg import RawCursor
from psycopg.rows import tuple_row

from wowquery.sources.postgres_gaps import Fetch, PostgresGaps
from wowquery_eventsourcing.recorders.shared import FollowerRecorder, copy_with

_RECONNECT_TIMEOUT = 2.0
"""After this many seconds the pool tries afresh for each request, instead of backing off further."""


class OwnRecorder(FollowerRecorder):
    """Has a pool of one connection, which is opened and set up as the application's are."""

    def __init__(self, recorder: Any) -> None:
        theirs = recorder.datastore
        pool = type(theirs.pool)(
            theirs.pool.conninfo,
            kwargs=dict(theirs.pool.kwargs),
            get_password_func=theirs.pool.get_password_func,
            connection_class=theirs.pool.connection_class,
            configure=theirs.after_connect_func(),
            timeout=theirs.pool.timeout,
            reconnect_timeout=_RECONNECT_TIMEOUT,
            min_size=1,
            open=False,
        )
        # With a `pool_open_timeout`, a server that is away at the start would close the pool for good.
        self._datastore = copy_with(theirs, pool=pool, pool_open_timeout=None)
        super().__init__(copy_with(recorder, datastore=self._datastore))

    def gaps(self, fetch: Fetch) -> PostgresGaps:
        # The other kind is that of an application with dynamic consistency boundaries.
        column = "notification_id" if isinstance(self.recorder, ApplicationRecorder) else "id"
        return PostgresGaps(fetch, self._datastore.schema, self.recorder.events_table_name, column)

    def fetch(self, sql: str, parameters: Sequence[Any]) -> Sequence[Sequence[Any]]:
        with (
            self._datastore.get_connection() as connection,
            RawCursor(connection, row_factory=tuple_row) as cursor,
        ):
            return cursor.execute(sql.encode(), parameters).fetchall()

    def close(self) -> None:
        self._datastore.pool.close()
