"""Works out whose each event is: of which class of aggregate, and of which tenant, owner and space."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from cachetools import LRUCache
from eventsourcing.persistence import ApplicationRecorder, Mapper, Notification, StoredEvent

from wowquery import Committed, DecodeFailed, InvalidCommit, Rescoped, WowError
from wowquery.spi import SpillingLru, withheld
from wowquery_eventsourcing.codec import decoded
from wowquery_eventsourcing.fold import Life, Projector, mutate
from wowquery_eventsourcing.origins import creates

_STREAMS_KEPT = 100_000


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
                ) from withheld(error)
        return scope


@dataclass
class _Known:
    version: int
    life: Life | None
    size: int = 0
    """Of its events, which stands in for its own."""


class Streams:
    """For one thread, which it blocks. The recorder is asked only about streams that it lost track of."""

    def __init__(
        self,
        recorder: ApplicationRecorder,
        mapper: Mapper[Any],
        is_ours: Callable[[StoredEvent], bool],
        projector: Projector,
        scoping: Scoping,
    ) -> None:
        self._recorder = recorder
        self._mapper = mapper
        self._is_ours = is_ours
        self._projector = projector
        self._scoping = scoping
        self._first_versions: LRUCache[Any, int | None] = LRUCache(_STREAMS_KEPT)
        """`None` for a stream that is not ours."""
        self._aggregates = SpillingLru[Any, _Known](spills=True)

    def commit(self, event: Notification) -> Committed | None:
        try:
            first = self._first_version(event)
            if first is None:
                return None
            domain_event = decoded(self._mapper, event)
            time, version = getattr(domain_event, "timestamp", None), event.originator_version - first + 1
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
            if event.originator_version > 1 or not creates(event):
                [first] = self._recorder.select_events(id_, limit=1)
            self._first_versions[id_] = first.originator_version if self._is_ours(first) else None
        return self._first_versions[id_]

    def _scope(self, event: StoredEvent, domain_event: Any, first: int) -> dict[str, Any]:
        id_, before = event.originator_id, event.originator_version - 1
        # Taken out, since a failure leaves it half changed.
        known = self._aggregates.take(id_)
        if known is None or known.version > before:
            known = _Known(first - 1, None)
        life, size = known.life, known.size + len(event.state)
        if known.version < before:
            for earlier in self._recorder.select_events(id_, gt=known.version, lte=before):
                life = mutate(self._projector, life, decoded(self._mapper, earlier))
                size += len(earlier.state)
        former = self._scoping.of(life.aggregate) if life and self._scoping.tenant else None
        life = mutate(self._projector, life, domain_event)
        scope = self._scoping.of(life.aggregate)
        version = event.originator_version
        self._aggregates.put(id_, _Known(version, life, size), size, version - first + 1)
        return scope if former is None else {**scope, "former_tenant": former["tenant"]}
