"""How a setting is declared: once, as an annotated attribute of a `Properties` class.

The keys and tables of a `Properties` class, read off its annotations.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import cache, reduce
from operator import or_
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Final,
    Literal,
    NewType,
    TypeAlias,
    Union,
    cast,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

ByteSize = NewType("ByteSize", int)
TextOrFalse: TypeAlias = str | Literal[False]


@dataclass(frozen=True)
class Doc:
    """What a key means. An attribute without one is a nested table, or no setting at all."""

    text: str


@dataclass(frozen=True)
class Matches:
    """The form that a text must have, and that form in words."""

    pattern: str
    wording: str


class _Positive:
    """Refuses 0. Negative numbers and durations are refused for every key."""


Positive: Final = _Positive()


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
@dataclass(frozen=True)
class Properties:
    """A table of settings. Each subclass is a frozen dataclass whose attributes are its keys."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    def conflicts(self) -> Iterator[tuple[str, str]]:
        """The key and the reason, for each value that is valid alone but not beside the others."""
        return iter(())


KeyPath = tuple[str, ...]
"""The parts of a key after `wow`: dashed words, and the names of stores and aggregates."""


@dataclass(frozen=True)
class Key:
    attribute: str
    kind: Any
    doc: str
    default: Any
    optional: bool
    positive: bool
    matches: Matches | None

    @property
    def required(self) -> bool:
        return self.default is MISSING


@dataclass(frozen=True)
class Table:
    attribute: str
    kind: type[Properties]


@dataclass(frozen=True)
class Named:
    """Any number of tables of one kind, under names that the user chooses."""

    attribute: str
    kind: type[Properties]


Member = Key | Table | Named


def _members(table: type[Properties]) -> dict[str, Member]:
    """By dashed name, in the order of their declaration."""
    hints = get_type_hints(table, include_extras=True)
    found = (_member(field.name, hints[field.name], field.default) for field in fields(table))
    return {member.attribute.replace("_", "-"): member for member in found if member}


# mypy does not see that the class of a frozen dataclass is hashable.
members = cast(Callable[[type[Properties]], dict[str, Member]], cache(_members))


def _member(attribute: str, hint: Any, default: Any) -> Member | None:
    kind, *marks = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    if _is_table(kind):
        return Table(attribute, kind)
    if get_origin(kind) is Mapping and _is_table(get_args(kind)[1]):
        return Named(attribute, get_args(kind)[1])
    doc = next((mark.text for mark in marks if isinstance(mark, Doc)), None)
    if doc is None:
        return None
    optional = get_origin(kind) in (Union, UnionType)
    if optional:
        kind = reduce(or_, (each for each in get_args(kind) if each is not NoneType))
    matches = next((mark for mark in marks if isinstance(mark, Matches)), None)
    return Key(attribute, kind, doc, default, optional, Positive in marks, matches)


def _is_table(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Properties)


def key_paths(
    table: type[Properties], names: Callable[[str], Iterable[str]], prefix: KeyPath = ()
) -> Iterator[KeyPath]:
    """Every key beneath a table. `names` gives those to use under `stores` and `aggregates`."""
    for word, member in members(table).items():
        match member:
            case Key():
                yield (*prefix, word)
            case Table(kind=kind):
                yield from key_paths(kind, names, (*prefix, word))
            case Named(kind=kind):
                for name in names(word):
                    yield from key_paths(kind, names, (*prefix, word, name))


def dotted(path: KeyPath) -> str:
    """A key as TOML writes it."""
    return ".".join(f'"{part}"' if "." in part else part for part in ("wow", *path))
