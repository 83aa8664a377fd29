"""Users' annotations, parsed. Shapes, writers and readers are all compiled from these.

How the options of a union are told apart in JSON.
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
    """One annotation: the forms that its value may take, and the markers on any of them."""

    options: tuple["TypeOption", ...]
    nullable: bool = False
    markers: tuple[Marker, ...] = ()
    constraints: tuple[Any, ...] = ()
    """`msgspec.Meta` objects."""
    native: bool = True
    """Whether msgspec reads this level of the annotation as it is read here."""

    def marked(self, kind: type[M]) -> list[M]:
        return [marker for marker in self.markers if isinstance(marker, kind)]

    @property
    def label(self) -> str:
        return " | ".join([option.label for option in self.options] + ["None"] * self.nullable)


@dataclass(frozen=True)
class CollectionType:
    """A list, a set, or a tuple of any length."""

    cls: type
    classes: tuple[type, ...]
    """Those that it accepts. It comes back as `cls`."""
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
    key: ScalarType
    value: DeclaredType
    classes = (dict,)
    label = "dict"


@dataclass(frozen=True)
class ClassMember:
    name: str
    declared: DeclaredType
    default: Callable[[dict[str, Any]], Any] | None
    """Given the other fields."""
    optional: bool
    """A `TypedDict`'s key that may be absent."""
    derived: bool
    """Computed by its class from the other fields."""
    factory: Callable[..., Any] | None = None
    """What makes its default, unless that is a constant."""

    @property
    def former_names(self) -> list[str]:
        """Those that it had in its own class, not whole paths."""
        return [
            it for marker in self.declared.marked(FormerNames) for it in marker.paths if it.isidentifier()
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
        return (self.adapter.instances,)

    @property
    def label(self) -> str:
        return str(self.adapter.cls.__name__)

    @cached_property
    def by_name(self) -> dict[str, ClassMember]:
        """Not to be asked for until all classes are read."""
        return {member.name: member for member in self.members}

    @cached_property
    def by_stored_name(self) -> dict[str, ClassMember]:
        """By each name under which older code may have stored it, too."""
        return {name: each for each in self.members for name in each.former_names} | self.by_name

    @property
    def stored_fields(self) -> dict[str, DeclaredType]:
        """All that its JSON holds."""
        tag = {self.tag[0]: self.tag[1]} if self.tag else {}
        return tag | {member.name: member.declared for member in self.members}


TypeOption: TypeAlias = ScalarType | CollectionType | TupleType | MapType | ClassType


def inner_types(form: TypeOption) -> tuple[DeclaredType, ...]:
    match form:
        case ScalarType():
            return ()
        case CollectionType(element=inner) | MapType(value=inner):
            return (inner,)
        case TupleType(elements):
            return elements
        case ClassType():
            return tuple(form.stored_fields.values())


def walk_types(*roots: DeclaredType) -> Iterator[DeclaredType]:
    """These annotations and all beneath them. Each class is entered once."""
    pending, seen = list(roots), set()
    while pending:
        declared = pending.pop()
        yield declared
        for form in declared.options:
            if id(form) not in seen:
                seen.add(id(form))
                pending.extend(inner_types(form))


def classes_in(*roots: DeclaredType) -> set[ClassType]:
    return {form for each in walk_types(*roots) for form in each.options if isinstance(form, ClassType)}


JsonKind: TypeAlias = Literal["null", "boolean", "integer", "fraction", "string", "array", "object"]

_BY_FIRST_BYTE: dict[int, JsonKind] = {
    ord("n"): "null",
    ord("t"): "boolean",
    ord("f"): "boolean",
    ord('"'): "string",
    ord("["): "array",
    ord("{"): "object",
}
_NOT_STRINGS: dict[str | None, tuple[JsonKind, ...]] = {
    "boolean": ("boolean",),
    "integer": ("integer",),
    "float": ("fraction",),
    "decimal": ("integer", "fraction"),
}


def json_kind_of(raw: Raw) -> JsonKind:
    found = _BY_FIRST_BYTE.get(memoryview(raw)[0])
    return found or ("integer" if bytes(raw).lstrip(b"-").isdigit() else "fraction")


def json_kinds(form: TypeOption) -> tuple[JsonKind, ...]:
    match form:
        case ScalarType():
            return _NOT_STRINGS.get(form.type, ("string",))
        case CollectionType() | TupleType():
            return ("array",)
        case MapType() | ClassType():
            return ("object",)


def discriminator(classes: Sequence[ClassType]) -> tuple[list[str], dict[Key, ClassType]]:
    """The field whose value says which of these classes an object is: its name, then its former ones."""
    for name in classes[0].stored_fields:
        choices = [(_choices(each.stored_fields.get(name)), each) for each in classes]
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
        for spelling in () if option in classes[1:] else json_kinds(option):
            if (other := taken.setdefault(spelling, option)) is not option:
                raise InvalidValue(
                    f"{other.label} and {option.label} cannot be told apart once stored: keep one of them, "
                    "or give each a field of its own"
                )


def _choices(declared: DeclaredType | None) -> tuple[Key, ...]:
    match declared:
        case DeclaredType(
            options=(ScalarType(enum=tuple(choices), type="text" | "integer" | "boolean"),), nullable=False
        ):
            return choices
    return ()
