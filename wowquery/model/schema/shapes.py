"""Shapes, which are the types of stored values as planners and stores see them, and the `Schema` of a record.

Beside its JSON, a record has *keys*: a document of the same structure in which each value is replaced by the
one form that it is compared in. Each shape says what its key is. A null's key is `None`, and a missing value
has no entry.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, TypeAlias

from wowquery.model.markers import EpochUnit, Sensitive

RecordKind: TypeAlias = Literal["snapshot", "events", "dataset"]


ValueType: TypeAlias = Literal[
    "text", "uuid", "boolean", "integer", "float", "decimal", "instant", "date", "time", "duration"
]
Path: TypeAlias = tuple[str, ...]
"""The names of the fields that lead to a value. The elements of a list or a dict add none."""
Route: TypeAlias = tuple[str | None, ...]
"""Steps through a record's keys: a name, or `None` for each element of a list or a dict."""
Key: TypeAlias = str | bool | int | float | Decimal
"""The form in which a store compares a scalar value."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ShapeFlags:
    """What every shape says of its value: whether it may be null or missing, and whether it is sensitive."""

    nullable: bool = False
    optional: bool = False
    """May be missing from an object that is there, because only some classes of a union declare it."""
    sensitive: Sensitive | None = None
    """How this shape itself is masked, if it is sensitive. That covers all beneath it."""


@dataclass(frozen=True, eq=False)
class Scalar(ShapeFlags):
    """The shape of a single value that can be compared, such as text, a number or a date.

    Its key is the value itself for text, booleans, integers, floats and decimals. For a uuid it is lower-case
    text with hyphens; for an instant, microseconds since the epoch; for a date, days since the epoch; for a
    time, microseconds since midnight; for a duration, microseconds. An enum is its value.
    """

    type: ValueType
    enum: tuple[Key, ...] | None = None
    epoch: EpochUnit | None = None
    searchable: bool = False
    millis: bool = False
    """An instant that the record holds as epoch milliseconds, as it does the times of commits."""
    identifier: bool = False
    """Text that may be given as an integer, as ids, tenants and owners may."""
    any_digits: bool = False
    """A decimal that something else wrote, and so may be longer than those that an append accepts."""


@dataclass(frozen=True, eq=False)
class Object(ShapeFlags):
    """The shape of a class with fields. Its key is a dict by member name.

    A union of classes is one object with all their members.
    """

    members: Mapping[str, "Shape"]
    recursive: bool = False
    """Refers back to an object that holds it, so a walk of the whole shape stops here."""


@dataclass(frozen=True, eq=False)
class ListOf(ShapeFlags):
    """The shape of a list, a tuple or a set. Its key is a list."""

    element: "Shape"


@dataclass(frozen=True, eq=False)
class MapOf(ShapeFlags):
    """The shape of a dict, whose names are data and not declared. Its key is a dict."""

    value: "Shape"


@dataclass(frozen=True, eq=False)
class Either(ShapeFlags):
    """The shape of a value that has one of several shapes. Its key is `{option's name: that option's key}`.

    The names are value types, `object`, `list`, `map` or `opaque`. They are in the keys alone, never in the
    record or in a user's path, so a store treats this as it does an object.
    """

    options: Mapping[str, "Shape"]


@dataclass(frozen=True, eq=False)
class Opaque(ShapeFlags):
    """The shape of `bytes` or `Any`, which are stored and returned, but not queried. Its key is `True`."""


Shape: TypeAlias = Scalar | Object | ListOf | MapOf | Either | Opaque


@dataclass(frozen=True)
class Reference:
    """A field that holds the id of an aggregate of the model `target`, as a `Ref` marker declares it."""

    name: str
    target: str
    path: str
    many: bool
    """Whether the field is a list or lies within one, so that a record may name several targets."""


@dataclass(frozen=True, eq=False)
class Schema:
    """The fields and indexes of one kind of record of one model. `root` is the shape of the whole record."""

    model: str
    kind: RecordKind
    root: Object
    key: tuple[str, ...]
    """The members that identify a record, in order. Empty for a dataset with no identity."""
    indexes: tuple[tuple[str, ...], ...] = ()
    """Declared indexes, as paths. A store leads each with the tenant and ends it with the key."""
    former_names: Mapping[str, str] = field(default_factory=dict)
    """Paths that queries may still use, and the path that each means now."""
    references: Mapping[str, Reference] = field(default_factory=dict)
    """By name. Only snapshots have any."""


def child_shapes(shape: Shape) -> list[Shape]:
    """The shapes that a shape holds directly."""
    match shape:
        case Object(named) | Either(named):
            return list(named.values())
        case ListOf(inner) | MapOf(inner):
            return [inner]
    return []


def reachable(shape: Shape, enters: Callable[[Shape], bool] = lambda part: True) -> Iterator[Shape]:
    """The shape and all that a value of it may hold, each once, through recursive references too.

    A shape for which `enters` is false is left out, with all beneath it.
    """
    pending, seen = [shape], {shape}
    while pending:
        yield (current := pending.pop())
        fresh = [part for part in child_shapes(current) if part not in seen and enters(part)]
        seen.update(fresh)
        pending += fresh


def walk(shape: Shape, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Shape]]:
    """Each shape at or beneath this one, with its path. It stops at a recursive reference."""
    yield path, shape
    if not isinstance(shape, Object):
        for part in child_shapes(shape):
            yield from walk(part, path)
    elif not shape.recursive:
        for name, member in shape.members.items():
            yield from walk(member, (*path, name))


def scalar_routes(
    shape: Shape, enters: Callable[[Shape], bool] = lambda part: True, path: Path = (), route: Route = ()
) -> Iterator[tuple[Path, Route, Scalar]]:
    """Each scalar at or beneath a shape, with its path and its route. `enters` is as for `reachable`."""
    if not enters(shape):
        return
    match shape:
        case Scalar():
            yield path, route, shape
        case Object(members, recursive=False):
            for name, member in members.items():
                yield from scalar_routes(member, enters, (*path, name), (*route, name))
        case ListOf(inner) | MapOf(inner):
            yield from scalar_routes(inner, enters, path, (*route, None))
        case Either(options):
            for name, option in options.items():
                yield from scalar_routes(option, enters, path, (*route, name))


def values_at(route: Route, keys: Mapping[str, Any]) -> list[Any]:
    """The values that a route leads to in a record's keys, without the nulls."""
    found: list[Any] = [keys]
    for step in route:
        if step is None:
            found = [each for many in found for each in (many.values() if isinstance(many, dict) else many)]
        else:
            found = [holder.get(step) for holder in found]
        found = [each for each in found if each is not None]
    return found
