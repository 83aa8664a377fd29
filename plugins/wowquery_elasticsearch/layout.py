"""Where a schema's values lie in a document. It depends only on what a generation's id does."""

import re
from collections import deque
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256
from typing import Final, NamedTuple

from wowquery.spi.plan import Entry, Step
from wowquery.spi.store import Either, ListOf, MapOf, Object, Scalar, Schema, Shape
from wowquery.stores.shared.encoding import short_digest
from wowquery.stores.shared.keys import members_of

LONGEST_TEXT: Final = 8000
"""Characters, which stay under the 32,766 bytes of a term. Of longer text one more is kept."""
MOST_ELEMENTS: Final = 10_000
MOST_FIELDS: Final = 1000
MOST_LISTS: Final = 100
MOST_INNER_LISTS: Final = 24
"""Those within another. Elasticsearch lets an index have 50 that hold others."""
DEEPEST: Final = 6
"""Lists and maps within each other."""

KIND: Final = "kind"
"""`snapshot`, `events` or `SET_ASIDE`. A document without it is no record."""
SET_ASIDE: Final = "set-aside"
AGGREGATE: Final = "aggregate"
POSITION: Final = "position"
RECORD: Final = "record"
KEYS: Final = "keys"
WORDS: Final = "words"
STATE: Final = "state"
CLOCK: Final = "clock"
"""A date that no document has, through which the server tells its time."""
CUT: Final = "cut"
"""The paths of the fields that do not hold all of this record's value."""
EVERYTHING: Final = "*"
"""In `CUT`: the record was too large, and only the fields outside lists and maps are there."""
HAS: Final = "has"
"""The objects, lists and maps that are not null, and with a `?` the optional members that are."""
AT: Final = "at"
"""An element's position, or an entry's name."""
FOLDED: Final = "_folded"
RUNG: Final = "_rung"

_LONGEST_NAME = 200


@dataclass(eq=False)
class Place:
    """A value at one level: the document, or an element of a list or map, which is a nested document."""

    shape: Shape
    level: str
    """The start of the paths at its level."""
    name: str
    members: dict[str, "Place"] = field(default_factory=dict)
    """Those that are mapped: none of a recursive object, nor any past the limits."""
    element: "Place | None" = None

    def __post_init__(self) -> None:
        self.path = self.level + self.name
        self.type = self.shape.type if isinstance(self.shape, Scalar) else None


class Hop(NamedTuple):
    """Into one element of a list, or one entry of a map."""

    path: str
    at: str


class Route(NamedTuple):
    hops: tuple[Hop, ...]
    place: Place


def at(name: str | int) -> str:
    """What `AT` holds. A digest makes a name longer than any that is kept whole."""
    text = str(name)
    return text if len(text) <= _LONGEST_NAME else text[:_LONGEST_NAME] + sha256(text.encode()).hexdigest()


@lru_cache(maxsize=1024)
def route(start: Place, steps: tuple[Step, ...]) -> Route | None:
    """`None` if the way is not mapped."""
    place: Place | None = start
    hops: tuple[Hop, ...] = ()
    for step in steps:
        if place is None:
            break
        if isinstance(step, str):
            place = place.members.get(step)
        else:
            hops += (Hop(place.path, at(step.name if isinstance(step, Entry) else step)),)
            place = place.element
    return None if place is None else Route(hops, place)


def lay_out(schema: Schema) -> Place:
    """Breadth first, so that what the limits leave out is what lies deepest."""
    root = Place(schema.root, "", "value")
    waiting: deque[tuple[Place, tuple[str, ...]]] = deque([(root, ())])
    fields, lists, inner_lists = MOST_FIELDS, MOST_LISTS, MOST_INNER_LISTS
    while waiting:
        place, steps = waiting.popleft()
        shape = place.shape
        depth = place.level.count(".")
        if isinstance(shape, ListOf | MapOf):
            if not lists or fields <= 0 or depth >= DEEPEST or (depth and not inner_lists):
                continue
            inner_lists -= depth > 0
            inner = shape.element if isinstance(shape, ListOf) else shape.value
            place.element = Place(inner, f"{place.path}.", "value")
            waiting.append((place.element, ()))
            fields, lists = fields - 3 - _fields_for(inner), lists - 1
        elif isinstance(shape, Either) or (isinstance(shape, Object) and not shape.recursive):
            for name, member in sorted(members_of(shape).items()):
                if fields > 0:
                    place.members[name] = Place(member, place.level, _name((*steps, name)))
                    waiting.append((place.members[name], (*steps, name)))
                    fields -= _fields_for(member)
    return root


def _fields_for(shape: Shape) -> int:
    return (2 if shape.type in ("text", "decimal") else 1) if isinstance(shape, Scalar) else 0


def _name(steps: tuple[str, ...]) -> str:
    return f"{re.sub('[^A-Za-z0-9]', '_', '_'.join(steps))[-40:].lstrip('_')}_{short_digest(*steps)}"
