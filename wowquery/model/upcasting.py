"""Runs an upcast on plain JSON, and carries a stored event's zones and unset fields over to its result."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from wowquery.model.exact import decode_json, encode_json
from wowquery.model.shapes import Either, ListOf, MapOf, Object, Scalar, Shape
from wowquery.model.unset import UNSET_FIELDS, Unset
from wowquery.model.zones import Zones, zone_name

Upcast: TypeAlias = Callable[[dict[str, Any], int], Any]
"""Gives a body, a declared event, or a list of those."""


class Stored(NamedTuple):
    """A stored body or a part of one, decoded, with what is kept beside it."""

    value: Any
    zones: Zones
    unset: Unset | None

    def at(self, step: object) -> "Stored":
        return Stored(_part(self.value, step), _part(self.zones, str(step)), _part(self.unset, str(step)))


def upcast_event(
    upcast: Upcast, json: bytes, revision: int, zones: Zones, unset: Unset | None, shape: Shape
) -> list[Any]:
    """The events that the upcast gives, and its bodies as the JSON that an annotated `Reading` takes.

    `shape` is the current class's.
    """
    result = upcast(decode_json(json), revision)
    stored = Stored(decode_json(json) if zones or unset else None, zones, unset)
    moved = dict(_zoned_texts(stored))
    return [
        encode_json(_annotated(dict(each), shape, stored, moved)) if isinstance(each, Mapping) else each
        for each in (result if type(result) in (list, tuple) or isinstance(result, Iterator) else [result])
    ]


def _annotated(value: Any, shape: Shape | None, stored: Stored, moved: Mapping[str, str]) -> Any:
    """A datetime that has moved is known by its text. A field that the upcast changed counts as set."""
    match shape, value:
        case Scalar(type="instant"), str():
            zone = stored.zones if stored.value == value else moved.get(value)
            return f"{value}[{zone}]" if zone else value
        case Scalar(type="instant"), datetime() if zone := zone_name(value):
            return f"{value.isoformat()}[{zone}]"
        case Object(members), dict():
            fields = {it: _annotated(value[it], members.get(it), stored.at(it), moved) for it in value}
            if type(names := _part(stored.unset, UNSET_FIELDS)) is list:
                fields[UNSET_FIELDS] = [it for it in names if _part(value, it) == _part(stored.value, it)]
            return fields
        case MapOf(inner), dict():
            return {key: _annotated(each, inner, stored.at(key), moved) for key, each in value.items()}
        case ListOf(inner), list() | tuple():
            return [_annotated(each, inner, stored.at(n), moved) for n, each in enumerate(value)]
        case Either(options), _:
            for option in options.values():
                value = _annotated(value, option, stored, moved)
    return value


def _zoned_texts(stored: Stored) -> Iterator[tuple[str, str]]:
    if isinstance(stored.zones, str):
        yield stored.value, stored.zones
    else:
        for step in stored.zones or ():
            yield from _zoned_texts(stored.at(int(step) if isinstance(stored.value, list) else step))


def _part(whole: Any, step: Any) -> Any:
    with suppress(LookupError, TypeError):
        return whole[step] if isinstance(whole, dict | list) else None
    return None
