"""The declaration of an events table."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any

from sqlalchemy import URL

from wowquery import AggregateType, ModelError, Source
from wowquery.model.code import code_digest
from wowquery.model.keys import NANOSECONDS_IN
from wowquery.model.markers import EpochUnit
from wowquery.spi.source import NumberedSource, Reading
from wowquery_sql.following.table import EventTable, Row, Server


@dataclass(frozen=True)
class TableSource:
    """Follows a table on SQLite or PostgreSQL, in which each row is one event and one commit.

    The keywords from `position` to `revision` name its columns. The table is only ever read.
    """

    url: str | URL = field(repr=False)
    table: str
    _: KW_ONLY
    position: str = "position"
    """A whole number that the database gives each row, higher than any before."""
    id: str = "aggregate_id"
    version: str = "version"
    name: str = "name"
    body: str = "body"
    time: str | None = None
    tenant: str | None = None
    owner: str | None = None
    space: str | None = None
    request_id: str | None = None
    operator: str | None = None
    revision: str | None = None
    """The revision of the event's class, where null is 1. Left out, each row is of the current one."""
    schema: str | None = None
    where: Mapping[str, str | int] = field(default_factory=dict)
    """The values, by column, of the rows that are this model's."""
    first_version: int = 1
    time_unit: EpochUnit = "seconds"
    """Of a time that is a number."""
    decode: Callable[[str, bytes], object] | None = None
    """Makes an event from a name and a body. Left out, these are a class's name and JSON."""
    linger: timedelta = timedelta(minutes=1)
    """How long a gap is watched even if no open transaction could fill it."""

    def __post_init__(self) -> None:
        for sound, fault in (
            (self._scheme in ("sqlite", "postgres", "postgresql"), "url must be sqlite:// or postgresql://"),
            (self.time_unit in NANOSECONDS_IN, f"time_unit must be one of {', '.join(NANOSECONDS_IN)}"),
            (type(self.first_version) is int, "first_version must be a whole number"),
            (isinstance(self.linger, timedelta), "linger must be a timedelta"),
            (all(type(it) in (str, int) for it in self.where.values()), "where takes text and whole numbers"),
            (not (self.revision and self.decode), "decode gets no revision: give decode or revision"),
        ):
            if not sound:
                raise ModelError(f"the source {self.table}: {fault}")

    def reading(self, model: AggregateType[Any]) -> Reading:
        """The column of revisions is not in the selection, so that an outbox can be given one."""
        columns = (name for name in Row._fields[:-1] if name != "revision")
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
        async with aclosing(self._server()) as server:
            source = NumberedSource(EventTable(self, server, model), server.gaps, self.linger, server.counter)
            await source.check(model.name)
            yield source

    def _server(self) -> Server:
        if self._scheme == "sqlite":
            from wowquery_sql.following.sqlite import SqliteServer

            return SqliteServer(self._url, self.schema, self.table, self.position)
        try:
            from wowquery_sql.following.postgresql import PostgresServer
        except ImportError as error:
            raise ModelError(f"the source {self.table} needs `pip install 'wowquery[postgresql]'`") from error
        return PostgresServer(self._url, self.schema, self.table, self.position)

    @property
    def _url(self) -> str:
        return self.url.render_as_string(hide_password=False) if isinstance(self.url, URL) else str(self.url)

    @property
    def _scheme(self) -> str:
        return self._url.partition("://")[0].partition("+")[0]
