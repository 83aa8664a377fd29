"""The three ways in which a DCB application makes an object from its events.

Each says what the library's repository would read for an id, and how it would apply that.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol

import msgspec
from eventsourcing.dcb.api import DCBEvent, DCBQueryItem
from eventsourcing.dcb.domain import Decision, EnduringObject, InitialDecision, Selector
from eventsourcing.persistence import StoredEvent
from eventsourcing.utils import get_topic

from wowquery import DecodeFailed, InvalidCommit, ModelError
from wowquery.model.identifiers import Identifier
from wowquery.model.value_errors import redacted
from wowquery_eventsourcing.classifiers import (
    StreamClassifier,
    StreamKind,
    SubclassClassifier,
    event_kind,
    outer_topic_of,
    resolve_or_none,
)
from wowquery_eventsourcing.codec import decode_event
from wowquery_eventsourcing.dcb.events import StreamMapper, applies_itself, data_of
from wowquery_eventsourcing.fold import Projector
from wowquery_eventsourcing.introspection import handlers_of, nested_events, unowned_events, with_subclasses


class Style(StreamClassifier, Protocol):
    """How the objects of one model are made."""

    projector: Projector
    reads_back: bool
    """Whether an import needs an id's earlier events: to find its class, or its scope."""

    def implied_ids(self, event: DCBEvent) -> Sequence[str]:
        """The ids for which the repository would read an event, whether or not `ids` gives them."""

    def takes(self, id: Identifier, event: DCBEvent) -> bool:
        """Whether an event for which `ids` gave this id is applied to it. May raise `InvalidCommit`."""

    def query(self, id: Identifier) -> list[DCBQueryItem]:
        """What selects at least the events of an id."""


class EnduringObjects(SubclassClassifier):
    """A subclass of `EnduringObject`. Its events have its id as a tag, and the first names its class."""

    reads_back = True

    def __init__(self, cls: type, mapper: StreamMapper) -> None:
        self.projector: Projector = _project_enduring_object
        super().__init__(mapper, cls)

    def implied_ids(self, event: DCBEvent) -> Sequence[str]:
        """All its tags, unless it makes an object. So `ids` chooses objects, and each gets all its events."""
        event_class = resolve_or_none(event.type)
        return (
            () if isinstance(event_class, type) and issubclass(event_class, InitialDecision) else event.tags
        )

    def takes(self, id: Identifier, event: DCBEvent) -> bool:
        return _require_tag(id, event, "the repository finds an enduring object's events by its id")

    def query(self, id: Identifier) -> list[DCBQueryItem]:
        return [DCBQueryItem(tags=[str(id)])]

    def classify(self, first: StoredEvent) -> StreamKind:
        """Classify a tag by its first event. One that is no object's id is no aggregate."""
        event_class = resolve_or_none(first.topic)
        if isinstance(event_class, type) and not issubclass(event_class, InitialDecision):
            return StreamKind("", False)
        try:
            decision = decode_event(self._mapper, first).decision
        except DecodeFailed:
            kind = _salvaged_topic(first) or outer_topic_of(first.topic)
            if not kind and event_class is not None:
                raise
            return StreamKind(kind or event_kind(first), self._names_ours(kind))
        kind = getattr(decision, "originator_topic", "")
        if isinstance(cls := resolve_or_none(kind), type) and (
            getattr(decision, decision.id_attr_name(cls), first.originator_id) != first.originator_id
        ):
            return StreamKind("", False)
        return StreamKind(kind, self._names_ours(kind))


class _EveryId:
    """A style in which each id that `ids` gives is an aggregate, and no other is."""

    def implied_ids(self, event: DCBEvent) -> Sequence[str]:
        return ()

    def classify(self, first: StoredEvent) -> StreamKind:
        return StreamKind("", True)

    def owns(self, cls: type) -> bool:
        return True


class Slices(_EveryId):
    """A subclass of `Slice` that is made from an id. It gets the events within its consistency boundary."""

    def __init__(self, cls: type, has_scope: bool) -> None:
        try:
            inspect.signature(cls.__init__).bind("self", "id")  # type: ignore[misc]
        except TypeError:
            reason = f"each slice is made as {cls.__name__}(id): give one that needs no other argument"
            raise ModelError.at("aggregate_class", "invalid-value", reason) from None
        self.projector: Projector = self._advance
        self.reads_back = has_scope
        self._class = cls

    def takes(self, id: Identifier, event: DCBEvent) -> bool:
        boundary = self._boundary(id)
        return not boundary or any(
            (not item.types or event.type in item.types) and all(tag in event.tags for tag in item.tags)
            for item in boundary
        )

    def query(self, id: Identifier) -> list[DCBQueryItem]:
        # On PostgreSQL the library refuses most queries with an item that has no tags.
        boundary = self._boundary(id)
        return boundary if all(item.tags for item in boundary) else []

    def _boundary(self, id: Identifier) -> list[DCBQueryItem]:
        try:
            given = self._class(id).consistency_boundary()
            selectors = [given] if isinstance(given, Selector) else given or []
            return [DCBQueryItem([get_topic(cls) for cls in it.types], list(it.tags)) for it in selectors]
        except Exception as error:
            raise InvalidCommit(
                f"{self._class.__name__}(id).consistency_boundary() raised {type(error).__name__}"
            ) from redacted(error)

    def _advance(self, view: Any, events: Any) -> Any:
        """Apply events as the repository's `advance` does. This method's name is in fingerprints."""
        for event in events:
            view = self._class(event.originator_id) if view is None else view
            event.decision.mutate(view)
        return view


class Projected(_EveryId):
    """Any other class, whose objects a projector makes."""

    def __init__(self, projector: Projector, has_scope: bool) -> None:
        self.projector = projector
        self.reads_back = has_scope

    def takes(self, id: Identifier, event: DCBEvent) -> bool:
        reason = "tenant, owner and space need an aggregate's earlier events, which are found by its id"
        return not self.reads_back or _require_tag(id, event, reason)

    def query(self, id: Identifier) -> list[DCBQueryItem]:
        return [DCBQueryItem(tags=[str(id)])]


def find_decisions(classes: Sequence[type]) -> Iterator[type]:
    """The decisions that some classes handle or have nested, and the imported ones that apply themselves.

    A slice may apply any of the last, but an enduring object none that is nested in another.
    """
    yield from (decision for decision, _ in handlers_of(classes))
    yield from (each for cls in classes for base in cls.__mro__ for each in nested_events(base))
    others = with_subclasses(EnduringObject) if issubclass(classes[0], EnduringObject) else ()
    yield from filter(applies_itself, unowned_events(Decision, others))


def _project_enduring_object(it: Any, events: Any) -> Any:
    """Apply events as the repository's `get` does. This function's name is in fingerprints."""
    for event in events:
        it = event.decision.mutate(it)
    return it


def _require_tag(id: Identifier, event: DCBEvent, reason: str) -> bool:
    if str(id) not in event.tags:
        raise InvalidCommit(
            f"the function given as ids gave one that is not among the event's tags, but {reason}: "
            "give whole tags"
        )
    return True


def _salvaged_topic(first: StoredEvent) -> str:
    """The class that a first event names, if it cannot be decoded but is MessagePack or JSON."""
    for decode in (msgspec.msgpack.decode, msgspec.json.decode):
        with suppress(msgspec.DecodeError, LookupError, TypeError):
            return str(decode(data_of(first))["originator_topic"])
    return ""
