"""Makes a model's state class from an application's aggregate class, and reads states from its instances."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from inspect import Signature, getattr_static
from typing import Any, NamedTuple, Optional

from eventsourcing.domain import BaseAggregate

from wowquery import InvalidCommit, ModelError, Unique, Violation
from wowquery.model.codec.foreign_objects import ObjectConverter
from wowquery.model.codec.values import Codec
from wowquery.model.masking.masker import check_maskable
from wowquery.model.schema.annotations import AnnotationParser
from wowquery.model.schema.declared_types import walk_types
from wowquery.model.schema.paths import check_markers
from wowquery.model.schema.shape_builder import ShapeBuilder
from wowquery.model.schema.type_hints import signature_of
from wowquery_eventsourcing.annotations import (
    Unresolved,
    annotated_attributes,
    application_classes,
    is_public,
    is_storable,
    optional_dataclass,
    resolve,
)
from wowquery_eventsourcing.inference import AttributeTypes

_STATE_HINT = "pass state=, a dataclass with the attributes to be queried"


class _Guesses(NamedTuple):
    """The fields of a state class whose types were inferred. The class has it as `__guesses__`."""

    names: Collection[str] = ()
    are_checked: bool = True
    """Whether a value of another type sets its aggregate aside. If not, it compares as null."""


def derive_state_class(aggregate_class: type) -> type:
    """The state class of a model that is given no `state=`.

    It has the class's annotations and properties, and unless the class has annotations of its own, the
    attributes that its methods set. Those never keep a class that declares anything from being followed.
    """
    declared = _declared_types(aggregate_class)
    if not declared:
        return infer_state(aggregate_class)
    more: dict[str, Any] = {}
    if not any(annotated_attributes(aggregate_class)):
        # Such as for a class whose source cannot be found.
        with suppress(ModelError):
            written, guessed = _all_types(aggregate_class)
            known = {*declared, *_left_unannotated(aggregate_class)}
            more = {
                name: it for name, it in (written | guessed).items() if name not in known and _is_usable(it)
            }
    return _state_class(aggregate_class, declared | more, _Guesses([*more], are_checked=False))


def infer_state(aggregate_class: type, /, **types: Any) -> type:
    """Make a class for `follow`'s `state=` that has all the public attributes and properties of a class.

    The attributes are those that it annotates, and those that `__init__`, its other methods and its events'
    `apply` set. A keyword gives an attribute's type, or with `None` leaves it out:

        infer_state(Dog, weight=Decimal, phone=Annotated[str, Sensitive()], password=None)
    """
    written, guessed = _all_types(aggregate_class)
    _check_left_out(aggregate_class, types, [*written, *guessed])
    kept = {name: it for name, it in (written | guessed | types).items() if it is not None}
    return _state_class(aggregate_class, kept, _Guesses([name for name in guessed if name not in types]))


def state_reader(state_class: type, codec: Codec[Any]) -> Callable[[Any], Any]:
    """The function from an aggregate to its state. `codec` is the model's codec of states.

    It refuses a value that cannot be given the type that was inferred for it, since no query would find that.
    """
    guesses = getattr(state_class, "__guesses__", _Guesses())
    convert = ObjectConverter[Any](state_class, "state", guesses.names)
    if not (guesses.names and guesses.are_checked):
        return convert
    unchecked = {each.name: None for each in fields(state_class) if each.name not in guesses.names}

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


def _all_types(aggregate_class: type) -> tuple[dict[str, Any], dict[str, Any]]:
    """The types of a class's public attributes and properties: those that are written out, and the others."""
    attributes = AttributeTypes(aggregate_class)
    properties = {
        name: (getter, owner)
        for owner in application_classes(aggregate_class)
        for name, getter in _properties(owner, _undecorated)
    }
    annotated = _declared_types(aggregate_class, _undecorated)
    written = {name: it for name, it in annotated.items() if it is not Any}
    own = dir(BaseAggregate) if issubclass(aggregate_class, BaseAggregate) else ()
    names = [name for name in attributes.names() if is_public(name) and name not in own]
    guessed = {}
    for name in dict.fromkeys([*annotated, *names]):
        if name in written:
            continue
        if name in properties:
            guessed[name] = attributes.of_property(*properties[name])
        elif attributes.written(name) is not None:
            written[name] = attributes.of_attribute(name)
        else:
            guessed[name] = attributes.of_attribute(name)
    return written, guessed


def _left_unannotated(aggregate_class: type) -> Iterator[str]:
    """The attributes that bases with annotations set. Such a class shows no more than it annotates."""
    for base in application_classes(aggregate_class):
        if any(annotated_attributes(base)):
            yield from AttributeTypes(base).names()


def _is_usable(annotation: Any) -> bool:
    """Whether a followed model takes a field of this type."""
    if isinstance(annotation, Unresolved):
        return False
    try:
        declared = AnnotationParser().parse(Optional[annotation], "")  # noqa: UP045
        check_markers(declared, ())
        check_maskable(ShapeBuilder().shape([declared]), "")
    except ModelError:
        return False
    return not any(each.markers_of(Unique) for each in walk_types(declared))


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
                f"there is no such attribute to leave out, only {', '.join(names)}",
            )


def _state_class(aggregate_class: type, types: Mapping[str, Any], guesses: _Guesses) -> type:
    name = aggregate_class.__name__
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
    state_class = optional_dataclass(f"{name}State", types)
    state_class.__guesses__ = guesses  # type: ignore[attr-defined]
    return state_class
