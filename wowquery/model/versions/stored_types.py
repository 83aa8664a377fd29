"""Declared types as plain data, which can be stored, hashed, and compared with those of other code."""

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
    label: str
    kind: ValueType | Literal["bytes", "any"]
    choices: tuple[str, ...] | None = None
    """The JSON of each value of an enum."""
    members: tuple[tuple[str, str], ...] = ()
    """The name and the value's JSON of each member of an enum or a flag."""
    epoch: str | None = None


class StoredList(Struct, frozen=True, omit_defaults=True, tag="list"):
    label: str
    elements: tuple["StoredType", ...]
    """One, unless it is `fixed`."""
    fixed: bool = False


class StoredMap(Struct, frozen=True, omit_defaults=True, tag="map"):
    key: StoredScalar
    value: "StoredType"


class StoredClassRef(Struct, frozen=True, omit_defaults=True, tag="class"):
    number: int
    """Its place among the `classes` of the whole."""


StoredOption: TypeAlias = StoredScalar | StoredList | StoredMap | StoredClassRef


class StoredType(Struct, frozen=True, omit_defaults=True):
    options: tuple[StoredOption, ...]
    nullable: bool = False
    constraints: tuple[str, ...] = ()


class StoredField(Struct, frozen=True, omit_defaults=True):
    name: str
    type: StoredType
    absent: Literal["refused", "default", "varying", "derived"] = "refused"
    """What becomes of a stored object that lacks it."""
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
    """Its own comes first."""
    former_names: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    has_upcast: bool = False

    def has_path(self, path: Path) -> bool:
        """Under any name that its fields have had."""
        numbers = {0}
        for step in path:
            found = [it for n in numbers for it in self.classes[n] if step in (it.name, *it.former_names)]
            if not found:
                return False
            numbers = {number for each in found for number in class_numbers(each.type)}
        return True


def digest_of(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()[:12]


def class_numbers(type: StoredType) -> Iterator[int]:
    """The classes that it holds, other than through another class."""
    for option in type.options:
        match option:
            case StoredClassRef(number):
                yield number
            case StoredList(elements=elements):
                yield from (number for each in elements for number in class_numbers(each))
            case StoredMap(value=value):
                yield from class_numbers(value)


def has_same_tag(written: StoredClass, reader: StoredClass) -> bool:
    """Whether two classes of unions are the same: they share fields of choices, and a value of each."""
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
    describer = _Describer({})
    return describer.type(declared), describer.classes


def describe_event(event_class: EventClass, names: StoredNames | None = None) -> StoredEventType:
    describer, history = _Describer(names.fields if names else {}), event_class.history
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


class _Describer:
    """It leaves out masks, indexes, classes' names and the order of fields: no value depends on them."""

    def __init__(self, names: FieldNames) -> None:
        self.classes: list[StoredClass] = []
        self._names = names
        self._numbers: dict[ClassType, int] = {}

    def type(self, declared: DeclaredType, epoch: str | None = None) -> StoredType:
        epoch = next((marker.unit for marker in declared.marked(Epoch)), epoch)
        options = tuple(self._option(form, epoch) for form in declared.options)
        return StoredType(options, declared.nullable, tuple(map(_constraint, declared.constraints)))

    def _option(self, form: TypeOption, epoch: str | None) -> StoredOption:
        match form:
            case ScalarType():
                return _value(form, epoch)
            case CollectionType(element=element):
                return StoredList(form.label, (self.type(element, epoch),))
            case TupleType(elements):
                return StoredList(form.label, tuple(self.type(each, epoch) for each in elements), fixed=True)
            case MapType(key, value):
                return StoredMap(_value(key, None), self.type(value, epoch))
            case ClassType():
                return StoredClassRef(self._number(form))

    def _number(self, form: ClassType) -> int:
        if form not in self._numbers:
            number = self._numbers[form] = len(self.classes)
            self.classes.append(())
            members = sorted(form.members, key=lambda member: member.name)
            tag = [StoredField(form.tag[0], self.type(form.tag[1]), "derived")] if form.tag else []
            self.classes[number] = (*tag, *(self._field(form, member) for member in members))
        return self._numbers[form]

    def _field(self, form: ClassType, member: ClassMember) -> StoredField:
        absent: Any = "default" if member.default or member.optional else "refused"
        if member.derived or looks_varying(member.factory):
            absent = "derived" if member.derived else "varying"
        stored_as = self._names.get((form, member.name))
        return StoredField(
            member.name, self.type(member.declared), absent, tuple(member.former_names), stored_as
        )


def _value(leaf: ScalarType, epoch: str | None) -> StoredScalar:
    choices = leaf.enum and tuple(sorted(map(_json, leaf.enum)))
    members = tuple(sorted((name, _json(value)) for name, value in leaf.members))
    kind = leaf.type or ("bytes" if leaf.classes else "any")
    return StoredScalar("enum" if choices else leaf.label, kind, choices, members, epoch)  # type: ignore[arg-type]


def _constraint(meta: msgspec.Meta) -> str:
    limits = "gt", "ge", "lt", "le", "multiple_of", "pattern", "min_length", "max_length", "tz"
    return ", ".join(f"{name}={value!r}" for name in limits if (value := getattr(meta, name)) is not None)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
