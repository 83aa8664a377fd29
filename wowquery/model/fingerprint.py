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


def fingerprints(
    revision: int, snapshots: Schema, events: Schema, classes: Sequence[EventClass]
) -> tuple[str, str]:
    """Of the snapshots, and of the event records, which the state's type has no part in.

    Left out are indexes, masks, the order of fields, and where the classes are defined.
    """
    shared = {
        # So that a process of format 1 never takes a generation that is being built for its own.
        "format": 2,
        "revision": revision,
        "events": {
            each.name: [each.history.revision, _described(Shaping().shape([each.declared]))]
            for each in classes
        },
    }
    state = _described(snapshots.root.members["state"])
    return _digest(shared | {"state": state}, snapshots), _digest(shared, events)


def _digest(described: dict[str, Any], schema: Schema) -> str:
    described = described | {"searched": sorted(searchable_paths(schema))}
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
