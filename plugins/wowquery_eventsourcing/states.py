"""Makes a model's state class from an application's aggregate class, and reads states from its instances."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from inspect import Signature, getattr_static
from typing import Any

from eventsourcing.domain import BaseAggregate

from wowquery import InvalidCommit, ModelError, Violation
from wowquery.model.codec.foreign_objects import ObjectConverter
from wowquery.model.codec.values import Codec
from wowquery.model.schema.type_hints import signature_of
from wowquery_eventsourcing.annotations import (
    annotated_attributes,
    application_classes,
    is_public,
    is_storable,
    optional_dataclass,
    resolve,
)
from wowquery_eventsourcing.inference import AttributeTypes

_STATE_HINT = "pass state=, a dataclass with the attributes to be queried"


def derive_state_class(aggregate_class: type) -> type:
    """The state class of a model that is given no `state=`.

    It has the class's annotations and properties. Only if there are none is it inferred, so that a class
    which has some shows no more than those.
    """
    declared = _declared_types(aggregate_class)
    return _state_class(aggregate_class, declared, {}) if declared else infer_state(aggregate_class)


def infer_state(aggregate_class: type, /, **types: Any) -> type:
    """Make a class for `follow`'s `state=` that has all the public attributes and properties of a class.

    The attributes are those that it annotates, and those that `__init__`, its other methods and its events'
    `apply` set. A keyword gives an attribute's type, or with `None` leaves it out:

        infer_state(Dog, weight=Decimal, phone=Annotated[str, Sensitive()], password=None)
    """
    attributes = AttributeTypes(aggregate_class)
    properties = {
        name: (getter, owner)
        for owner in application_classes(aggregate_class)
        for name, getter in _properties(owner, _undecorated)
    }
    annotated = _declared_types(aggregate_class, _undecorated)
    declared = {name: it for name, it in annotated.items() if it is not Any}
    own = dir(BaseAggregate) if issubclass(aggregate_class, BaseAggregate) else ()
    names = [name for name in attributes.names() if is_public(name) and name not in own]
    guessed = {}
    for name in dict.fromkeys([*annotated, *names]):
        if name in declared or name in types:
            continue
        if name in properties:
            guessed[name] = attributes.of_property(*properties[name])
        elif attributes.written(name) is not None:
            declared[name] = attributes.of_attribute(name)
        else:
            guessed[name] = attributes.of_attribute(name)
    _check_left_out(aggregate_class, types, [*annotated, *names])
    kept = {name: it for name, it in (declared | types).items() if it is not None}
    return _state_class(aggregate_class, kept, guessed)


def state_reader(state_class: type, codec: Codec[Any]) -> Callable[[Any], Any]:
    """The function from an aggregate to its state. `codec` is the model's codec of states.

    It refuses a value that is not of the type that was inferred for it, since no query would find that.
    """
    convert = ObjectConverter[Any](state_class, "state")
    members = fields(state_class) if is_dataclass(state_class) else ()
    unchecked = {each.name: None for each in members if not each.metadata.get("inferred")}
    if len(unchecked) == len(members):
        return convert

    def read(aggregate: Any) -> Any:
        state = convert(aggregate)
        try:
            codec.encode(replace(state, **unchecked) if unchecked else state)
        except InvalidCommit as error:
            name = error.violations[0].path.split(".")[1]
            call = f"infer_state({type(aggregate).__name__}, {name}=...)"
            raise InvalidCommit(f"{error}. Its type was inferred: give it with state={call}") from None
        return state

    return read


def _undecorated(member: Any) -> Any:
    """The property behind a member, if `@event` is written above its setter's own decorator."""
    return getattr_static(member, "decorated_property", None) or member


def _properties(owner: type, unwrap: Callable[[Any], Any]) -> Iterator[tuple[str, Any]]:
    """The name and the getter of each public property that a class itself defines."""
    for name, member in vars(owner).items():
        if isinstance(found := unwrap(member), property) and found.fget and not name.startswith("_"):
            yield name, found.fget


def _declared_types(aggregate_class: type, unwrap: Callable[[Any], Any] = lambda it: it) -> dict[str, Any]:
    """The types of a class's annotated attributes and of its properties."""
    found: dict[str, Any] = {}
    for owner in application_classes(aggregate_class):
        found.update(annotated_attributes(owner))
        for name, getter in _properties(owner, unwrap):
            written = signature_of(getter).return_annotation
            if written is not Signature.empty or name not in found:
                found[name] = resolve(written, owner)
    return found


def _check_left_out(aggregate_class: type, types: Mapping[str, Any], names: list[str]) -> None:
    """Refuse to leave out an attribute that is not there, since a mistyped name would leave a secret in."""
    for name, given in types.items():
        if given is None and name not in names:
            raise ModelError.at(
                f"{aggregate_class.__name__}.{name}",
                "unknown-field",
                f"there is no such attribute to leave out, only {', '.join(dict.fromkeys(names))}",
            )


def _state_class(aggregate_class: type, declared: Mapping[str, Any], guessed: Mapping[str, Any]) -> type:
    name, types = aggregate_class.__name__, {**declared, **guessed}
    if not types:
        raise ModelError(f"{name} has no public attributes or properties: {_STATE_HINT}")
    faults = [
        Violation(
            f"{name}.{each}",
            "invalid-type",
            f"its type cannot be stored: {_STATE_HINT}, or infer_state({name}, {each}=...) with another type "
            "or None",
        )
        for each, annotation in types.items()
        if not is_storable(annotation, f"{name}.{each}")
    ]
    if faults:
        raise ModelError(violations=faults)
    return optional_dataclass(f"{name}State", types, inferred=guessed)
