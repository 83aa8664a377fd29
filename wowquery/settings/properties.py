"""How settings are declared, and how the declarations are read back.

A setting is an annotated attribute of a `Properties` class. `members` describes a class's keys and tables,
for the binder, for `wowquery config` and for the manual's reference.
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
"""A number of bytes, which may be written with a unit: `256KiB`."""
TextOrFalse: TypeAlias = str | Literal[False]


@dataclass(frozen=True)
class Doc:
    """Marks an attribute as a setting, and says what it means. A nested table needs none."""

    text: str


@dataclass(frozen=True)
class Matches:
    """Requires a text setting to match a regular expression. `wording` describes that form in messages."""

    pattern: str
    wording: str


class _Positive:
    """The type of `Positive`, which makes a key refuse 0. Every key refuses negative amounts."""


Positive: Final = _Positive()


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
@dataclass(frozen=True)
class Properties:
    """A table of settings. Each subclass becomes a frozen dataclass whose attributes are the table's keys.

    Declare a key as `name: Annotated[type, Doc(...)] = default`, and a nested table as an attribute whose
    type is another subclass.
    """

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    def conflicts(self) -> Iterator[tuple[str, str]]:
        """Override it to refuse values that are valid alone but not together: yield key and reason."""
        return iter(())


KeyPath = tuple[str, ...]
"""The parts of a key after `wow`: dashed words, and the names of stores and aggregates."""


@dataclass(frozen=True)
class KeySpec:
    """The declaration of one setting."""

    attribute: str
    value_type: Any
    """Its type, without `| None`."""
    doc: str
    default: Any
    optional: bool
    """Whether it may be unset."""
    positive: bool
    matches: Matches | None

    @property
    def required(self) -> bool:
        return self.default is MISSING


@dataclass(frozen=True)
class TableSpec:
    """The declaration of a nested table, such as `wow.query`."""

    attribute: str
    table_type: type[Properties]


@dataclass(frozen=True)
class NamedTablesSpec:
    """The declaration of any number of like tables, under names that the user chooses: `wow.stores`."""

    attribute: str
    table_type: type[Properties]


MemberSpec = KeySpec | TableSpec | NamedTablesSpec


def _members(table: type[Properties]) -> dict[str, MemberSpec]:
    """A table's keys and nested tables, by their dashed names and in the order of their declaration."""
    hints = get_type_hints(table, include_extras=True)
    found = (_member_spec(field.name, hints[field.name], field.default) for field in fields(table))
    return {member.attribute.replace("_", "-"): member for member in found if member}


# `_members`, cached. The cast is because mypy does not see that the class of a frozen dataclass is hashable.
members = cast(Callable[[type[Properties]], dict[str, MemberSpec]], cache(_members))


def _member_spec(attribute: str, hint: Any, default: Any) -> MemberSpec | None:
    """What an attribute declares, or None if it is not a setting."""
    annotation, *marks = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    if _is_table(annotation):
        return TableSpec(attribute, annotation)
    if get_origin(annotation) is Mapping and _is_table(get_args(annotation)[1]):
        return NamedTablesSpec(attribute, get_args(annotation)[1])
    doc = next((mark.text for mark in marks if isinstance(mark, Doc)), None)
    if doc is None:
        return None
    optional = get_origin(annotation) in (Union, UnionType)
    if optional:
        annotation = reduce(or_, (each for each in get_args(annotation) if each is not NoneType))
    matches = next((mark for mark in marks if isinstance(mark, Matches)), None)
    return KeySpec(attribute, annotation, doc, default, optional, Positive in marks, matches)


def _is_table(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Properties)


def key_paths(
    table: type[Properties], names: Callable[[str], Iterable[str]], prefix: KeyPath = ()
) -> Iterator[KeyPath]:
    """The path of every key beneath a table. `names` gives the names under `stores` and `aggregates`."""
    for word, member in members(table).items():
        match member:
            case KeySpec():
                yield (*prefix, word)
            case TableSpec(table_type=inner):
                yield from key_paths(inner, names, (*prefix, word))
            case NamedTablesSpec(table_type=inner):
                for name in names(word):
                    yield from key_paths(inner, names, (*prefix, word, name))


def dotted(path: KeyPath) -> str:
    """A key as TOML writes it, such as `wow.aggregates."shop.order".tenant`."""
    return ".".join(f'"{part}"' if "." in part else part for part in ("wow", *path))
