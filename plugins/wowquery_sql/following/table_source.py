"""`TableSource`, which declares an application's table of events, and the reading of its rows as commits.

The core's `NumberedSource` keeps the position, and deals with gaps and restores.
"""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import sqlalchemy as sa
from msgspec import UNSET
from sqlalchemy import URL

from wowquery import AggregateType, Committed, DecodeFailed, ModelError, Rescoped, Source
from wowquery.model.markers import EpochUnit
from wowquery.model.schema.keys import NANOSECONDS_IN
from wowquery.model.source import RawEvent
from wowquery.model.versions.code_digest import code_digest
from wowquery.sources.numbered import GapLookup
from wowquery.spi.source import Counter, NumberedSource, Reading
from wowquery_sql.fields import Rows
from wowquery_sql.statements import Prepared, Values, operand

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class SourceDatabase(Protocol):
    """The database that holds the table: SQLite or PostgreSQL.

    It raises `StorageUnavailable` if it cannot be reached, and `ModelError` if the table does not fit.
    """

    @property
    def dialect(self) -> sa.Dialect: ...

    @property
    def gaps(self) -> GapLookup: ...

    @property
    def counter(self) -> Counter: ...

    async def fetch(self, sql: str, parameters: Values) -> Rows: ...

    async def aclose(self) -> None: ...


@dataclass(frozen=True)
class TableSource:
    """An application's table of events on SQLite or PostgreSQL, for an aggregate type to follow.

    Give it to `AggregateType` as `source`. Each row is one event, and is imported as one commit. The table is
    only ever read.

    `url` is the database's, and `table` and `schema` name the table. The keywords from `position` to
    `revision` name its columns. `where` picks this model's rows, `first_version` and `time_unit` say how
    numbers are meant, and `decode` reads bodies that are not the event classes' JSON.
    """

    url: str | URL = field(repr=False)
    """The database, as a `sqlite://` or `postgresql://` URL."""
    table: str
    """The table's name."""
    _: KW_ONLY
    position: str = "position"
    """The column that numbers the rows in order, each higher than any before. It needs an index."""
    id: str = "aggregate_id"
    """The column of the aggregate's id."""
    version: str = "version"
    """The column of the aggregate's version. Each row of an aggregate has a version of its own."""
    name: str = "name"
    """The column of the event class's name."""
    body: str = "body"
    """The column of the event's fields, as JSON."""
    time: str | None = None
    """The column of a timestamp, ISO 8601 text or a number. Left out, the time is that of the import."""
    tenant: str | None = None
    """The column of the aggregate's tenant."""
    owner: str | None = None
    """The column of the aggregate's owner. Null takes its owner away."""
    space: str | None = None
    """The column of the aggregate's space. Null takes its space away."""
    request_id: str | None = None
    """The column of the commit's request id."""
    operator: str | None = None
    """The column of who made the commit."""
    revision: str | None = None
    """The column of the event's revision, where null is 1. Left out, each row is of the current one."""
    schema: str | None = None
    """The table's schema."""
    where: Mapping[str, str | int] = field(default_factory=dict)
    """The values, by column, of the rows that are this model's."""
    first_version: int = 1
    """The version of an aggregate's first row."""
    time_unit: EpochUnit = "seconds"
    """The unit of a time that is a number."""
    decode: Callable[[str, bytes], object] | None = None
    """Makes an event from a row's name and body. Left out, these are an event class's name and its JSON."""
    linger: timedelta = timedelta(minutes=1)
    """How long a gap in the positions is watched, even if no open transaction could fill it."""

    def __post_init__(self) -> None:
        for is_valid, fault in (
            (self._scheme in ("sqlite", "postgres", "postgresql"), "url must be sqlite:// or postgresql://"),
            (self.time_unit in NANOSECONDS_IN, f"time_unit must be one of {', '.join(NANOSECONDS_IN)}"),
            (type(self.first_version) is int, "first_version must be a whole number"),
            (isinstance(self.linger, timedelta), "linger must be a timedelta"),
            (all(type(it) in (str, int) for it in self.where.values()), "where takes text and whole numbers"),
            (not (self.revision and self.decode), "decode gets no revision: give decode or revision"),
        ):
            if not is_valid:
                raise ModelError(f"the source {self.table}: {fault}")

    def reading(self, model: AggregateType[Any]) -> Reading:
        """Describe how rows become commits, so that the plane notices when that changes.

        The result is stored. The column of revisions is not in its selection, so that an outbox can be given
        one without being reimported.
        """
        columns = (name for name in _EventRow._fields[:-1] if name != "revision")
        selection = {name: column for name in columns if (column := getattr(self, name))}
        selection["where"] = repr(sorted((name, str(value)) for name, value in self.where.items()))
        selection |= {"first_version": str(self.first_version), "time_unit": self.time_unit}
        if self.decode is not None:
            return Reading(selection, f"{model.revision} {self._code_digest if model.track_code else ''}")
        has_upcasts = any(each.history.upcast for each in model.events.classes)
        return Reading(selection, self.revision or "", is_repeatable=bool(self.revision) or not has_upcasts)

    @cached_property
    def _code_digest(self) -> str:
        return code_digest([self.decode])

    @asynccontextmanager
    async def connect(self, model: AggregateType[Any]) -> AsyncIterator[Source]:
        """Connect for one plane, which calls this as it opens. A wrong table or column is a `ModelError`."""
        async with aclosing(self._database()) as database:
            numbered = NumberedSource(
                _EventTable(self, database, model), database.gaps, self.linger, database.counter
            )
            await numbered.check(model.name)
            yield numbered

    def _database(self) -> SourceDatabase:
        if self._scheme == "sqlite":
            from wowquery_sql.following.sqlite import SqliteSourceDatabase

            return SqliteSourceDatabase(self._url, self.schema, self.table, self.position)
        try:
            from wowquery_sql.following.postgresql import PostgresSourceDatabase
        except ImportError as error:
            raise ModelError(f"the source {self.table} needs `pip install 'wowquery[postgresql]'`") from error
        return PostgresSourceDatabase(self._url, self.schema, self.table, self.position)

    @property
    def _url(self) -> str:
        return self.url.render_as_string(hide_password=False) if isinstance(self.url, URL) else str(self.url)

    @property
    def _scheme(self) -> str:
        return self._url.partition("://")[0].partition("+")[0]


class _EventRow(NamedTuple):
    """One row of the table.

    Each field but the last is named as the keyword of `TableSource` that gives its column. Those names are
    stored in the reading's selection.
    """

    position: int
    id: Any
    version: Any
    name: Any
    body: Any
    time: Any
    tenant: Any
    owner: Any
    space: Any
    request_id: Any
    operator: Any
    revision: Any
    is_ours: bool | None
    """Whether the row matches `where`."""


class _EventTable:
    """The table as a numbered log for `NumberedSource`: it selects rows, and makes a commit of each."""

    def __init__(self, source: TableSource, database: SourceDatabase, model: AggregateType[Any]) -> None:
        self._source = source
        self._database = database
        self._decode = source.decode or model.event_codec.from_json
        self._ignored = {prefix + name for name in model.ignore_events for prefix in ("", f"{model.name}.")}
        self._revisions = {each.cls: each.history.revision for each in model.events.classes}
        names = [getattr(source, field) for field in _EventRow._fields[:-1]]
        columns = (sa.ColumnClause[Any](name) for name in {*names, *source.where} if name)
        table = sa.table(source.table, *columns, schema=source.schema)
        ours = (sa.cast(table.c[name], sa.Text) == str(value) for name, value in source.where.items())
        selected = [table.c[name] if name else sa.null() for name in names]
        low, high, limit = (operand(slot, sa.BigInteger()) for slot in range(3))
        position = table.c[source.position]
        rows = sa.select(*(each.label(None) for each in selected), sa.and_(sa.true(), *ours).label(None))
        rows = rows.where(position.between(low, high)).order_by(position).limit(limit)
        self._select_rows = Prepared(rows, database.dialect)
        self._select_last = Prepared(sa.select(sa.func.max(position)), database.dialect)

    async def entries(self, low: int, high: int, limit: int) -> Sequence[_EventRow]:
        rows = await self._database.fetch(
            self._select_rows.sql, self._select_rows.parameters((low, high, limit))
        )
        return [_EventRow(*row) for row in rows]

    async def last_number(self) -> int | None:
        [(last,)] = await self._database.fetch(self._select_last.sql, ())
        return None if last is None else int(last)

    async def commits(self, entries: Sequence[_EventRow], run: str) -> Sequence[Committed | None]:
        return [self._commit(row) if row.is_ours else None for row in entries]

    def number(self, entry: _EventRow) -> int:
        return int(entry.position)

    def identity(self, entry: _EventRow) -> bytes:
        return f"{entry.id} {entry.version} {entry.name} {entry.body!r}".encode()

    def _commit(self, row: _EventRow) -> Committed:
        source = self._source
        if type(row.version) is not int or row.version < source.first_version:
            raise self._bad_row(row, f"versions are whole numbers from first_version, {source.first_version}")
        return Rescoped(
            row.id,
            [self._event(row)],
            version=row.version - source.first_version + 1,
            time=self._time(row),
            tenant=row.tenant if source.tenant else UNSET,
            owner=_unless_blank(row.owner) if source.owner else UNSET,
            space=_unless_blank(row.space) if source.space else UNSET,
            request_id=_unless_blank(row.request_id),
            operator=_unless_blank(row.operator),
        )

    def _event(self, row: _EventRow) -> RawEvent:
        name, body = str(row.name), b"{}" if row.body is None else row.body
        body = bytes(body) if isinstance(body, bytes | memoryview) else str(body).encode()
        if self._source.revision is None:
            return RawEvent(name, None, body, None if name in self._ignored else self._decode)
        revision = 1 if row.revision is None else row.revision
        if type(revision) is not int or revision < 1:
            raise self._bad_row(row, f"its revision is {revision!r}: give a whole number from 1, or null")
        return RawEvent(name, revision, body, partial(self._decode_current, revision))

    def _decode_current(self, revision: int, name: str, body: bytes) -> object:
        """Decode an event if it is of its class's revision. Another may fit too, and mean something else."""
        event = self._decode(name, body)
        if self._revisions[type(event)] != revision:
            raise DecodeFailed(f"{name} is of revision {revision}")
        return event

    def _time(self, row: _EventRow) -> datetime | None:
        if self._source.time is None or isinstance(row.time, datetime):
            return row.time  # type: ignore[no-any-return]
        unit = self._source.time_unit
        try:
            if isinstance(row.time, str):
                return datetime.fromisoformat(row.time)
            return _EPOCH + timedelta(microseconds=int(row.time * NANOSECONDS_IN[unit] // 1000))
        except (ValueError, TypeError, OverflowError):
            raise self._bad_row(
                row, f"its time, {row.time!r}, is neither ISO 8601 nor epoch {unit}"
            ) from None

    def _bad_row(self, row: _EventRow, reason: str) -> DecodeFailed:
        return DecodeFailed(
            f"row {row.position} of {self._source.table} ({row.name}, id {str(row.id)!r}, "
            f"version {row.version!r}): {reason}"
        )


def _unless_blank(value: Any) -> Any:
    return None if value == "" else value
