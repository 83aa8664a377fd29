"""The follower's recorder for the package `eventsourcing-sqlalchemy`."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, exc, text
from sqlalchemy.orm import Session

from wowquery import ModelError
from wowquery.sources.postgres_gaps import Fetch, PostgresGaps
from wowquery_eventsourcing.recorders.shared import FollowerRecorder, copy_with

T = TypeVar("T")


class OwnRecorder(FollowerRecorder):
    """Reads in sessions of its own, from a pool like the application's.

    The application's sessions will not do. A scoped one may need a request, may hold events that are not
    committed, and would never end the follower's transaction.
    """

    def __init__(self, recorder: Any) -> None:
        theirs = recorder.datastore
        if theirs.engine is None:
            raise ModelError("the application has no SQLAlchemy engine yet: give it its URL or session first")
        self._engine: Engine = theirs.engine.engine
        self._pool = self._engine.pool.recreate()
        # The datastore has this lock for a database in memory, whose one connection all threads take in turn.
        is_shared = theirs.access_lock is not None
        super().__init__(recorder if is_shared else copy_with(recorder, datastore=self))

    @property
    def outages(self) -> tuple[type[Exception], ...]:
        driver = self._engine.dialect.loaded_dbapi
        return (
            *super().outages,
            *(exc.OperationalError, exc.InterfaceError),
            *(driver.OperationalError, driver.InterfaceError),
        )

    def run(self, function: Callable[..., T], *arguments: object) -> T:
        try:
            return function(*arguments)
        except exc.DBAPIError as error:
            if not error.connection_invalidated:
                raise
        return function(*arguments)

    def gaps(self, fetch: Fetch) -> PostgresGaps | None:
        if self._engine.dialect.name != "postgresql":
            return None
        table = self.recorder.events_record_cls.__table__
        schemas = self._engine.get_execution_options().get("schema_translate_map") or {}
        return PostgresGaps(fetch, schemas.get(table.schema, table.schema), table.name, "id")

    def fetch(self, sql: str, parameters: Sequence[Any]) -> Sequence[Sequence[Any]]:
        named = {f"p{number}": value for number, value in enumerate(parameters, 1)}
        with self.transaction(commit=False) as session:
            return session.execute(text(re.sub(r"\$(\d)", r"(:p\1)", sql)), named).all()

    def close(self) -> None:
        self._pool.dispose()

    @contextmanager
    def transaction(self, commit: bool) -> Iterator[Session]:
        """Stand in for the datastore's method, by which the recorder gets a session. Nothing is committed."""
        # Through the application's engine, so that its options and its event listeners apply.
        with Connection(self._engine, self._pool.connect()) as connection, Session(connection) as session:
            if self._engine.dialect.name == "sqlite" and not _has_file(connection):
                raise ModelError(
                    "its SQLite database is in memory, where only the application's own session can read it: "
                    "use a file, or SQLALCHEMY_URL=sqlite:///:memory: without a scoped session"
                )
            yield session


def _has_file(connection: Connection) -> bool:
    if "has_file" not in connection.info:
        connection.info["has_file"] = connection.exec_driver_sql("PRAGMA database_list").all()[0].file
    return bool(connection.info["has_file"])
