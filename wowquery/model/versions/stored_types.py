"""Declared types as plain data, which can be stored, digested, and compared with those of other code.

The tags and field names of these Structs are kept in stores and are part of every fingerprint, so they must
not change.
"""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct

from wowquery.model.event_classes import EventClass, FieldNames, StoredNames
from wowquery.model.markers import Epoch
from wowquery.model.schema.declared_types import (
    ClassMember,
    ClassType,
    CollectionType,
    DeclaredType,
    MapType,
    TupleType,
    TypeOption,
)
from wowquery.model.schema.scalar_types import ScalarType
from wowquery.model.schema.shapes import Path, ValueType
from wowquery.model.versions.varying_defaults import looks_varying


class StoredScalar(Struct, frozen=True, omit_defaults=True, tag="value"):
    """A type without fields or elements."""

    label: str
    kind: ValueType | Literal["bytes", "any"]
    choices: tuple[str, ...] | None = None
    """The JSON of each value of an enum."""
    members: tuple[tuple[str, str], ...] = ()
    """The name and the value's JSON of each member of an enum or a flag."""
    epoch: str | None = None


class StoredList(Struct, frozen=True, omit_defaults=True, tag="list"):
    """A list, a set or a tuple."""

    label: str
    elements: tuple["StoredType", ...]
    """The one type of its elements, or if it is `fixed`, the type at each position."""
    fixed: bool = False


class StoredMap(Struct, frozen=True, omit_defaults=True, tag="map"):
    """A dict."""

    key: StoredScalar
    value: "StoredType"


class StoredClassRef(Struct, frozen=True, omit_defaults=True, tag="class"):
    """A class with fields. It is referred to by number, as it may hold itself."""

    number: int
    """Its index in the `classes` of the event or the state."""


StoredOption: TypeAlias = StoredScalar | StoredList | StoredMap | StoredClassRef


class StoredType(Struct, frozen=True, omit_defaults=True):
    """One annotation: the options that its value may be, as in `DeclaredType`."""

    options: tuple[StoredOption, ...]
    nullable: bool = False
    constraints: tuple[str, ...] = ()


class StoredField(Struct, frozen=True, omit_defaults=True):
    """One field of a class."""

    name: str
    type: StoredType
    absent: Literal["refused", "default", "varying", "derived"] = "refused"
    """What happens when a stored object lacks this field."""
    former_names: tuple[str, ...] = ()
    stored_as: str | None = None
    """Its name in the log, if that is another."""

    @property
    def stored_name(self) -> str:
        return self.stored_as or self.name


StoredClass: TypeAlias = tuple[StoredField, ...]


class StoredEventType(Struct, frozen=True, omit_defaults=True):
    """An event class, as one version of the code writes and reads it."""

    name: str
    stored_name: str
    revision: int
    classes: tuple[StoredClass, ...]
    """The event's own class, then those within it."""
    former_names: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    has_upcast: bool = False

    def has_path(self, path: Path) -> bool:
        """Whether the event has a field at this path, under any name that its fields have had."""
        numbers = {0}
        for step in path:
            found = [it for n in numbers for it in self.classes[n] if step in (it.name, *it.former_names)]
            if not found:
                return False
            numbers = {number for each in found for number in class_numbers(each.type)}
        return True


def digest_of(value: object) -> str:
    """A short digest of a value's JSON, which is the same in every process."""
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()[:12]


def class_numbers(type: StoredType) -> Iterator[int]:
    """The numbers of the classes that a type holds, other than through another class."""
    for option in type.options:
        match option:
            case StoredClassRef(number):
                yield number
            case StoredList(elements=elements):
                yield from (number for each in elements for number in class_numbers(each))
            case StoredMap(value=value):
                yield from class_numbers(value)


def has_same_tag(written: StoredClass, reader: StoredClass) -> bool:
    """Whether a class of a written union and one of a reader's union are the same class.

    They are if they share enum or `Literal` fields, and have a value in common in each.
    """
    stored = {each.stored_name: _choices(each) for each in written}
    pairs = [(_choices(it), stored.get(name)) for it in reader for name in (it.name, *it.former_names)]
    shared = [own & other for own, other in pairs if own and other]
    return bool(shared) and all(shared)


def _choices(field: StoredField) -> set[str]:
    match field.type.options:
        case [StoredScalar(choices=tuple(choices))]:
            return set(choices)
    return set()


def describe_state(declared: DeclaredType) -> tuple[StoredType, Sequence[StoredClass]]:
    """A state's type as data, with the classes that it refers to by number."""
    describer = _TypeDescriber({})
    return describer.type(declared), describer.classes


def describe_event(event_class: EventClass, names: StoredNames | None = None) -> StoredEventType:
    """An event class as data. `names` are those that the log has for it, if they are not its own."""
    describer, history = _TypeDescriber(names.fields if names else {}), event_class.history
    describer.type(event_class.declared)
    name, *former = event_class.names
    return StoredEventType(
        name,
        names.event if names else name,
        history.revision,
        tuple(describer.classes),
        tuple(former),
        history.dropped,
        history.upcast is not None,
    )


class _TypeDescriber:
    """Turns declared types into stored ones, and numbers their classes.

    It leaves out sensitivity, indexes, classes' names and the order of fields: no value depends on them.
    """

    def __init__(self, names: FieldNames) -> None:
        self.classes: list[StoredClass] = []
        self._names = names
        self._numbers: dict[ClassType, int] = {}

    def type(self, declared: DeclaredType, epoch: str | None = None) -> StoredType:
        epoch = next((marker.unit for marker in declared.markers_of(Epoch)), epoch)
        options = tuple(self._option(option, epoch) for option in declared.options)
        return StoredType(options, declared.nullable, tuple(map(_describe_constraint, declared.constraints)))

    def _option(self, option: TypeOption, epoch: str | None) -> StoredOption:
        match option:
            case ScalarType():
                return _describe_scalar(option, epoch)
            case CollectionType(element=element):
                return StoredList(option.label, (self.type(element, epoch),))
            case TupleType(elements):
                return StoredList(
                    option.label, tuple(self.type(each, epoch) for each in elements), fixed=True
                )
            case MapType(key, value):
                return StoredMap(_describe_scalar(key, None), self.type(value, epoch))
            case ClassType():
                return StoredClassRef(self._class_number(option))

    def _class_number(self, class_type: ClassType) -> int:
        if class_type not in self._numbers:
            number = self._numbers[class_type] = len(self.classes)
            self.classes.append(())
            members = sorted(class_type.members, key=lambda member: member.name)
            tag = (
                [StoredField(class_type.tag[0], self.type(class_type.tag[1]), "derived")]
                if class_type.tag
                else []
            )
            self.classes[number] = (*tag, *(self._field(class_type, member) for member in members))
        return self._numbers[class_type]

    def _field(self, class_type: ClassType, member: ClassMember) -> StoredField:
        absent: Any = "default" if member.default or member.optional else "refused"
        if member.derived or looks_varying(member.factory):
            absent = "derived" if member.derived else "varying"
        stored_as = self._names.get((class_type, member.name))
        return StoredField(
            member.name, self.type(member.declared), absent, tuple(member.former_names), stored_as
        )


def _describe_scalar(scalar: ScalarType, epoch: str | None) -> StoredScalar:
    choices = scalar.enum and tuple(sorted(map(_json, scalar.enum)))
    members = tuple(sorted((name, _json(value)) for name, value in scalar.members))
    kind = scalar.type or ("bytes" if scalar.classes else "any")
    return StoredScalar("enum" if choices else scalar.label, kind, choices, members, epoch)  # type: ignore[arg-type]


def _describe_constraint(meta: msgspec.Meta) -> str:
    limits = "gt", "ge", "lt", "le", "multiple_of", "pattern", "min_length", "max_length", "tz"
    return ", ".join(f"{name}={value!r}" for name in limits if (value := getattr(meta, name)) is not None)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
