"""The tree into which an application's annotations are parsed, and how a union's options are told apart.

`annotations` builds the tree. Shapes, encoders, decoders and stored types are all made from it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias, TypeVar

from msgspec import Raw

from wowquery.model.markers import FormerNames, Marker
from wowquery.model.schema.class_adapters import ClassAdapter
from wowquery.model.schema.scalar_types import ANY_SCALAR, ScalarType
from wowquery.model.schema.shapes import Key
from wowquery.model.value_errors import InvalidValue

M = TypeVar("M", bound=Marker)


@dataclass(frozen=True)
class DeclaredType:
    """One parsed annotation: the `options` that its value may be, and the markers on any of them.

    Only a union has more than one option. `None` is not an option, but makes it `nullable`.
    """

    options: tuple["TypeOption", ...]
    nullable: bool = False
    markers: tuple[Marker, ...] = ()
    constraints: tuple[Any, ...] = ()
    """`msgspec.Meta` objects."""
    native: bool = True
    """Whether msgspec by itself decodes this level of the annotation as wowquery would."""

    def markers_of(self, kind: type[M]) -> list[M]:
        """Its markers of one class."""
        return [marker for marker in self.markers if isinstance(marker, kind)]

    @property
    def label(self) -> str:
        """What messages call it."""
        return " | ".join([option.label for option in self.options] + ["None"] * self.nullable)


@dataclass(frozen=True)
class CollectionType:
    """A list, a set, or a tuple of any length."""

    cls: type
    classes: tuple[type, ...]
    """The classes that a value may have when it is stored. It comes back as `cls`."""
    element: DeclaredType

    @property
    def label(self) -> str:
        return self.cls.__name__


@dataclass(frozen=True)
class TupleType:
    """A tuple with a type for each position."""

    elements: tuple[DeclaredType, ...]
    classes = (tuple,)
    label = "tuple"


@dataclass(frozen=True)
class MapType:
    """A dict, whose keys are of one scalar type."""

    key: ScalarType
    value: DeclaredType
    classes = (dict,)
    label = "dict"


@dataclass(frozen=True)
class ClassMember:
    """One field of a `ClassType`, with its parsed type."""

    name: str
    declared: DeclaredType
    default: Callable[[dict[str, Any]], Any] | None
    """Makes its default, given the values of the other fields."""
    optional: bool
    """Whether it is a `TypedDict`'s key that may be absent."""
    derived: bool
    """Whether its class computes it from the other fields."""
    factory: Callable[..., Any] | None = None
    """The application's default factory, if it has one."""

    @property
    def former_names(self) -> list[str]:
        """The names that it had before in its own class. Former whole paths are left out."""
        return [
            it for marker in self.declared.markers_of(FormerNames) for it in marker.paths if it.isidentifier()
        ]


@dataclass(eq=False)
class ClassType:
    """A class with fields. Its members are filled in after it is made, as they may refer to it."""

    adapter: ClassAdapter
    annotation: Any
    tag: tuple[str, DeclaredType, Any] | None
    """A tagged Struct's tag, which is stored as if it were a field: its name, type and value."""
    members: list[ClassMember] = field(default_factory=list)

    @property
    def classes(self) -> tuple[type, ...]:
        return (self.adapter.instance_class,)

    @property
    def label(self) -> str:
        return str(self.adapter.cls.__name__)

    @cached_property
    def by_name(self) -> dict[str, ClassMember]:
        """The members by name. It is cached, so it must not be used until all classes are parsed."""
        return {member.name: member for member in self.members}

    @cached_property
    def by_stored_name(self) -> dict[str, ClassMember]:
        """The members by name, and by each former name under which older code may have stored them."""
        return {name: each for each in self.members for name in each.former_names} | self.by_name

    @property
    def stored_fields(self) -> dict[str, DeclaredType]:
        """The type of all that its JSON holds, by name: its tag, if it has one, and its members."""
        tag = {self.tag[0]: self.tag[1]} if self.tag else {}
        return tag | {member.name: member.declared for member in self.members}


TypeOption: TypeAlias = ScalarType | CollectionType | TupleType | MapType | ClassType
"""One of the types that a `DeclaredType` allows. Each has a `label`, and the `classes` of its values."""


def inner_types(option: TypeOption) -> tuple[DeclaredType, ...]:
    """The types that an option holds directly: its elements, values or fields."""
    match option:
        case ScalarType():
            return ()
        case CollectionType(element=inner) | MapType(value=inner):
            return (inner,)
        case TupleType(elements):
            return elements
        case ClassType():
            return tuple(option.stored_fields.values())


def walk_types(*roots: DeclaredType) -> Iterator[DeclaredType]:
    """These types and all beneath them. Each class is entered once."""
    pending, seen = list(roots), set()
    while pending:
        declared = pending.pop()
        yield declared
        for option in declared.options:
            if id(option) not in seen:
                seen.add(id(option))
                pending.extend(inner_types(option))


def classes_in(*roots: DeclaredType) -> set[ClassType]:
    """All the classes with fields that these types are or hold, at any depth."""
    return {option for each in walk_types(*roots) for option in each.options if isinstance(option, ClassType)}


JsonKind: TypeAlias = Literal["null", "boolean", "integer", "fraction", "string", "array", "object"]

_BY_FIRST_BYTE: dict[int, JsonKind] = {
    ord("n"): "null",
    ord("t"): "boolean",
    ord("f"): "boolean",
    ord('"'): "string",
    ord("["): "array",
    ord("{"): "object",
}
_NON_STRING_KINDS: dict[str | None, tuple[JsonKind, ...]] = {
    "boolean": ("boolean",),
    "integer": ("integer",),
    "float": ("fraction",),
    "decimal": ("integer", "fraction"),
}


def json_kind_of(raw: Raw) -> JsonKind:
    """Which kind of JSON value this is, told without decoding it."""
    found = _BY_FIRST_BYTE.get(memoryview(raw)[0])
    return found or ("integer" if bytes(raw).lstrip(b"-").isdigit() else "fraction")


def json_kinds(option: TypeOption) -> tuple[JsonKind, ...]:
    """The kinds of JSON value that an option is stored as."""
    match option:
        case ScalarType():
            return _NON_STRING_KINDS.get(option.type, ("string",))
        case CollectionType() | TupleType():
            return ("array",)
        case MapType() | ClassType():
            return ("object",)


def discriminator(classes: Sequence[ClassType]) -> tuple[list[str], dict[Key, ClassType]]:
    """Find the field whose value says which of these classes a stored object is.

    Returns its name followed by its former ones, and the class for each value. Raises `InvalidValue` if there
    is no such field.
    """
    for name in classes[0].stored_fields:
        choices = [(_tag_values(each.stored_fields.get(name)), each) for each in classes]
        by_tag = {tag: each for tags, each in choices for tag in tags}
        if all(tags for tags, _ in choices) and len(by_tag) == sum(len(tags) for tags, _ in choices):
            former = (
                it for each in classes if name in each.by_name for it in each.by_name[name].former_names
            )
            return list(dict.fromkeys([name, *former])), by_tag
    raise InvalidValue(
        f"{' and '.join(each.label for each in classes)} cannot be told apart once stored: give each a "
        f'field with a value of its own, such as kind: Literal["{classes[0].label.lower()}"], or a Struct tag'
    )


def check_union(declared: DeclaredType) -> None:
    """Raise `InvalidValue` if two options of a union could not be told apart in JSON."""
    if len(declared.options) < 2:
        return
    if ANY_SCALAR in declared.options:
        raise InvalidValue(
            "a union with Any cannot be told apart once stored: write Any alone, or leave it out"
        )
    classes = [option for option in declared.options if isinstance(option, ClassType)]
    if len(classes) > 1:
        discriminator(classes)
    taken: dict[JsonKind, TypeOption] = {}
    for option in declared.options:
        for kind in () if option in classes[1:] else json_kinds(option):
            if (other := taken.setdefault(kind, option)) is not option:
                raise InvalidValue(
                    f"{other.label} and {option.label} cannot be told apart once stored: keep one of them, "
                    "or give each a field of its own"
                )


def _tag_values(declared: DeclaredType | None) -> tuple[Key, ...]:
    """The values of a field that can serve as a discriminator, or none if it cannot."""
    match declared:
        case DeclaredType(
            options=(ScalarType(enum=tuple(choices), type="text" | "integer" | "boolean"),), nullable=False
        ):
            return choices
    return ()
