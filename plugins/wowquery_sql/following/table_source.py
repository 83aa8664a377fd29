"""`TableSource`, which declares an application's table of events.

The core's `NumberedSource` keeps the position, and deals with gaps and restores.
"""

from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import KW_ONLY, dataclass, field, fields
from datetime import timedelta
from functools import cached_property
from typing import Any, Literal
from uuid import UUID

from sqlalchemy import URL

from wowquery import AggregateType, ModelError, Source
from wowquery.model.aggregate import is_plain_function
from wowquery.model.markers import EpochUnit
from wowquery.model.schema.keys import NANOSECONDS_IN
from wowquery.model.versions.code_digest import code_digest
from wowquery.spi.source import NumberedSource, Reading
from wowquery_sql.following.commits import NamedColumns, RowCommits, RowFunction
from wowquery_sql.following.event_table import EventTable, TableSelection
from wowquery_sql.following.layout import SourceDatabase
from wowquery_sql.following.rows import TableRow

_COLUMNS = (
    *("id", "version", "name", "body", "time"),
    *("tenant", "owner", "space", "request_id", "operator", "revision"),
)
"""The keywords that name the columns of which a commit is made."""


@dataclass(frozen=True)
class TableSource:
    """An application's table of events on SQLite or PostgreSQL, for an aggregate type to follow.

    Give it to `AggregateType` as `source`. The table is only ever read.

    `url` is the database's, `table` and `schema` name the table, and `position` is the column that orders its
    rows. Either the function `commit` says what each row means, or the keywords from `id` to `revision` name
    the columns of a row that is one event.
    """

    url: str | URL = field(repr=False)
    """The database, as a `sqlite://` or `postgresql://` URL."""
    table: str
    """The table's name."""
    _: KW_ONLY
    position: str = "position"
    """The column that numbers the rows in order, each higher than any before. It needs an index."""
    commit: RowFunction | None = None
    """Makes a `Commit` of a `TableRow`, or a `Committed` if it has a version. `None` passes over the row."""
    id: str = "aggregate_id"
    """The column of the aggregate's id."""
    version: str | None = "version"
    """The column of the aggregate's version. With `None`, the follower numbers each aggregate's rows."""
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
    where: Mapping[str, str | int | UUID] = field(default_factory=dict)
    """The values, by column, of the rows that are this model's."""
    uuids: Collection[str] | Literal[False] = ()
    """The columns to read as `UUID`s, however they are spelled. `False` takes no text for a UUID."""
    computed: Mapping[str, str] = field(default_factory=dict)
    """More values for `commit` to find in a row, by name: each is an SQL expression, such as a subquery."""
    sequence: str | None = None
    """On PostgreSQL, the sequence that numbers the rows, as SQL names it, if it is not the column's own."""
    first_version: int = 1
    """The version of an aggregate's first row."""
    time_unit: EpochUnit = "seconds"
    """The unit of a time that is a number."""
    decode: Callable[[str, bytes], object] | None = None
    """Makes an event from a row's name and body. Left out, these are an event class's name and its JSON."""
    linger: timedelta = timedelta(minutes=1)
    """How long a gap in the positions is watched, even if no open transaction could fill it."""

    def __post_init__(self) -> None:
        for is_valid, fault in self._checks():
            if not is_valid:
                raise ModelError(f"the source {self.table}: {fault}")

    def reading(self, model: AggregateType[Any]) -> Reading:
        """Describe how rows become commits, so that the plane notices when that changes.

        The result is stored. The column of revisions is not in its selection, so that an outbox can be given
        one without being reimported.
        """
        selection = {"position": self.position, **self._columns}
        selection.pop("revision", None)
        selection["where"] = repr(sorted((name, str(value)) for name, value in self.where.items()))
        selection |= {"first_version": str(self.first_version), "time_unit": self.time_unit}
        if self.uuids:
            selection["uuids"] = repr(sorted(self.uuids))
        has_upcasts = any(each.history.upcast for each in model.events.classes)
        code = self.revision or ""
        if self.commit or self.decode:
            code = f"{model.revision} {self._code_digest if model.track_code else ''}"
        return Reading(
            selection,
            code,
            is_repeatable=bool(self.revision or self.decode) or not has_upcasts,
            # A log that storage format 1 began has no selection, so only its commits show other spellings.
            picks_entries=bool(self.commit or self.uuids),
            spells_uuids=self.uuids is not False,
        )

    @asynccontextmanager
    async def connect(
        self, model: AggregateType[Any], is_overwritten: Callable[[TableRow], bool] | None = None
    ) -> AsyncIterator[Source]:
        """Connect for one plane, which calls this as it opens. A wrong table or column is a `ModelError`."""
        function = self.commit or NamedColumns(self._columns, self.first_version)
        commits = RowCommits(function, model, self.table, self.decode, self.time_unit)
        selection = TableSelection(
            table=self.table,
            schema=self.schema,
            position=self.position,
            columns=self._columns,
            computed=self.computed,
            where=self.where,
            uuids=self.uuids or (),
            is_overwritten=is_overwritten,
        )
        async with aclosing(self._database()) as database:
            table = EventTable(selection, database, commits)
            numbered = NumberedSource(table, database.gaps, self.linger, database.counter)
            await numbered.check(model.name)
            yield numbered

    def _checks(self) -> Iterator[tuple[object, str]]:
        """Whether each argument is valid, with the fault if it is not."""
        yield self._scheme in ("sqlite", "postgres", "postgresql"), "url must be sqlite:// or postgresql://"
        yield self.time_unit in NANOSECONDS_IN, f"time_unit must be one of {', '.join(NANOSECONDS_IN)}"
        yield type(self.first_version) is int, "first_version must be a whole number"
        yield isinstance(self.linger, timedelta), "linger must be a timedelta"
        yield (
            all(type(it) in (str, int, UUID) for it in self.where.values()),
            "where takes text, whole numbers and UUIDs",
        )
        yield (
            self.uuids is False or isinstance(self.uuids, list | tuple | set | frozenset),
            "uuids must be a list of columns, or False",
        )
        yield not (self.revision and self.decode), "decode gets no revision: give decode or revision"
        yield not (self.sequence and self._scheme == "sqlite"), "url must be postgresql:// to have a sequence"
        if self.commit is None:
            yield self.id and self.name and self.body, "id, name and body must name columns, or give commit"
            yield not self.computed, "computed is for a commit function to read: give commit"
            yield (
                self.version or not self.request_id,
                "without a version, a row's position is its request id: leave request_id out",
            )
            return
        yield is_plain_function(self.commit, 1), "commit must be a function of a row, not async"
        for each in fields(self):
            if each.name in (*_COLUMNS, "first_version"):
                yield (
                    getattr(self, each.name) in (each.default, None),
                    f"commit makes the whole commit: leave {each.name} out, and have the function give it",
                )

    @property
    def _columns(self) -> dict[str, str]:
        return {} if self.commit else {it: column for it in _COLUMNS if (column := getattr(self, it))}

    @cached_property
    def _code_digest(self) -> str:
        return code_digest([self.commit, self.decode, sorted(self.computed.items())])

    def _database(self) -> SourceDatabase:
        if self._scheme == "sqlite":
            from wowquery_sql.following.sqlite import SqliteSourceDatabase

            return SqliteSourceDatabase(self._url, self.schema, self.table, self.position)
        try:
            from wowquery_sql.following.postgresql import PostgresSourceDatabase
        except ImportError as error:
            raise ModelError(f"the source {self.table} needs `pip install 'wowquery[postgresql]'`") from error
        return PostgresSourceDatabase(self._url, self.schema, self.table, self.position, self.sequence)

    @property
    def _url(self) -> str:
        return self.url.render_as_string(hide_password=False) if isinstance(self.url, URL) else str(self.url)

    @property
    def _scheme(self) -> str:
        return self._url.partition("://")[0].partition("+")[0]
