"""Names a generation by all that decides what its rows hold."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from wowquery.model.events import EventClass
from wowquery.model.schema import Schema
from wowquery.model.shapes import Either, ListOf, MapOf, Object, Opaque, Scalar, Shape
from wowquery.model.shaping import Shaping
from wowquery.model.text import searchable_paths


def fingerprint(revision: int, snapshots: Schema, events: Schema, classes: Sequence[EventClass]) -> str:
    """Left out are indexes, masks, the order of fields, and where the classes are defined."""
    described = {
        "revision": revision,
        "state": _described(snapshots.root.members["state"]),
        "events": {
            each.name: [each.history.revision, _described(Shaping().shape([each.declared]))]
            for each in classes
        },
        "searched": sorted(searchable_paths(snapshots) + searchable_paths(events)),
    }
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:12]


def _described(shape: Shape, holders: tuple[int, ...] = ()) -> list[Any]:
    what: Any
    match shape:
        case Scalar():
            what = [shape.type, shape.enum and sorted(map(str, shape.enum))]
        case Object(members, recursive=True):
            what = holders.index(id(members))
        case Object(named) | Either(named):
            what = {name: _described(each, (*holders, id(named))) for name, each in named.items()}
        case ListOf(inner) | MapOf(inner):
            what = _described(inner, holders)
        case Opaque():
            what = None
    return [type(shape).__name__, shape.nullable, shape.optional, what]
