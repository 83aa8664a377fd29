"""Tells from a stream's first event whether the stream is an aggregate of the class that is followed.

An application's log has the events of all its aggregates. A *stream* is the events with one originator id,
and a *topic* is the library's name for a class, such as `shop.orders:Order`.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, NamedTuple, Protocol

from eventsourcing.domain import CanInitAggregate, MetaAggregate
from eventsourcing.persistence import StoredEvent
from eventsourcing.utils import resolve_topic

from wowquery import DecodeFailed
from wowquery_eventsourcing.codec import decode_event, salvage_fields
from wowquery_eventsourcing.introspection import with_subclasses

_EVENT_PREFIX = "event "


class StreamKind(NamedTuple):
    """What a stream is, and whether the model follows it."""

    kind: str
    """The topic of the class that decides. Imports store it. Empty if the stream is no aggregate."""
    is_ours: bool


class StreamClassifier(Protocol):
    """Recognises the streams of one model."""

    def classify(self, first: StoredEvent) -> StreamKind:
        """Classify the stream that begins with this event."""

    def owns(self, cls: type) -> bool:
        """Whether a stream is the model's if its kind names this class."""


class SubclassClassifier(ABC):
    """Recognises a class and its subclasses, where a stream's first event names the class that it makes."""

    def __init__(self, mapper: Any, aggregate_class: type) -> None:
        self._mapper = mapper
        self._class = aggregate_class

    @abstractmethod
    def classify(self, first: StoredEvent) -> StreamKind:
        """Classify the stream that begins with this event."""

    def owns(self, cls: type) -> bool:
        return issubclass(cls, self._class)

    def _names_ours(self, topic: str) -> bool:
        return _names_one_of(self, topic, list(with_subclasses(self._class)))


class AggregateClassifier(SubclassClassifier):
    """Recognises a subclass of the library's `Aggregate`."""

    def classify(self, first: StoredEvent) -> StreamKind:
        """Classify a stream. Another class's event is not decoded if its topic tells, as that might fail."""
        if outer_topic := outer_topic_of(first.topic):
            outer_class = resolve_or_none(outer_topic)
            is_other = isinstance(outer_class, MetaAggregate) and not issubclass(self._class, outer_class)
            if (is_ours := self._names_ours(outer_topic)) or is_other:
                return StreamKind(outer_topic, is_ours)
        if resolve_or_none(first.topic) is None:
            # Its class is not known, but its fields still say whether it made an aggregate, and which.
            kind = salvage_fields(self._mapper, first).aggregate_topic
            return StreamKind(kind or outer_topic or event_kind(first), bool(kind) and self._names_ours(kind))
        if not creates_aggregate(first):
            return StreamKind("", False)
        try:
            kind = getattr(decode_event(self._mapper, first), "originator_topic", "")
        except DecodeFailed:
            if not (kind := salvage_fields(self._mapper, first).aggregate_topic):
                raise
        return StreamKind(kind, self._names_ours(kind))


class FirstEventClassifier:
    """Recognises any other class, whose streams begin with one of its event classes."""

    def __init__(self, classes: Collection[type]) -> None:
        self._classes = tuple(classes)

    def classify(self, first: StoredEvent) -> StreamKind:
        return StreamKind(first.topic, _names_one_of(self, first.topic, self._classes))

    def owns(self, cls: type) -> bool:
        return issubclass(cls, self._classes)


def accepts_kind(classifier: StreamClassifier, kind: str) -> bool | None:
    """Whether this code takes a kind that an import recorded, or `None` if it lacks the class.

    A kind that `event_kind` made is taken by any code that has the event's class.
    """
    if (cls := resolve_or_none(kind.removeprefix(_EVENT_PREFIX))) is None:
        return None
    return kind.startswith(_EVENT_PREFIX) or (isinstance(cls, type) and classifier.owns(cls))


def event_kind(event: StoredEvent) -> str:
    """The kind that is recorded for an event that could not be read, so that later code can try again."""
    return _EVENT_PREFIX + event.topic


def creates_aggregate(event: StoredEvent) -> bool:
    """Whether an event's class is one that creates an aggregate."""
    event_class = resolve_or_none(event.topic)
    return isinstance(event_class, type) and issubclass(event_class, CanInitAggregate)


def outer_topic_of(topic: str) -> str:
    """The topic of the class that an event's is nested in, as in `shop.orders:Order.Placed`, or nothing."""
    return topic.rpartition(".")[0] if "." in topic.partition(":")[2] else ""


def resolve_or_none(topic: str) -> Any:
    """What a topic names, or `None` if that cannot be imported."""
    try:
        return resolve_topic(topic) if topic else None
    except Exception:
        # It imports a module, which may be another model's, and fail in any way.
        return None


def _names_one_of(classifier: StreamClassifier, topic: str, classes: Collection[type]) -> bool:
    """Whether a topic names one of the model's classes.

    One that cannot be resolved counts if it has the name of one: it may be under a former module, and then
    decoding will say so.
    """
    if (cls := resolve_or_none(topic)) is None:
        return any(topic.endswith(f":{each.__qualname__}") for each in classes)
    return isinstance(cls, type) and classifier.owns(cls)
