"""Tells from a stream's first event whether it is an aggregate of the class that is followed."""

from collections.abc import Collection
from typing import Any, NamedTuple, Protocol

from eventsourcing.domain import CanInitAggregate, MetaAggregate
from eventsourcing.persistence import Mapper, StoredEvent
from eventsourcing.utils import resolve_topic

from wowquery import DecodeFailed
from wowquery_eventsourcing.codec import decode_event, salvage_fields
from wowquery_eventsourcing.introspection import with_subclasses

_EVENT = "event "


class StreamKind(NamedTuple):
    kind: str
    """The topic that decides. It is empty if the stream is no aggregate."""
    is_ours: bool


class StreamClassifier(Protocol):
    def of(self, first: StoredEvent) -> StreamKind: ...

    def owns(self, cls: type) -> bool:
        """Whether the class that a kind names makes a stream ours."""


class AggregateClassifier:
    """For a subclass of the library's `Aggregate`, whose first event names it."""

    def __init__(self, mapper: Mapper[Any], aggregate_class: type) -> None:
        self._mapper = mapper
        self._class = aggregate_class

    def of(self, first: StoredEvent) -> StreamKind:
        """What is plainly another class's is not decoded, so that its faults cannot stop this model."""
        outer = first.topic.rpartition(".")[0] if "." in first.topic.partition(":")[2] else ""
        if outer:
            holder = _resolve_or_none(outer)
            is_other = isinstance(holder, MetaAggregate) and not issubclass(self._class, holder)
            if (is_ours := self._names_ours(outer)) or is_other:
                return StreamKind(outer, is_ours)
        if _resolve_or_none(first.topic) is None:
            # Its class is not known, but its fields still say whether it made an aggregate, and which.
            kind = salvage_fields(self._mapper, first).aggregate_topic
            return StreamKind(kind or outer or event_kind(first), bool(kind) and self._names_ours(kind))
        if not creates_aggregate(first):
            return StreamKind("", False)
        try:
            kind = getattr(decode_event(self._mapper, first), "originator_topic", "")
        except DecodeFailed:
            if not (kind := salvage_fields(self._mapper, first).aggregate_topic):
                raise
        return StreamKind(kind, self._names_ours(kind))

    def owns(self, cls: type) -> bool:
        return issubclass(cls, self._class)

    def _names_ours(self, topic: str) -> bool:
        return _names_one_of(self, topic, list(with_subclasses(self._class)))


class FirstEventClassifier:
    """For any other class, whose streams begin with one of its event classes."""

    def __init__(self, classes: Collection[type]) -> None:
        self._classes = tuple(classes)

    def of(self, first: StoredEvent) -> StreamKind:
        return StreamKind(first.topic, _names_one_of(self, first.topic, self._classes))

    def owns(self, cls: type) -> bool:
        return issubclass(cls, self._classes)


def accepts_kind(origins: StreamClassifier, kind: str) -> bool | None:
    """For `Reading.takes`. The kind of an event is taken by code that has its class."""
    if (cls := _resolve_or_none(kind.removeprefix(_EVENT))) is None:
        return None
    return kind.startswith(_EVENT) or (isinstance(cls, type) and origins.owns(cls))


def event_kind(event: StoredEvent) -> str:
    return _EVENT + event.topic


def creates_aggregate(event: StoredEvent) -> bool:
    event_class = _resolve_or_none(event.topic)
    return isinstance(event_class, type) and issubclass(event_class, CanInitAggregate)


def _resolve_or_none(topic: str) -> Any:
    try:
        return resolve_topic(topic) if topic else None
    except Exception:
        # It imports a module, which may be another model's, and fail in any way.
        return None


def _names_one_of(origins: StreamClassifier, topic: str, classes: Collection[type]) -> bool:
    """A class that cannot be found may be ours under a former module, and then decoding will say so."""
    if (cls := _resolve_or_none(topic)) is None:
        return any(topic.endswith(f":{each.__qualname__}") for each in classes)
    return isinstance(cls, type) and origins.owns(cls)
