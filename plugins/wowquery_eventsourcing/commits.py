"""Makes a commit of each event in an application's log that belongs to the model.

A commit needs its tenant, owner and space. Those are functions of the aggregate, so if any is given, the
events are applied here too, as they are imported.
"""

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
from wowquery_eventsourcing.fold import LiveAggregate, Projector, read_from, step_of

_MAX_STREAMS = 100_000


class ScopeFunctions(NamedTuple):
    """The functions that were given to `follow` to find an aggregate's tenant, owner and space."""

    tenant: Callable[[Any], Any] | None
    owner: Callable[[Any], Any] | None
    space: Callable[[Any], Any] | None

    def of(self, aggregate: Any) -> dict[str, Any]:
        """Call those that were given, and return their values as keywords for a `ClassifiedCommit`."""
        scope = {}
        for keyword, function in zip(self._fields, self, strict=True):
            try:
                if function is not None:
                    scope[keyword] = read_from(aggregate, function)
            except Exception as error:
                raise InvalidCommit(
                    f"the function given as {keyword} raised {type(error).__name__}"
                ) from redacted(error)
        return scope


class _FollowedStream(NamedTuple):
    """A stream that is the model's. The library's versions need not start at 1."""

    kind: str
    """Names the class of its aggregate."""
    first_version: int


@dataclass
class _ReplayedAggregate:
    """An aggregate as its events up to `version` left it."""

    version: int
    live: LiveAggregate | None
    size: int = 0
    """The bytes of its events, as an estimate of its own size."""
    fallback_scope: dict[str, Any] | None = None
    """Set once an event could not be applied: the `ClassifiedCommit` keywords for it and all after it."""


class CommitBuilder:
    """Turns notifications into commits, remembering the streams and aggregates that it has seen.

    It blocks, and is for one thread. The recorder is asked only about streams that it does not remember.
    """

    def __init__(
        self,
        recorder: ApplicationRecorder,
        mapper: Mapper[Any],
        classifier: StreamClassifier,
        projector: Projector,
        scope_functions: ScopeFunctions,
        has_uuids: bool,
    ) -> None:
        self._recorder = recorder
        self._mapper = mapper
        self._classifier = classifier
        self._step = step_of(projector)
        self._scope_functions = scope_functions
        self._has_uuids = has_uuids
        self._streams: LRUCache[Any, _FollowedStream | SkippedCommit | None] = LRUCache(_MAX_STREAMS)
        # What does not fit in memory goes to a temporary file.
        self._aggregates = SpillingLru[Any, _ReplayedAggregate](spills=True)

    def commit(self, event: Notification) -> ClassifiedCommit | SkippedCommit | None:
        """Return the commit for an event of the model's aggregate class.

        An event of another aggregate class gives a `SkippedCommit`, and one of no aggregate gives `None`.
        """
        try:
            stream = self._stream(event)
            return self._commit(event, stream) if isinstance(stream, _FollowedStream) else stream
        except WowError as error:
            which = f"id {str(event.originator_id)!r}, version {event.originator_version}"
            raise DecodeFailed(f"event {event.id} ({which}): {error}") from error

    def _stream(self, event: StoredEvent) -> _FollowedStream | SkippedCommit | None:
        """Classify an event's stream. Only a stream's first event names its class."""
        id_ = event.originator_id
        if id_ not in self._streams:
            first = event
            if event.originator_version > 1 or not creates_aggregate(event):
                [first] = self._recorder.select_events(id_, limit=1)
            kind, is_ours = self._classifier.classify(first)
            other = SkippedCommit(kind) if kind else None
            self._streams[id_] = _FollowedStream(kind, first.originator_version) if is_ours else other
        return self._streams[id_]

    def _commit(self, event: StoredEvent, stream: _FollowedStream) -> ClassifiedCommit:
        try:
            domain_event = decode_event(self._mapper, event)
            id_, time = domain_event.originator_id, getattr(domain_event, "timestamp", None)
        except DecodeFailed:
            domain_event, id_, time = None, self._id_of(event), salvage_fields(self._mapper, event).timestamp
        scope = self._scope(event, domain_event, stream.first_version) if any(self._scope_functions) else {}
        to_store = UnscopedEvent(event) if "unread" in scope else event
        version = event.originator_version - stream.first_version + 1
        return ClassifiedCommit(id_, [to_store], version=version, time=time, kind=stream.kind, **scope)

    def _id_of(self, event: StoredEvent) -> Any:
        """The aggregate's id as the mapper would give it. A recorder may spell a UUID in another way."""
        if isinstance(id_ := event.originator_id, UUID):
            return id_
        with suppress(DecodeFailed):
            return decode_event(self._mapper, self._recorder.select_events(id_, limit=1)[0]).originator_id
        return UUID(id_) if self._has_uuids else id_

    def _scope(self, event: StoredEvent, domain_event: Any, first_version: int) -> dict[str, Any]:
        """Apply an event, after any earlier ones that were missed, and return its commit's scope keywords."""
        id_, version = event.originator_id, event.originator_version
        # It is taken out of the cache, since a failure leaves it half changed.
        replayed = self._aggregates.take(id_)
        if replayed is None or replayed.version >= version:
            replayed = _ReplayedAggregate(first_version - 1, None)
        if replayed.fallback_scope is None and replayed.version < version - 1:
            for earlier in self._recorder.select_events(id_, gt=replayed.version, lte=version - 1):
                self._apply(replayed, earlier, None)
        functions = self._scope_functions
        former = functions.of(replayed.live.aggregate) if replayed.live and functions.tenant else None
        self._apply(replayed, event, domain_event)
        scope = replayed.fallback_scope if replayed.live is None else functions.of(replayed.live.aggregate)
        assert scope is not None
        self._aggregates.put(id_, replayed, replayed.size, version - first_version + 1)
        return scope if former is None else {**scope, "former_tenant": former["tenant"]}

    def _apply(self, replayed: _ReplayedAggregate, event: StoredEvent, domain_event: Any) -> None:
        """Apply an event. If that fails, the aggregate keeps its tenant, and its other scope is unknown from
        here on.
        """
        replayed.version, replayed.size = event.originator_version, replayed.size + len(event.state)
        if replayed.fallback_scope is not None:
            return
        try:
            domain_event = decode_event(self._mapper, event) if domain_event is None else domain_event
            replayed.live = self._step(replayed.live, domain_event)
        except (DecodeFailed, InvalidCommit):
            if replayed.live is None and self._scope_functions.tenant:
                raise
            replayed.live, replayed.fallback_scope = None, {"unread": event_kind(event)}
            if self._scope_functions.tenant:
                earlier = self._recorder.select_events(event.originator_id, lte=replayed.version - 1)
                replayed.fallback_scope["tenant"] = self.tenant_after(earlier)

    def tenant_after(self, events: Sequence[StoredEvent]) -> Any:
        """The tenant of the aggregate that one or more events make, by the function that was given."""
        live = None
        for event in events:
            live = self._step(live, decode_event(self._mapper, event))
        assert live is not None
        return self._scope_functions.of(live.aggregate)["tenant"]
