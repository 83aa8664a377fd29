"""Reads a few fields of a stored record, and skips the rest of its JSON."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, TypedDict

import msgspec

from wowquery.model.schema.shapes import Object, Shape
from wowquery.planning.context import RecordRules
from wowquery.planning.fields import ResolvedField, Segment


def partial_decoder(rules: RecordRules, fields: Iterable[ResolvedField]) -> msgspec.json.Decoder[Any]:
    """Returns a decoder from a record to dicts and lists that hold at least these fields."""
    # If stored values may not fit their types, no inner structure is assumed: each top-level member is kept.
    paths = [resolved.segments[: 1 if rules.unkeyed else None] for resolved in fields]
    return msgspec.json.Decoder(_partial_type(rules.schema.root, paths), float_hook=Decimal)


def _partial_type(shape: Shape, paths: Sequence[Sequence[Segment]]) -> Any:
    """Returns a type, for msgspec, that has only the members on these paths."""
    if not isinstance(shape, Object) or not all(paths):
        return Any
    members = {
        name: _partial_type(member, rest)
        for name, member in shape.members.items()
        if (rest := [path[1:] for path in paths if path[0] == name])
    }
    return TypedDict("Part", members, total=False) | None  # type: ignore[operator]
