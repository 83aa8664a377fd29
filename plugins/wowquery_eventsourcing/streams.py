"""Works out whose each event is: of which class of aggregate, and of which tenant, owner and space."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from cachetools import LRUCache
from eventsourcing.domain import Aggregate, CanInitAggregate, MetaAggregate
from eventsourcing.persistence import ApplicationRecorder, Mapper, Notification, StoredEvent
from eventsourcing.utils import TopicError, get_topic, resolve_topic

from wowquery import Committed, DecodeFailed, InvalidCommit, Rescoped, WowError
from wowquery_eventsourcing.annotations import family
from wowquery_eventsourcing.codec import decoded
from wowquery_eventsourcing.fold import Life, mutate

_STREAMS_KEPT = 100_000
_AGGREGATES_KEPT = 10_000


class Scoping(NamedTuple):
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
                ) from error
        return scope


@dataclass
class _Known:
    version: int
    life: Life | None


class Streams:
    """For one thread, which it blocks. The recorder is asked only about streams that it lost track of."""

    def __init__(
        self, recorder: ApplicationRecorder, mapper: Mapper[Any], aggregate_class: type, scoping: Scoping
    ) -> None:
        self._recorder = recorder
        self._mapper = mapper
        self._class = aggregate_class
        self._scoping = scoping
        self._first_versions: LRUCache[Any, int | None] = LRUCache(_STREAMS_KEPT)
        """`None` for a stream that is not ours."""
        self._aggregates: LRUCache[Any, _Known] = LRUCache(_AGGREGATES_KEPT)

    def commit(self, event: Notification) -> Committed | None:
        try:
            first = self._first_version(event)
            if first is None:
                return None
            domain_event = decoded(self._mapper, event)
            time, version = domain_event.timestamp, event.originator_version - first + 1
            scope = self._scope(event, domain_event, first) if any(self._scoping) else {}
            return Rescoped(domain_event.originator_id, [event], version=version, time=time, **scope)
        except WowError as error:
            which = f"id {str(event.originator_id)!r}, version {event.originator_version}"
            raise DecodeFailed(f"event {event.id} ({which}): {error}") from error

    def _first_version(self, event: StoredEvent) -> int | None:
        """Only a stream's first event names its class."""
        id_ = event.originator_id
        if id_ not in self._first_versions:
            first = event
            if event.originator_version > 1 or not _creates(event):
                [first] = self._recorder.select_events(id_, limit=1)
            self._first_versions[id_] = first.originator_version if self._is_ours(first) else None
        return self._first_versions[id_]

    def _is_ours(self, first: StoredEvent) -> bool:
        """What is plainly another class's is not decoded, so that its faults cannot stop this model."""
        if "." in first.topic.partition(":")[2]:
            outer = first.topic.rpartition(".")[0]
            if self._names_ours(outer):
                return True
            holder = _resolved(outer)
            if holder is None or (isinstance(holder, MetaAggregate) and not issubclass(self._class, holder)):
                return False
        if _resolved(first.topic) is None:
            # Its class has gone, but its fields still say whether it made an aggregate, and which.
            first = replace(first, topic=get_topic(Aggregate.Created))
        return _creates(first) and self._names_ours(
            getattr(decoded(self._mapper, first), "originator_topic", "")
        )

    def _names_ours(self, topic: str) -> bool:
        """A class that cannot be found may be ours under a former module, and then decoding will say so."""
        if (cls := _resolved(topic)) is None:
            return any(topic.endswith(f":{each.__qualname__}") for each in family(self._class))
        return isinstance(cls, type) and issubclass(cls, self._class)

    def _scope(self, event: StoredEvent, domain_event: Any, first: int) -> dict[str, Any]:
        id_, before = event.originator_id, event.originator_version - 1
        # Taken out, since a failure leaves it half changed.
        known = self._aggregates.pop(id_, None)
        if known is None or known.version > before:
            known = _Known(first - 1, None)
        life = known.life
        if known.version < before:
            for earlier in self._recorder.select_events(id_, gt=known.version, lte=before):
                life = mutate(life, decoded(self._mapper, earlier))
        former = self._scoping.of(life.aggregate) if life and self._scoping.tenant else None
        life = mutate(life, domain_event)
        scope = self._scoping.of(life.aggregate)
        self._aggregates[id_] = _Known(event.originator_version, life)
        return scope if former is None else {**scope, "former_tenant": former["tenant"]}


def _creates(event: StoredEvent) -> bool:
    event_class = _resolved(event.topic)
    return isinstance(event_class, type) and issubclass(event_class, CanInitAggregate)


def _resolved(topic: str) -> Any:
    try:
        return resolve_topic(topic) if topic else None
    except TopicError:
        return None
