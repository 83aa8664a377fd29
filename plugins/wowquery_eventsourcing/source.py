"""Reads an application's notification log as a model's source."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from eventsourcing.domain import Aggregate
from eventsourcing.persistence import ApplicationRecorder, Notification

from wowquery import AggregateType, Committed, Source
from wowquery.model.source import SkippedCommit
from wowquery.model.versions.code_digest import code_digest
from wowquery.spi.source import NumberedSource, Reading
from wowquery_eventsourcing.classifiers import StreamClassifier, accepts_kind
from wowquery_eventsourcing.commits import CommitBuilder, ScopeFunctions
from wowquery_eventsourcing.fold import Projector
from wowquery_eventsourcing.introspection import EventBodies
from wowquery_eventsourcing.reader import StoreReader


@dataclass(frozen=True)
class ApplicationSource:
    """The `source` of a model that `follow` made. Each plane connects to it as it opens."""

    app: Any
    """An `Application`, or the `DCBApplication` of a subclass."""
    mapper: Any
    """Decodes a `StoredEvent`."""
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
        reader = StoreReader(self.app.name, self.app.recorder)
        try:
            source = self._numbered(reader)
            await source.check(model.name)
            yield source
        finally:
            await reader.close()

    def _numbered(self, reader: StoreReader[Any]) -> NumberedSource[Any]:
        log = _NotificationLog(reader, partial(self._new_builder, reader.recorder))
        return NumberedSource(log, reader.gaps)

    def _new_builder(self, recorder: Any) -> CommitBuilder:
        has_uuids = issubclass(self.classes[0], Aggregate)
        return CommitBuilder(
            recorder, self.mapper, self.classifier, self.projector, self.scope_functions, has_uuids
        )


class ModelParts(NamedTuple):
    """A followed model's source, the bodies of its events, and the roots of the code that decodes those."""

    source: ApplicationSource
    bodies: EventBodies
    decoding_code: Sequence[object]


class _NotificationLog:
    """The notifications as the log that `NumberedSource` reads."""

    def __init__(
        self, reader: StoreReader[ApplicationRecorder], new_builder: Callable[[], CommitBuilder]
    ) -> None:
        self._reader = reader
        self._new_builder = new_builder
        self._builder, self._run = new_builder(), ""

    async def entries(self, low: int, high: int, limit: int) -> Sequence[Notification]:
        await self._reader.check_gaps()
        # The library's ids count from 1, and some recorders refuse a negative one.
        return await self._reader.call(self._reader.recorder.select_notifications, max(low, 1), limit, high)

    async def last_number(self) -> int | None:
        return await self._reader.call(self._reader.recorder.max_notification_id)

    async def commits(
        self, entries: Sequence[Notification], run: str
    ) -> Sequence[Committed | SkippedCommit | None]:
        if run != self._run:
            self._builder, self._run = self._new_builder(), run
        builder = self._builder
        return await self._reader.call(lambda: [builder.commit(entry) for entry in entries])

    def number(self, entry: Notification) -> int:
        return entry.id

    def identity(self, entry: Notification) -> bytes:
        return f"{entry.originator_id} {entry.originator_version} ".encode() + entry.state
