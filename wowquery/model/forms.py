"""Users' annotations, parsed. Shapes, writers and readers are all compiled from these."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

from wowquery.model.classes import Library
from wowquery.model.leaves import Leaf
from wowquery.model.markers import FormerNames, Marker

M = TypeVar("M", bound=Marker)


@dataclass(frozen=True)
class Declared:
    """One annotation: the forms that its value may take, and the markers on any of them."""

    options: tuple["Form", ...]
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
class Many:
    """A list, a set, or a tuple of any length."""

    cls: type
    classes: tuple[type, ...]
    """Those that it accepts. It comes back as `cls`."""
    element: Declared

    @property
    def label(self) -> str:
        return self.cls.__name__


@dataclass(frozen=True)
class Fixed:
    """A tuple with a type for each position."""

    elements: tuple[Declared, ...]
    classes = (tuple,)
    label = "tuple"


@dataclass(frozen=True)
class Keyed:
    key: Leaf
    value: Declared
    classes = (dict,)
    label = "dict"


@dataclass(frozen=True)
class Member:
    name: str
    declared: Declared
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
class Composite:
    """A class with fields. Its members are filled in after it is made, as they may refer to it."""

    library: Library
    annotation: Any
    tag: tuple[str, Declared, Any] | None
    """A tagged Struct's tag, which is stored as if it were a field: its name, type and value."""
    members: list[Member] = field(default_factory=list)

    @property
    def classes(self) -> tuple[type, ...]:
        return (self.library.instances,)

    @property
    def label(self) -> str:
        return str(self.library.cls.__name__)

    @cached_property
    def by_name(self) -> dict[str, Member]:
        """Not to be asked for until all classes are read."""
        return {member.name: member for member in self.members}

    @cached_property
    def by_stored_name(self) -> dict[str, Member]:
        """By each name under which older code may have stored it, too."""
        return {name: each for each in self.members for name in each.former_names} | self.by_name

    @property
    def stored(self) -> dict[str, Declared]:
        """All that its JSON holds."""
        tag = {self.tag[0]: self.tag[1]} if self.tag else {}
        return tag | {member.name: member.declared for member in self.members}


Form: TypeAlias = Leaf | Many | Fixed | Keyed | Composite


def held_by(form: Form) -> tuple[Declared, ...]:
    match form:
        case Leaf():
            return ()
        case Many(element=inner) | Keyed(value=inner):
            return (inner,)
        case Fixed(elements):
            return elements
        case Composite():
            return tuple(form.stored.values())


def within(*roots: Declared) -> Iterator[Declared]:
    """These annotations and all beneath them. Each class is entered once."""
    pending, seen = list(roots), set()
    while pending:
        declared = pending.pop()
        yield declared
        for form in declared.options:
            if id(form) not in seen:
                seen.add(id(form))
                pending.extend(held_by(form))


def composites(*roots: Declared) -> set[Composite]:
    return {form for each in within(*roots) for form in each.options if isinstance(form, Composite)}
