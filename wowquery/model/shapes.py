"""The shapes of stored values, as read off users' types.

Beside its JSON, a record has *keys*: a document of the same structure in which each value is replaced by
the one form that it is compared in. Each shape says what its key is. A null's key is `None`, and a missing
value has no entry.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, TypeAlias

from wowquery.model.markers import EpochUnit, Sensitive

ValueType: TypeAlias = Literal[
    "text", "uuid", "boolean", "integer", "float", "decimal", "instant", "date", "time", "duration"
]
Key: TypeAlias = str | bool | int | float | Decimal


@dataclass(frozen=True, eq=False, kw_only=True)
class Marked:
    nullable: bool = False
    optional: bool = False
    """May be missing from an object that is there, because only some classes of a union declare it."""
    sensitive: Sensitive | None = None
    """The mark on this shape itself. It covers all beneath it."""


@dataclass(frozen=True, eq=False)
class Scalar(Marked):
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
class Object(Marked):
    """Its key is a dict by member name. A union of classes is one object with all their members."""

    members: Mapping[str, "Shape"]
    recursive: bool = False
    """Refers back to an object that holds it, so a walk of the whole shape stops here."""


@dataclass(frozen=True, eq=False)
class ListOf(Marked):
    """A list, tuple or set. Its key is a list."""

    element: "Shape"


@dataclass(frozen=True, eq=False)
class MapOf(Marked):
    """Its key is a dict, whose names are users' text."""

    value: "Shape"


@dataclass(frozen=True, eq=False)
class Either(Marked):
    """A value of one of several shapes. Its key is a dict with one entry: `{option's name: its key}`.

    The names are value types, `object`, `list`, `map` or `opaque`. They are in the keys alone, never in the
    record or in a user's path, so a store treats this as it does an object.
    """

    options: Mapping[str, "Shape"]


@dataclass(frozen=True, eq=False)
class Opaque(Marked):
    """Stored and returned, but not queried. Its key is `True`."""


Shape: TypeAlias = Scalar | Object | ListOf | MapOf | Either | Opaque
