"""What the events model shows of an application's events."""

from collections.abc import Iterator, Sequence
from typing import Any

from wowquery import event
from wowquery.spi import Adopter, is_storable
from wowquery_eventsourcing.annotations import UNRESOLVED, annotated_attributes, class_of, family, own_classes

_HEADING = {"originator_id", "originator_version", "originator_topic", "timestamp"}


class Bodies:
    """One plain class for each name of event. A field whose type cannot be stored is left out."""

    def __init__(self, aggregate_class: Any, more: Sequence[type]) -> None:
        by_name: dict[str, list[type]] = {}
        for cls in (*_event_classes(aggregate_class), *more):
            by_name.setdefault(cls.__name__, []).append(cls)
        bodies = {name: _body_class(name, classes) for name, classes in sorted(by_name.items())}
        self.classes = list(bodies.values())
        self._adopters = {name: Adopter[Any](cls, name) for name, cls in bodies.items()}

    def of(self, domain_event: object) -> object | None:
        """`None` if its class is not known, so that nothing could say which of its values are sensitive."""
        adopt = self._adopters.get(type(domain_event).__name__)
        return adopt and adopt(domain_event)


def _event_classes(aggregate_class: Any) -> Iterator[type]:
    for cls in family(aggregate_class):
        if (root := vars(cls).get("Event")) is not None:
            yield from (each for each in family(root) if each.__name__ != "Event")
    for owner in own_classes(aggregate_class):
        for name, member in vars(owner).items():
            if isinstance(member, type) and hasattr(member, "mutate") and name not in ("Event", "Snapshot"):
                yield member


def _body_class(name: str, classes: Sequence[type]) -> type:
    fields: dict[str, Any] = {}
    for cls in classes:
        for owner in own_classes(cls):
            for field, annotation in annotated_attributes(owner):
                # Where classes disagree, the first that declares a type has its way.
                if field not in _HEADING and fields.get(field, Any) is Any:
                    fields[field] = annotation
    kept = {field: it for field, it in fields.items() if it is not UNRESOLVED and is_storable(it)}
    revision = max(getattr(cls, "class_version", 1) for cls in classes)
    return event(revision=revision)(class_of(name, kept))
