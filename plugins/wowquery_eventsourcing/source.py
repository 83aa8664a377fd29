"""Reads an application's notification log as a model's source, on a thread and a connection of its own.

The application's connections are few, and are not safe to use after a fork, so the follower does not share
them.
"""

import copy
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate
from eventsourcing.persistence import (
    ApplicationRecorder,
    ConnectionUnavailableError,
    InterfaceError,
    Notification,
    OperationalError,
)
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteDatastore

from wowquery import AggregateType, Committed, Source, StorageUnavailable
from wowquery.model.source import SkippedCommit
from wowquery.model.value_errors import redacted
from wowquery.model.versions.code_digest import code_digest
from wowquery.sources.postgres_gaps import PostgresGaps
from wowquery.spi.source import NumberedSource, Reading
from wowquery.threads import Worker
from wowquery_eventsourcing.classifiers import StreamClassifier, accepts_kind
from wowquery_eventsourcing.commits import CommitBuilder, ScopeFunctions
from wowquery_eventsourcing.fold import Projector

T = TypeVar("T")
_RECONNECT_TIMEOUT = 2.0
"""After this many seconds the pool tries afresh for each request, instead of backing off further."""


@dataclass(frozen=True)
class ApplicationSource:
    """The `source` of a model that `follow` made. Each plane connects to it as it opens."""

    app: Application[Any]
    classes: Sequence[type]
    """The class that is followed, then its subclasses."""
    classifier: StreamClassifier
    projector: Projector
    scope_functions: ScopeFunctions
    code: Sequence[object]
    """The roots of the code that makes an aggregate from its stored events."""

    def reading(self, model: AggregateType[Any]) -> Reading:
        """Describe how events become commits, so that the plane notices when that changes.

        The result is stored. The aggregate's class is not in its selection, as a rename changes no commit. A
        switch to another class is noticed because `accepts_kind` then answers differently.
        """
        given = {keyword: "given" for keyword, function in self.scope_functions._asdict().items() if function}
        return Reading(
            {"application": self.app.name, **given},
            f"{model.revision} {self._code_digest if model.track_code else ''}",
            finds_tenants=self.scope_functions.tenant is not None,
            takes=partial(accepts_kind, self.classifier),
        )

    @cached_property
    def _code_digest(self) -> str:
        """A digest of the classes' names and of all the code that decides a commit's scope."""
        names = sorted(cls.__qualname__ for cls in self.classes)
        return code_digest([names, *self.scope_functions, *(self.code if any(self.scope_functions) else ())])

    @asynccontextmanager
    async def connect(self, model: AggregateType[Any]) -> AsyncIterator[Source]:
        """Open the follower's own connection to the application's event store."""
        own, has_uuids = _follower_recorder(self.app.recorder), issubclass(self.classes[0], Aggregate)
        new_builder = partial(
            CommitBuilder,
            own.recorder,
            self.app.mapper,
            self.classifier,
            self.projector,
            self.scope_functions,
            has_uuids,
        )
        log = _NotificationLog(self.app.name, own, new_builder)
        try:
            source = NumberedSource(log, log.gaps)
            await source.check(model.name)
            yield source
        finally:
            await log.close()


@dataclass(frozen=True)
class _FollowerRecorder:
    """The recorder that the follower reads with. A recorder is the library's access to its event store."""

    recorder: ApplicationRecorder
    datastore: Any = None
    """The follower's own connection pool, or `None` if the recorder is the application's."""
    table: tuple[str, str] | None = None
    """The schema and name of the table of events, on PostgreSQL."""

    def fetch(self, sql: str, parameters: Sequence[Any]) -> Sequence[Sequence[Any]]:
        """Run a query on PostgreSQL, in order to learn about gaps in the notification ids."""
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


class _NotificationLog:
    """The notifications as the log that `NumberedSource` reads. The library blocks, so it gets a thread."""

    def __init__(self, name: str, own: _FollowerRecorder, new_builder: Callable[[], CommitBuilder]) -> None:
        self._name = name
        self._own = own
        self._worker = Worker("wowquery-eventsourcing")
        self._new_builder = new_builder
        self._builder, self._run = new_builder(), ""
        self.gaps = own.table and PostgresGaps(partial(self._call, own.fetch), *own.table, "notification_id")
        self._unchecked_gaps = self.gaps

    async def close(self) -> None:
        await self._worker.stop(self._own.close)

    async def entries(self, low: int, high: int, limit: int) -> Sequence[Notification]:
        if self._unchecked_gaps is not None:
            await self._unchecked_gaps.check(partial(self._call, self._own.fetch))
            self._unchecked_gaps = None
        # The library's ids count from 1, and some recorders refuse a negative one.
        return await self._call(self._own.recorder.select_notifications, max(low, 1), limit, high)

    async def last_number(self) -> int | None:
        return await self._call(self._own.recorder.max_notification_id)

    async def commits(
        self, entries: Sequence[Notification], run: str
    ) -> Sequence[Committed | SkippedCommit | None]:
        if run != self._run:
            self._builder, self._run = self._new_builder(), run
        return await self._call(list, map(self._builder.commit, entries))

    def number(self, entry: Notification) -> int:
        return entry.id

    def identity(self, entry: Notification) -> bytes:
        return f"{entry.originator_id} {entry.originator_version} ".encode() + entry.state

    async def _call(self, function: Callable[..., T], *arguments: object) -> T:
        try:
            return await self._worker.call(function, *arguments)
        except (InterfaceError, OperationalError, ConnectionUnavailableError) as error:
            # PostgreSQL's details follow the first line, and sqlite3 quotes text that it cannot decode.
            reason = str(error).partition("\n")[0].partition(" with text ")[0]
            raise StorageUnavailable(
                f"the event store of {self._name} is unavailable: {reason}"
            ) from redacted(error)


def _follower_recorder(recorder: Any) -> _FollowerRecorder:
    """Copy a recorder, with a connection pool of its own, if it is on PostgreSQL or a SQLite file."""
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
        return _FollowerRecorder(recorder)
    for setting in ("schema", "originator_id_type"):
        if hasattr(recorder.datastore, setting):
            setattr(datastore, setting, getattr(recorder.datastore, setting))
    own = copy.copy(recorder)
    own.datastore = datastore
    return _FollowerRecorder(own, datastore, table)


def _postgres_datastore(cls: Any, theirs: Any) -> Any:
    """Make a datastore of the class `cls` that connects as the application's does."""
    pool = theirs.pool
    address = (pool.kwargs[name] for name in ("dbname", "host", "port", "user", "password"))
    datastore = cls(*address, connect_timeout=pool.timeout, get_password_func=pool.get_password_func)
    datastore.pool.kwargs.update(pool.kwargs)
    datastore.pool.reconnect_timeout = _RECONNECT_TIMEOUT
    return datastore
