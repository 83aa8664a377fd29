"""The follower's recorder for the package `eventsourcing-django`."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from django import db

from wowquery import ModelError
from wowquery.sources.postgres_gaps import Fetch, PostgresGaps
from wowquery_eventsourcing.recorders.shared import FollowerRecorder, copy_with

T = TypeVar("T")


class OwnRecorder(FollowerRecorder):
    """Looks after the connection that Django gives the follower's thread, as no request does.

    It reads the database that the application writes, since a router may send reads to a replica that lags.
    """

    def __init__(self, recorder: Any) -> None:
        self._alias = recorder.using or db.router.db_for_write(recorder.model)
        connection = db.connections[self._alias]
        self._vendor = connection.vendor
        is_in_memory = self._vendor == "sqlite" and connection.is_in_memory_db()
        if is_in_memory and "cache=shared" not in str(connection.settings_dict["NAME"]):
            raise ModelError(
                "the application's SQLite database is in memory, where each thread has another: use a "
                "file, or the name file:events?mode=memory&cache=shared"
            )
        super().__init__(copy_with(recorder, using=self._alias))

    @property
    def outages(self) -> tuple[type[Exception], ...]:
        return *super().outages, db.OperationalError, db.InterfaceError

    def run(self, function: Callable[..., T], *arguments: object) -> T:
        was_open = db.connections[self._alias].connection is not None
        try:
            return self._run_once(function, *arguments)
        except self.outages:
            if not was_open:
                raise
        return self._run_once(function, *arguments)

    def _run_once(self, function: Callable[..., T], *arguments: object) -> T:
        connection = db.connections[self._alias]
        try:
            if not connection.settings_dict["AUTOCOMMIT"] and not connection.get_autocommit():
                connection.rollback()
                connection.set_autocommit(True)
            return function(*arguments)
        except self.outages:
            # Django replaces a broken connection only between requests.
            connection.close()
            raise

    def gaps(self, fetch: Fetch) -> PostgresGaps | None:
        if self._vendor != "postgresql":
            return None
        only = "application_name", self.recorder.application_name
        return PostgresGaps(fetch, None, self.recorder.model._meta.db_table, "id", only=only)

    def fetch(self, sql: str, parameters: Sequence[Any]) -> Sequence[Sequence[Any]]:
        named = {str(number): value for number, value in enumerate(parameters, 1)}
        with db.connections[self._alias].cursor() as cursor:
            cursor.execute(re.sub(r"\$(\d)", r"(%(\1)s)", sql), named)
            return list(cursor.fetchall())

    def close(self) -> None:
        db.connections[self._alias].close()
