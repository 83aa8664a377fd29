"""The follower's recorder for the library's own SQLite store."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from eventsourcing.sqlite import SQLiteDatastore, SQLiteRecorder

from wowquery_eventsourcing.recorders.shared import FollowerRecorder, copy_with


class OwnRecorder(FollowerRecorder):
    """Opens a file again. A database in memory can only be read on the application's connection."""

    def __init__(self, recorder: SQLiteRecorder) -> None:
        theirs = recorder.datastore
        name = _absolute_name(theirs)
        self._pool = name and type(theirs.pool)(db_name=name, lock_timeout=theirs.pool.lock_timeout)
        datastore = copy_with(theirs, pool=self._pool) if self._pool else _ExclusiveDatastore(theirs)
        super().__init__(copy_with(recorder, datastore=datastore))

    def close(self) -> None:
        if self._pool:
            self._pool.close()


class _ExclusiveDatastore:
    """Reads through the application's pool as a writer does, with no other reader beside it.

    For two readers at once the pool opens a second connection, and under `:memory:` that is another, empty
    database, which the application would then be handed.
    """

    def __init__(self, theirs: SQLiteDatastore) -> None:
        self._theirs = theirs

    def __getattr__(self, name: str) -> Any:
        return getattr(self._theirs, name)

    @contextmanager
    def transaction(self, *, commit: bool) -> Iterator[Any]:
        with (
            self._theirs.get_connection(commit=True) as connection,
            connection.transaction(commit=commit) as cursor,
        ):
            yield cursor


def _absolute_name(datastore: SQLiteDatastore) -> str:
    """The name of a datastore's file from any working directory, or empty if it has no file."""
    name = str(datastore.pool.db_name)
    if datastore.pool.is_sqlite_memory_mode:
        return ""
    path, _, options = (
        name.removeprefix("file:").partition("?") if name.startswith("file:") else (name, "", "")
    )
    if Path(path).is_absolute():
        return name
    # The working directory may have changed since the application opened it.
    with datastore.transaction(commit=False) as cursor:
        cursor.execute("PRAGMA database_list")
        file = cursor.fetchall()[0]["file"]
    return f"{Path(file).as_uri()}?{options}" if Path(file).is_absolute() else ""
