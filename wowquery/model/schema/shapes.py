"""What planners and stores know of one kind of record.

The shapes of stored values, as read off users' types.

Beside its JSON, a record has *keys*: a document of the same structure in which each value is replaced by
the one form that it is compared in. Each shape says what its key is. A null's key is `None`, and a missing
value has no entry.

Walks over shapes.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal, TypeAlias

from wowquery.model.markers import EpochUnit, Sensitive

RecordKind: TypeAlias = Literal["snapshot", "events", "dataset"]


ValueType: TypeAlias = Literal[
    "text", "uuid", "boolean", "integer", "float", "decimal", "instant", "date", "time", "duration"
]
Path: TypeAlias = tuple[str, ...]
"""Names of fields. The elements of a list or a dict add none."""
Key: TypeAlias = str | bool | int | float | Decimal


@dataclass(frozen=True, eq=False, kw_only=True)
class ShapeFlags:
    nullable: bool = False
    optional: bool = False
    """May be missing from an object that is there, because only some classes of a union declare it."""
    sensitive: Sensitive | None = None
    """The mark on this shape itself. It covers all beneath it."""


@dataclass(frozen=True, eq=False)
class Scalar(ShapeFlags):
    """Its key is the value itself for text, booleans, integers, floats and decimals, and otherwise:

    uuid: lower-case text with hyphens. instant: microseconds since the epoch. date: days since the epoch.
    time: microseconds since midnight. duration: microseconds. An enum is its value.
    """

    type: ValueType
    enum: tuple[Key, ...] | None = None
    epoch: EpochUnit | None = None
    searchable: bool = False
    millis: bool = False
    """An instant that the record spells as epoch milliseconds, as the system times are."""
    identifier: bool = False
    """Text that may be given as an integer, as ids, tenants and owners may."""
    any_digits: bool = False
    """A decimal that something else wrote, and so may be longer than those that an append accepts."""


@dataclass(frozen=True, eq=False)
class Object(ShapeFlags):
    """Its key is a dict by member name. A union of classes is one object with all their members."""

    members: Mapping[str, "Shape"]
    recursive: bool = False
    """Refers back to an object that holds it, so a walk of the whole shape stops here."""


@dataclass(frozen=True, eq=False)
class ListOf(ShapeFlags):
    """A list, tuple or set. Its key is a list."""

    element: "Shape"


@dataclass(frozen=True, eq=False)
class MapOf(ShapeFlags):
    """Its key is a dict, whose names are users' text."""

    value: "Shape"


@dataclass(frozen=True, eq=False)
class Either(ShapeFlags):
    """A value of one of several shapes. Its key is a dict with one entry: `{option's name: its key}`.

    The names are value types, `object`, `list`, `map` or `opaque`. They are in the keys alone, never in the
    record or in a user's path, so a store treats this as it does an object.
    """

    options: Mapping[str, "Shape"]


@dataclass(frozen=True, eq=False)
class Opaque(ShapeFlags):
    """Stored and returned, but not queried. Its key is `True`."""


Shape: TypeAlias = Scalar | Object | ListOf | MapOf | Either | Opaque


@dataclass(frozen=True, eq=False)
class Schema:
    model: str
    kind: RecordKind
    root: Object
    key: tuple[str, ...]
    """The members that identify a record, in order. Empty for a dataset with no identity."""
    indexes: tuple[tuple[str, ...], ...] = ()
    """Declared indexes, as paths. A store leads each with the tenant and ends it with the key."""
    former_names: Mapping[str, str] = field(default_factory=dict)
    """Paths that queries may still use, and the path that each means now."""


def child_shapes(shape: Shape) -> list[Shape]:
    match shape:
        case Object(named) | Either(named):
            return list(named.values())
        case ListOf(inner) | MapOf(inner):
            return [inner]
    return []


def reachable(shape: Shape, enters: Callable[[Shape], bool] = lambda part: True) -> Iterator[Shape]:
    """The shape and all that a value of it may hold, through recursive references too."""
    pending, seen = [shape], {shape}
    while pending:
        yield (current := pending.pop())
        fresh = [part for part in child_shapes(current) if part not in seen and enters(part)]
        seen.update(fresh)
        pending += fresh


def walk(shape: Shape, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Shape]]:
    """Each shape with the members' names that lead to it. It stops at a recursive reference."""
    yield path, shape
    if not isinstance(shape, Object):
        for part in child_shapes(shape):
            yield from walk(part, path)
    elif not shape.recursive:
        for name, member in shape.members.items():
            yield from walk(member, (*path, name))
