"""Decides which field of an index holds each value of a schema. Writing and querying both follow it.

An object's members are flattened into fields side by side. A list or a map is a `nested` field, with a nested
document for each element or entry. The layout depends only on what a generation's id depends on, so every
process works out the same one.
"""

import re
from collections import deque
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256
from typing import Final, NamedTuple

from wowquery.spi.plan import Entry, Link, Step
from wowquery.spi.store import Either, ListOf, MapOf, Object, Scalar, Schema, Shape
from wowquery.stores.shared.encoding import short_digest
from wowquery.stores.shared.keys import members_of

# Limits that keep a document and a mapping within the server's own.
MAX_TEXT_LENGTH: Final = 8000
"""Characters of text that stay under a term's 32,766 bytes. Longer text is truncated to one more than this,
so that it equals no text that is whole."""
MAX_ELEMENTS: Final = 10_000
"""List elements and map entries in one document."""
MAX_FIELDS: Final = 1000
MAX_LISTS: Final = 100
"""Lists and maps in one mapping."""
MAX_INNER_LISTS: Final = 24
"""Lists and maps inside another. Elasticsearch lets an index have 50 nested fields that hold others."""
MAX_NESTING: Final = 6
"""How deep lists and maps are mapped inside each other."""

# The fields that every index has, whatever its schema.
KIND: Final = "kind"
"""`snapshot`, `events` or `SET_ASIDE`. Bookkeeping documents and erased ones have no kind."""
SET_ASIDE: Final = "set-aside"
AGGREGATE: Final = "aggregate"
"""A digest of the aggregate's key."""
POSITION: Final = "position"
"""The log position of the commit that the row was made from."""
RECORD: Final = "record"
"""The record as finished JSON."""
KEYS: Final = "keys"
"""All the record's keys as MessagePack, for queries that are finished in this process."""
WORDS: Final = "words"
"""The search tokens of the record's `Text()` fields."""
STATE: Final = "state"
"""The JSON value of a bookkeeping document, such as the checkpoint."""
CLOCK: Final = "clock"
"""A date that no document has, through which the server is asked for its time."""
TRUNCATED: Final = "cut"
"""The paths of the fields that do not hold all of this record's value: long text, and lists left out."""
WHOLE_RECORD: Final = "*"
"""A value of `TRUNCATED`: the record was too large, and only the fields outside lists and maps are there."""
PRESENT: Final = "has"
"""The names of the objects, lists and maps that are not null. An optional member that is there but null is
named too, with a `?` after it."""
ELEMENT_LABEL: Final = "at"
"""In a nested document: the element's position in its list, or the entry's name in its map."""

# Suffixes of the second field that some scalars have.
FOLDED: Final = "_folded"
"""Text with its case folded."""
RANK: Final = "_rung"
"""A decimal as an integer of the same order. See `documents.decimal_rank`."""

_MAX_LABEL_LENGTH = 200


@dataclass(eq=False)
class MappedValue:
    """One node of a layout: a scalar, object, list or map of the schema, and the field that holds it.

    `name` is the field's name in its own document, top-level or nested, and `path` is its full name in a
    query. `type` is `None` unless it is a scalar.
    """

    shape: Shape
    prefix: str
    """The path of the nested field that it is in, with a dot after it. It is empty at the top level."""
    name: str
    members: dict[str, "MappedValue"] = field(default_factory=dict)
    """An object's mapped members: none of a recursive object, nor any past the limits."""
    element: "MappedValue | None" = None
    """A list's element or a map's value, if that is mapped."""

    def __post_init__(self) -> None:
        self.path = self.prefix + self.name
        self.type = self.shape.type if isinstance(self.shape, Scalar) else None


class NestedStep(NamedTuple):
    """A step into one element of the list, or one entry of the map, at `path`."""

    path: str
    label: str


class FieldRoute(NamedTuple):
    """How a query reaches a value: the nested documents to step into, and the value's field there."""

    nested_steps: tuple[NestedStep, ...]
    mapped: MappedValue


def element_label(name: str | int) -> str:
    """What `ELEMENT_LABEL` holds for a position or a name.

    A long name is shortened and given a digest, which makes it longer than any that is kept whole.
    """
    text = str(name)
    return (
        text
        if len(text) <= _MAX_LABEL_LENGTH
        else text[:_MAX_LABEL_LENGTH] + sha256(text.encode()).hexdigest()
    )


@lru_cache(maxsize=1024)
def find_route(start: MappedValue, steps: tuple[Step, ...]) -> FieldRoute | None:
    """Follow a field's steps from `start`. Returns `None` if that field is not mapped."""
    mapped: MappedValue | None = start
    nested_steps: tuple[NestedStep, ...] = ()
    for step in steps:
        if mapped is None:
            break
        if isinstance(step, str):
            mapped = mapped.members.get(step)
        else:
            assert not isinstance(step, Link)
            nested_steps += (
                NestedStep(mapped.path, element_label(step.name if isinstance(step, Entry) else step)),
            )
            mapped = mapped.element
    return None if mapped is None else FieldRoute(nested_steps, mapped)


def lay_out(schema: Schema) -> MappedValue:
    """Work out a schema's layout, and return its root.

    It goes breadth first, so that what the limits leave out is what lies deepest.
    """
    root = MappedValue(schema.root, "", "value")
    waiting: deque[tuple[MappedValue, tuple[str, ...]]] = deque([(root, ())])
    fields, lists, inner_lists = MAX_FIELDS, MAX_LISTS, MAX_INNER_LISTS
    while waiting:
        mapped, steps = waiting.popleft()
        shape = mapped.shape
        depth = mapped.prefix.count(".")
        if isinstance(shape, ListOf | MapOf):
            if not lists or fields <= 0 or depth >= MAX_NESTING or (depth and not inner_lists):
                continue
            inner_lists -= depth > 0
            inner = shape.element if isinstance(shape, ListOf) else shape.value
            mapped.element = MappedValue(inner, f"{mapped.path}.", "value")
            waiting.append((mapped.element, ()))
            fields, lists = fields - 3 - _field_count(inner), lists - 1
        elif isinstance(shape, Either) or (isinstance(shape, Object) and not shape.recursive):
            for name, member in sorted(members_of(shape).items()):
                if fields > 0:
                    mapped.members[name] = MappedValue(member, mapped.prefix, _field_name((*steps, name)))
                    waiting.append((mapped.members[name], (*steps, name)))
                    fields -= _field_count(member)
    return root


def _field_count(shape: Shape) -> int:
    return (2 if shape.type in ("text", "decimal") else 1) if isinstance(shape, Scalar) else 0


def _field_name(steps: tuple[str, ...]) -> str:
    return f"{re.sub('[^A-Za-z0-9]', '_', '_'.join(steps))[-40:].lstrip('_')}_{short_digest(*steps)}"
