"""Finds an application's event classes, and derives a model's event types from their annotations.

Those classes were not written for wowquery, so plain dataclasses with the same fields are made to stand for
them in event records.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

from eventsourcing.domain import BaseAggregate, CanMutateAggregate

from wowquery import DecodeFailed, ModelError, event
from wowquery.model.codec.foreign_objects import ObjectConverter
from wowquery_eventsourcing.annotations import (
    annotated_attributes,
    application_classes,
    is_storable,
    optional_dataclass,
)

_COMMON_FIELDS = {"originator_id", "originator_version", "originator_topic", "timestamp"}


class EventBodies:
    """The dataclasses that stand for an application's events in event records, one for each class name.

    A field whose type cannot be stored is left out. One whose type cannot be found is a `ModelError`.
    """

    def __init__(self, classes: Sequence[type]) -> None:
        by_name: dict[str, list[type]] = {}
        for cls in classes:
            by_name.setdefault(cls.__name__, []).append(cls)
        bodies = {name: _body_class(name, same_named) for name, same_named in sorted(by_name.items())}
        self.classes = list(bodies.values())
        converters = {name: ObjectConverter[Any](cls, name) for name, cls in bodies.items()}
        self._converters = {cls: converters[cls.__name__] for cls in classes}

    def require(self, domain_event: object) -> None:
        """Refuse an event of an unknown class with fields, since they could be neither queried nor masked."""
        cls = type(domain_event)
        if cls not in self._converters and _event_fields([cls]):
            raise DecodeFailed(
                _unresolved_field(cls)
                or f"the event class {cls.__module__}.{cls.__qualname__} was not known when the model was "
                "made: import its module before calling follow, or add it to events="
            )

    def of(self, domain_event: object) -> object | None:
        """A domain event's body, or `None` if its class is not known."""
        convert = self._converters.get(type(domain_event))
        return None if convert is None else cast(object, convert(domain_event))


def find_event_classes(aggregate_class: Any) -> Iterator[type]:
    """Find an aggregate class's own event classes, and those defined outside any aggregate class, which any
    aggregate may trigger.
    """
    for cls in with_subclasses(aggregate_class):
        if (root := vars(cls).get("Event")) is not None:
            yield from (each for each in with_subclasses(root) if each.__name__ != "Event")
        for owner in application_classes(cls):
            yield from (each for each in nested_events(owner) if each.__name__ not in ("Event", "Snapshot"))
    if issubclass(aggregate_class, BaseAggregate):
        others = (cls for cls in with_subclasses(BaseAggregate) if not issubclass(aggregate_class, cls))
        yield from (cls for cls in unowned_events(CanMutateAggregate, others) if _event_fields([cls]))


def nested_events(owner: type) -> list[type]:
    """The event classes that are defined within a class."""
    return [it for it in vars(owner).values() if isinstance(it, type) and hasattr(it, "mutate")]


def handlers_of(classes: Sequence[type]) -> Iterator[tuple[type, object]]:
    """Each decision that some classes of a DCB application handle with `@event`, and its method.

    The methods are often all named `_`, so a class itself keeps only the last.
    """
    handlers = getattr(sys.modules.get("eventsourcing.dcb.domain"), "decorated_funcs", {})
    for cls in classes:
        yield from ((decision, method) for (owner, decision), method in handlers.items() if owner is cls)


def unowned_events(root: type, other_aggregates: Iterable[type]) -> list[type]:
    """The imported subclasses of `root` that belong to none of some aggregate classes.

    One with a type that cannot be found may be nothing to this model, so it is refused only if it occurs.
    """
    claimed = {each for cls in other_aggregates for each in nested_events(cls)}
    return [
        cls
        for cls in sorted(set(with_subclasses(root)), key=lambda it: (it.__module__, it.__qualname__))
        if claimed.isdisjoint(cls.__mro__)
        and "<locals>" not in cls.__qualname__
        and not _unresolved_field(cls)
    ]


def _event_fields(classes: Sequence[type]) -> dict[str, Any]:
    """The annotations of event classes, merged, without the fields that every event has."""
    fields: dict[str, Any] = {}
    for cls in classes:
        for owner in application_classes(cls):
            for name, annotation in annotated_attributes(owner):
                # Where classes disagree, the first type other than `Any` is used.
                if name not in _COMMON_FIELDS and fields.get(name, Any) is Any:
                    fields[name] = annotation
    return fields


def _storable_fields(classes: Sequence[type]) -> dict[str, Any]:
    """The fields that a body has. One whose annotation is not resolved is a `ModelError`."""
    fields, label = _event_fields(classes), classes[0].__qualname__
    return {name: it for name, it in fields.items() if is_storable(it, f"{label}.{name}")}


def _unresolved_field(cls: type) -> str:
    """The error for a field of an event class whose annotation is not resolved, or else nothing."""
    try:
        _storable_fields([cls])
    except ModelError as error:
        return str(error)
    return ""


def _body_class(name: str, classes: Sequence[type]) -> type:
    revision = max(getattr(cls, "class_version", 1) for cls in classes)
    return event(revision=revision)(optional_dataclass(name, _storable_fields(classes)))


def with_subclasses(cls: type) -> Iterator[type]:
    """A class, then all its subclasses that have been imported."""
    yield cls
    subclasses: list[type] = cls.__subclasses__()
    for subclass in subclasses:
        yield from with_subclasses(subclass)


def followed_classes(aggregate_class: type) -> list[type]:
    """The class that is followed, then its subclasses."""
    return [aggregate_class, *in_order(list(with_subclasses(aggregate_class))[1:])]


def in_order(classes: Sequence[type]) -> list[type]:
    """Sort classes, so that the digest of their code does not depend on the order of imports."""
    return sorted(set(classes), key=lambda cls: (cls.__qualname__, cls.__module__))
