"""Tells from a stream's first event whether it is an aggregate of the class that is followed."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from eventsourcing.domain import Aggregate, CanInitAggregate, MetaAggregate
from eventsourcing.persistence import Mapper, StoredEvent
from eventsourcing.utils import TopicError, get_topic, resolve_topic

from wowquery_eventsourcing.annotations import family
from wowquery_eventsourcing.codec import decoded


class Origins:
    """For a subclass of the library's `Aggregate`, whose first event names it."""

    def __init__(self, mapper: Mapper[Any], aggregate_class: type) -> None:
        self._mapper = mapper
        self._class = aggregate_class

    def __call__(self, first: StoredEvent) -> bool:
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
        return creates(first) and self._names_ours(
            getattr(decoded(self._mapper, first), "originator_topic", "")
        )

    def _names_ours(self, topic: str) -> bool:
        """A class that cannot be found may be ours under a former module, and then decoding will say so."""
        if (cls := _resolved(topic)) is None:
            return any(topic.endswith(f":{each.__qualname__}") for each in family(self._class))
        return isinstance(cls, type) and issubclass(cls, self._class)


def is_among(classes: Collection[type], first: StoredEvent) -> bool:
    """For any other class. An event that cannot be found may be ours, and then decoding will say so."""
    if (cls := _resolved(first.topic)) is None:
        return any(first.topic.endswith(f":{each.__qualname__}") for each in classes)
    return isinstance(cls, type) and issubclass(cls, tuple(classes))


def creates(event: StoredEvent) -> bool:
    event_class = _resolved(event.topic)
    return isinstance(event_class, type) and issubclass(event_class, CanInitAggregate)


def _resolved(topic: str) -> Any:
    try:
        return resolve_topic(topic) if topic else None
    except TopicError:
        return None
