"""The declaration of an events table."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from typing import Any

from sqlalchemy import URL

from wowquery import AggregateType, ModelError, Source
from wowquery.spi import NANOSECONDS_IN, EpochUnit, NumberedSource
from wowquery_sql.following.table import EventTable, Server


@dataclass(frozen=True)
class TableSource:
    """Follows a table on SQLite or PostgreSQL, in which each row is one event and one commit.

    The keywords from `position` to `operator` name its columns. The table is only ever read.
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
        ):
            if not sound:
                raise ModelError(f"the source {self.table}: {fault}")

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
