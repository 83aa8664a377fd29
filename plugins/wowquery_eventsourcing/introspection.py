"""Derives a model's state type and event types from the annotations of an application's own classes.

Those classes were not written for wowquery, so plain dataclasses with the same fields are made to stand for
them in snapshots and event records.
"""

import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import InitVar, field, make_dataclass
from typing import Annotated, Any, ClassVar, Final, Optional, cast, get_origin, get_type_hints

from eventsourcing.domain import BaseAggregate, CanMutateAggregate

from wowquery import DecodeFailed, ModelError, Violation, event
from wowquery.model.codec.foreign_objects import ObjectConverter, is_storable

_STATE_HINT = "pass state=, a dataclass with the attributes to be queried"
_COMMON_FIELDS = {"originator_id", "originator_version", "originator_topic", "timestamp"}
_UNRESOLVED: Final = object()


def derive_state_class(aggregate_class: type) -> type:
    """Make a state class from an aggregate's annotations and properties. `follow` uses it if given no
    `state=`.
    """
    found: dict[str, Any] = {}
    for owner in _application_classes(aggregate_class):
        found.update(_annotated_attributes(owner))
        for name, member in vars(owner).items():
            if isinstance(member, property) and member.fget is not None and not name.startswith("_"):
                written = inspect.signature(member.fget).return_annotation
                if written is not inspect.Signature.empty or name not in found:
                    found[name] = _resolve_annotation(written, owner)
    if not found:
        raise ModelError(
            f"{aggregate_class.__name__} has no annotated attributes or properties: {_STATE_HINT}"
        )
    faults = [
        Violation(
            f"{aggregate_class.__name__}.{name}", "invalid-type", f"its type cannot be stored: {_STATE_HINT}"
        )
        for name, annotation in found.items()
        if annotation is _UNRESOLVED or not is_storable(annotation)
    ]
    if faults:
        raise ModelError(violations=faults)
    return _optional_dataclass(f"{aggregate_class.__name__}State", found)


class EventBodies:
    """The dataclasses that stand for an application's events in event records, one for each class name.

    A field whose type cannot be stored is left out.
    """

    def __init__(self, classes: Sequence[type]) -> None:
        by_name: dict[str, list[type]] = {}
        for cls in classes:
            by_name.setdefault(cls.__name__, []).append(cls)
        bodies = {name: _body_class(name, same_named) for name, same_named in sorted(by_name.items())}
        self.classes = list(bodies.values())
        converters = {name: ObjectConverter[Any](cls, name) for name, cls in bodies.items()}
        self._converters = {cls: converters[cls.__name__] for cls in classes}

    def require(self, cls: type) -> None:
        """Refuse an unknown event class that has fields, since they could be neither queried nor masked."""
        if cls not in self._converters and _event_fields([cls]):
            raise DecodeFailed(
                f"the event class {cls.__module__}.{cls.__qualname__} was not known when the model was made: "
                "import its module before calling follow, or add it to events="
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
        for owner in _application_classes(cls):
            yield from (each for each in _nested_events(owner) if each.__name__ not in ("Event", "Snapshot"))
    if issubclass(aggregate_class, BaseAggregate):
        yield from sorted(
            _unowned_events(aggregate_class), key=lambda cls: (cls.__module__, cls.__qualname__)
        )


def _nested_events(owner: type) -> list[type]:
    """The event classes that are defined within a class."""
    return [it for it in vars(owner).values() if isinstance(it, type) and hasattr(it, "mutate")]


def _unowned_events(aggregate_class: type) -> set[type]:
    """The imported event classes that have fields, and belong to no other aggregate class."""
    other_aggregates = (cls for cls in with_subclasses(BaseAggregate) if not issubclass(aggregate_class, cls))
    claimed = {each for cls in other_aggregates for each in _nested_events(cls)}
    return {
        cls
        for cls in with_subclasses(CanMutateAggregate)
        if claimed.isdisjoint(cls.__mro__) and "<locals>" not in cls.__qualname__ and _event_fields([cls])
    }


def _event_fields(classes: Sequence[type]) -> dict[str, Any]:
    """The annotations of event classes, merged, without the fields that every event has."""
    fields: dict[str, Any] = {}
    for cls in classes:
        for owner in _application_classes(cls):
            for name, annotation in _annotated_attributes(owner):
                # Where classes disagree, the first type other than `Any` is used.
                if name not in _COMMON_FIELDS and fields.get(name, Any) is Any:
                    fields[name] = annotation
    return fields


def _body_class(name: str, classes: Sequence[type]) -> type:
    fields = _event_fields(classes)
    kept = {each: it for each, it in fields.items() if it is not _UNRESOLVED and is_storable(it)}
    revision = max(getattr(cls, "class_version", 1) for cls in classes)
    return event(revision=revision)(_optional_dataclass(name, kept))


def with_subclasses(cls: type) -> Iterator[type]:
    """A class, then all its subclasses that have been imported."""
    yield cls
    subclasses: list[type] = cls.__subclasses__()
    for subclass in subclasses:
        yield from with_subclasses(subclass)


def _application_classes(cls: type) -> list[type]:
    """A class and its bases, the most basic first, without those of libraries."""
    libraries = ("builtins.", "typing.", "abc.", "eventsourcing.", "pydantic.", "msgspec.")
    return [base for base in reversed(cls.__mro__) if not f"{base.__module__}.".startswith(libraries)]


def _annotated_attributes(owner: type) -> Iterator[tuple[str, Any]]:
    """The public instance attributes that a class itself annotates, each with its type."""
    # Before pydantic 2.10, only its dataclasses have `__pydantic_fields__`.
    declared = getattr(owner, "model_fields", None) or getattr(owner, "__pydantic_fields__", {})
    for name, written in inspect.get_annotations(owner).items():
        annotation = _resolve_annotation(written, owner)
        is_attribute = ClassVar not in (annotation, get_origin(annotation)) and not isinstance(
            annotation, InitVar
        )
        if is_attribute and not name.startswith("_") and not name.isupper():
            yield name, _with_exclusion(annotation, declared.get(name))


def _with_exclusion(annotation: Any, field_info: Any) -> Any:
    """Move pydantic's `Field(exclude=True)` into the type, as the class that is made is not pydantic's."""
    excluded = getattr(field_info, "exclude", None) is True and annotation is not _UNRESOLVED
    return Annotated[annotation, field_info] if excluded else annotation


def _resolve_annotation(written: Any, owner: type) -> Any:
    """Evaluate an annotation as it was written in a class, or return `_UNRESOLVED`."""
    if written is inspect.Parameter.empty:
        return Any
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    outer = module.get(owner.__qualname__.partition(".")[0], owner)
    nested = {name: it for cls in (outer, owner) for name, it in vars(cls).items() if isinstance(it, type)}
    holder = type("Holder", (), {"__annotations__": {"it": written}})
    try:
        return get_type_hints(holder, nested, module, include_extras=True)["it"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return _UNRESOLVED


def _optional_dataclass(name: str, annotations: Mapping[str, Any]) -> type:
    """Make a dataclass whose fields are all optional.

    An attribute may be set only by a later event or release.
    """
    fields = [(each, Optional[it], field(default=None)) for each, it in annotations.items()]  # noqa: UP045
    return make_dataclass(name, fields, frozen=True)
