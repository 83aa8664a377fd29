"""Works out whose each event is: of which class of aggregate, and of which tenant, owner and space."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from uuid import UUID

from cachetools import LRUCache
from eventsourcing.persistence import ApplicationRecorder, Mapper, Notification, StoredEvent

from wowquery import DecodeFailed, InvalidCommit, WowError
from wowquery.model.source import ClassifiedCommit, SkippedCommit
from wowquery.model.value_errors import redacted
from wowquery.projections.spilling_lru import SpillingLru
from wowquery_eventsourcing.classifiers import StreamClassifier, creates_aggregate, event_kind
from wowquery_eventsourcing.codec import UnscopedEvent, decode_event, salvage_fields
from wowquery_eventsourcing.fold import LiveAggregate, Projector, mutate

_STREAMS_KEPT = 100_000


class ScopeFunctions(NamedTuple):
    """The fields are named as the keywords of `Rescoped`."""

    tenant: Callable[[Any], Any] | None
    owner: Callable[[Any], Any] | None
    space: Callable[[Any], Any] | None

    def of(self, aggregate: Any) -> dict[str, Any]:
        scope = {}
        for keyword, function in zip(self._fields, self, strict=True):
            try:
                if function is not None:
                    scope[keyword] = function(aggregate)
            except Exception as error:
                raise InvalidCommit(
                    f"the function given as {keyword} raised {type(error).__name__}"
                ) from redacted(error)
        return scope


class _Stream(NamedTuple):
    kind: str
    first_version: int


@dataclass
class _Known:
    version: int
    life: LiveAggregate | None
    size: int = 0
    """Of its events, which stands in for its own."""
    unread: dict[str, Any] | None = None
    """Once an event could not be applied: the `ClassifiedCommit` keywords for it and all after it."""


class CommitBuilder:
    """For one thread, which it blocks. The recorder is asked only about streams that it lost track of."""

    def __init__(
        self,
        recorder: ApplicationRecorder,
        mapper: Mapper[Any],
        origins: StreamClassifier,
        projector: Projector,
        scoping: ScopeFunctions,
        has_uuids: bool,
    ) -> None:
        self._recorder = recorder
        self._mapper = mapper
        self._origins = origins
        self._projector = projector
        self._scoping = scoping
        self._has_uuids = has_uuids
        self._streams: LRUCache[Any, _Stream | SkippedCommit | None] = LRUCache(_STREAMS_KEPT)
        self._aggregates = SpillingLru[Any, _Known](spills=True)

    def commit(self, event: Notification) -> ClassifiedCommit | SkippedCommit | None:
        try:
            stream = self._stream(event)
            return self._commit(event, stream) if isinstance(stream, _Stream) else stream
        except WowError as error:
            which = f"id {str(event.originator_id)!r}, version {event.originator_version}"
            raise DecodeFailed(f"event {event.id} ({which}): {error}") from error

    def _stream(self, event: StoredEvent) -> _Stream | SkippedCommit | None:
        """Only a stream's first event names its class."""
        id_ = event.originator_id
        if id_ not in self._streams:
            first = event
            if event.originator_version > 1 or not creates_aggregate(event):
                [first] = self._recorder.select_events(id_, limit=1)
            kind, is_ours = self._origins.of(first)
            other = SkippedCommit(kind) if kind else None
            self._streams[id_] = _Stream(kind, first.originator_version) if is_ours else other
        return self._streams[id_]

    def _commit(self, event: StoredEvent, stream: _Stream) -> ClassifiedCommit:
        try:
            domain_event = decode_event(self._mapper, event)
            id_, time = domain_event.originator_id, getattr(domain_event, "timestamp", None)
        except DecodeFailed:
            domain_event, id_, time = None, self._id_of(event), salvage_fields(self._mapper, event).timestamp
        scope = self._scope(event, domain_event, stream.first_version) if any(self._scoping) else {}
        kept = UnscopedEvent(event) if "unread" in scope else event
        version = event.originator_version - stream.first_version + 1
        return ClassifiedCommit(id_, [kept], version=version, time=time, kind=stream.kind, **scope)

    def _id_of(self, event: StoredEvent) -> Any:
        """As the mapper would give it: a recorder may have a UUID as text, in another spelling."""
        if isinstance(id_ := event.originator_id, UUID):
            return id_
        with suppress(DecodeFailed):
            return decode_event(self._mapper, self._recorder.select_events(id_, limit=1)[0]).originator_id
        return UUID(id_) if self._has_uuids else id_

    def _scope(self, event: StoredEvent, domain_event: Any, first: int) -> dict[str, Any]:
        id_, version = event.originator_id, event.originator_version
        # Taken out, since a failure leaves it half changed.
        known = self._aggregates.take(id_)
        if known is None or known.version >= version:
            known = _Known(first - 1, None)
        if known.unread is None and known.version < version - 1:
            for earlier in self._recorder.select_events(id_, gt=known.version, lte=version - 1):
                self._apply(known, earlier, None)
        former = self._scoping.of(known.life.aggregate) if known.life and self._scoping.tenant else None
        self._apply(known, event, domain_event)
        scope = known.unread if known.life is None else self._scoping.of(known.life.aggregate)
        assert scope is not None
        self._aggregates.put(id_, known, known.size, version - first + 1)
        return scope if former is None else {**scope, "former_tenant": former["tenant"]}

    def _apply(self, known: _Known, event: StoredEvent, domain_event: Any) -> None:
        known.version, known.size = event.originator_version, known.size + len(event.state)
        if known.unread is not None:
            return
        try:
            domain_event = decode_event(self._mapper, event) if domain_event is None else domain_event
            known.life = mutate(self._projector, known.life, domain_event)
        except (DecodeFailed, InvalidCommit):
            if known.life is None and self._scoping.tenant:
                raise
            known.life, known.unread = None, {"unread": event_kind(event)}
            if self._scoping.tenant:
                earlier = self._recorder.select_events(event.originator_id, lte=known.version - 1)
                known.unread["tenant"] = self._scoping.of(self._replayed(earlier))["tenant"]

    def _replayed(self, events: Sequence[StoredEvent]) -> Any:
        life = None
        for event in events:
            life = mutate(self._projector, life, decode_event(self._mapper, event))
        assert life is not None
        return life.aggregate
