"""What the events model shows of an application's events."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

from eventsourcing.domain import BaseAggregate, CanMutateAggregate

from wowquery import DecodeFailed, event
from wowquery.model.adopting import Adopter, is_storable
from wowquery_eventsourcing.annotations import UNRESOLVED, annotated_attributes, class_of, family, own_classes

_HEADING = {"originator_id", "originator_version", "originator_topic", "timestamp"}


class Bodies:
    """One plain class for each name of event. A field whose type cannot be stored is left out."""

    def __init__(self, classes: Sequence[type]) -> None:
        by_name: dict[str, list[type]] = {}
        for cls in classes:
            by_name.setdefault(cls.__name__, []).append(cls)
        bodies = {name: _body_class(name, namesakes) for name, namesakes in sorted(by_name.items())}
        self.classes = list(bodies.values())
        adopters = {name: Adopter[Any](cls, name) for name, cls in bodies.items()}
        self._adopters = {cls: adopters[cls.__name__] for cls in classes}

    def require(self, cls: type) -> None:
        """Refuse a class that is not known and has fields, which could be neither queried nor masked."""
        if cls not in self._adopters and _fields([cls]):
            raise DecodeFailed(
                f"the event class {cls.__module__}.{cls.__qualname__} was not known when the model was made: "
                "import its module before calling follow, or add it to events="
            )

    def of(self, domain_event: object) -> object | None:
        """`None` if its class is not known."""
        adopt = self._adopters.get(type(domain_event))
        return None if adopt is None else cast(object, adopt(domain_event))


def event_classes(aggregate_class: Any) -> Iterator[type]:
    """Its own, and those that are no aggregate's own, since any aggregate may trigger them."""
    for cls in family(aggregate_class):
        if (root := vars(cls).get("Event")) is not None:
            yield from (each for each in family(root) if each.__name__ != "Event")
        for owner in own_classes(cls):
            yield from (each for each in _nested(owner) if each.__name__ not in ("Event", "Snapshot"))
    if issubclass(aggregate_class, BaseAggregate):
        yield from sorted(_unclaimed(aggregate_class), key=lambda cls: (cls.__module__, cls.__qualname__))


def _nested(owner: type) -> list[type]:
    return [it for it in vars(owner).values() if isinstance(it, type) and hasattr(it, "mutate")]


def _unclaimed(aggregate_class: type) -> set[type]:
    strangers = (cls for cls in family(BaseAggregate) if not issubclass(aggregate_class, cls))
    claimed = {each for cls in strangers for each in _nested(cls)}
    return {
        cls
        for cls in family(CanMutateAggregate)
        if claimed.isdisjoint(cls.__mro__) and "<locals>" not in cls.__qualname__ and _fields([cls])
    }


def _fields(classes: Sequence[type]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for cls in classes:
        for owner in own_classes(cls):
            for field, annotation in annotated_attributes(owner):
                # Where classes disagree, the first that declares a type has its way.
                if field not in _HEADING and fields.get(field, Any) is Any:
                    fields[field] = annotation
    return fields


def _body_class(name: str, classes: Sequence[type]) -> type:
    fields = _fields(classes)
    kept = {field: it for field, it in fields.items() if it is not UNRESOLVED and is_storable(it)}
    revision = max(getattr(cls, "class_version", 1) for cls in classes)
    return event(revision=revision)(class_of(name, kept))
