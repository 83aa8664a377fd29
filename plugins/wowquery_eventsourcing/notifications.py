"""An application's notification log, as a source."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from eventsourcing.application import Application
from eventsourcing.persistence import (
    ConnectionUnavailableError,
    InterfaceError,
    Notification,
    OperationalError,
    StoredEvent,
)

from wowquery import AggregateType, Committed, Source, StorageUnavailable
from wowquery.spi import NumberedSource, PostgresGaps, Worker, withheld
from wowquery_eventsourcing.fold import Projector
from wowquery_eventsourcing.recorders import OwnRecorder, own_recorder
from wowquery_eventsourcing.streams import Scoping, Streams

T = TypeVar("T")


@dataclass(frozen=True)
class Notifications:
    app: Application[Any]
    is_ours: Callable[[StoredEvent], bool]
    projector: Projector
    scoping: Scoping

    @asynccontextmanager
    async def connect(self, model: AggregateType[Any]) -> AsyncIterator[Source]:
        own = own_recorder(self.app.recorder)
        streams = partial(Streams, own.recorder, self.app.mapper, self.is_ours, self.projector, self.scoping)
        log = _Log(self.app.name, own, streams)
        try:
            source = NumberedSource(log, log.gaps)
            await source.check(model.name)
            yield source
        finally:
            await log.close()


class _Log:
    """The library blocks, so all of it runs on one thread."""

    def __init__(self, name: str, own: OwnRecorder, streams: Callable[[], Streams]) -> None:
        self._name = name
        self._own = own
        self._worker = Worker("wowquery-eventsourcing")
        self._new_streams = streams
        self._streams, self._run = streams(), ""
        self.gaps = own.table and PostgresGaps(partial(self._call, own.fetch), *own.table, "notification_id")
        self._unchecked = self.gaps

    async def close(self) -> None:
        await self._worker.stop(self._own.close)

    async def entries(self, low: int, high: int, limit: int) -> Sequence[Notification]:
        if self._unchecked is not None:
            await self._unchecked.check(partial(self._call, self._own.fetch))
            self._unchecked = None
        return await self._call(self._own.recorder.select_notifications, low, limit, high)

    async def last_number(self) -> int | None:
        return await self._call(self._own.recorder.max_notification_id)

    async def commits(self, entries: Sequence[Notification], run: str) -> Sequence[Committed | None]:
        if run != self._run:
            self._streams, self._run = self._new_streams(), run
        return await self._call(list, map(self._streams.commit, entries))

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
            ) from withheld(error)
