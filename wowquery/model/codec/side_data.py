"""Side data: two things about a value that are stored beside its JSON, each as a tree of the same structure.

*Zones* are the names of its datetimes' time zones, for which RFC 3339 has only an offset. *Unset* lists the
fields of a pydantic event that were left to their defaults, for `exclude_unset`. The JSON has such a field's
value, so that a later change of the default does not change history.

To decode a value, `with_side_data` first writes both into its JSON: a datetime becomes
`2025-03-25T09:00:00+01:00[Europe/Paris]`, and an object gets a member that lists its unset fields.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from functools import lru_cache
from typing import Any, Final, TypeAlias
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from wowquery.model.codec.exact import decode_json, encode_json
from wowquery.model.schema.shapes import ListOf, MapOf, Object, Scalar, Shape, reachable
from wowquery.model.value_errors import InvalidValue

Zones: TypeAlias = Any
"""A zone's name, or a dict of these by member, key or position. `None` for a value that has none."""
FindZones: TypeAlias = Callable[[Any, bool], Zones]
"""Takes an encoder's data for a value, and whether to refuse a zone that cannot be kept."""

UNSET_FIELDS: Final = "(unset)"
"""The member that lists an object's unset fields. An encoder gives them as a tuple, which no value is."""

Unset: TypeAlias = dict[str, Any]
"""Dicts by member, key or position, down to lists of the names of unset fields."""


def with_side_data(json: bytes, zones: Zones, unset: Unset | None) -> bytes:
    """The JSON with its zones and unset fields written in, for a decoder that `has_side_data`."""
    json = with_unset(json, unset) if unset else json
    return with_zones(json, zones) if zones else json


def holds_instants(shape: Shape) -> bool:
    """Whether a shape has any datetime of the application's. The times of commits do not count."""
    return any(isinstance(it, Scalar) and it.type == "instant" and not it.millis for it in reachable(shape))


def zone_finder(shape: Shape) -> FindZones | None:
    """Compile a search for a value's zones that looks only where a datetime may be, if one may."""
    if not holds_instants(shape):
        return None
    match shape:
        case Object(members, recursive=False):
            finders = [(name, find) for name, member in members.items() if (find := zone_finder(member))]
            return lambda data, strict: _zones_in_members(data, strict, finders)
        case ListOf(inner) | MapOf(inner) if find := zone_finder(inner):
            return lambda data, strict: _zones_in_elements(data, strict, find)
    return _zones_anywhere


def _zones_in_members(data: Any, strict: bool, finders: list[tuple[str, FindZones]]) -> Zones:
    zones = {}
    for name, find in finders if type(data) is dict else ():
        try:
            if found := find(data.get(name), strict):
                zones[name] = found
        except InvalidValue as invalid:
            raise invalid.prefixed(name) from None
    return zones or None


def _zones_in_elements(data: Any, strict: bool, find: FindZones) -> Zones:
    entries = data.items() if type(data) is dict else enumerate(data) if type(data) is list else ()
    return {str(step): found for step, each in entries if (found := find(each, strict))} or None


def _zones_anywhere(data: Any, strict: bool) -> Zones:
    if type(data) is not datetime:
        return _zones_in_elements(data, strict, _zones_anywhere)
    if data.tzinfo is None or type(data.tzinfo) is timezone:
        return None
    name = zone_name(data)
    if name is None and strict and _changes_offset(data):
        raise InvalidValue("has a zone with daylight saving time, but no IANA name to store: use ZoneInfo")
    return name


def zone_name(value: datetime) -> str | None:
    """The IANA name of a datetime's zone, if it has one that can be loaded."""
    name = getattr(value.tzinfo, "key", None)
    return name if isinstance(name, str) and _zone(name) else None


def _changes_offset(value: datetime) -> bool:
    return value.replace(month=1, day=15).utcoffset() != value.replace(month=7, day=15).utcoffset()


@lru_cache(1024)
def _zone(name: str) -> ZoneInfo | None:
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(name)
    return None


def with_zones(json: bytes, zones: Zones) -> bytes:
    """The JSON with each zone's name in its datetime."""
    holder = [decode_json(json)]
    _insert_zones(holder, {"0": zones})
    return encode_json(holder[0])


def _insert_zones(document: Any, zones: dict[str, Zones]) -> None:
    """Add the zones in place. A mask may have taken a datetime, or all that held it, out of the document."""
    is_list = type(document) is list
    for name, inner in zones.items():
        step = int(name) if is_list else name
        part = document[step] if is_list else document.get(step)
        if type(inner) is not str:
            if part is not None:
                _insert_zones(part, inner)
        elif part is not None:
            document[step] = f"{part}[{inner}]"


def zoned_instant(text: str) -> datetime:
    """Parse a datetime that `with_zones` wrote. The instant stays, even if the zone's rules changed."""
    timestamp, _, name = text.partition("[")
    if not name or (zone := _zone(name[:-1])) is None:
        return msgspec.convert(timestamp, datetime)
    instant = datetime.fromisoformat(timestamp)
    # Converting would move a time that the clocks skip, so the same time of day is tried first.
    if zone.utcoffset(instant) == instant.utcoffset():
        return datetime.combine(instant, instant.time(), zone)
    return instant.astimezone(zone)


def take_unset(data: Any) -> Unset:
    """Remove the lists of unset fields from a sparse encoder's data, and return them as a tree."""
    if type(data) is list:
        return {str(number): inner for number, each in enumerate(data) if (inner := take_unset(each))}
    if type(data) is not dict:
        return {}
    unset: Unset = {name: inner for name, each in data.items() if (inner := take_unset(each))}
    if type(data.get(UNSET_FIELDS)) is tuple:
        unset[UNSET_FIELDS] = list(data.pop(UNSET_FIELDS))
    return unset


def with_unset(json: bytes, unset: Unset) -> bytes:
    """The JSON with the list of unset fields in each object that has any."""
    document = decode_json(json)
    _insert_unset(document, unset)
    return encode_json(document)


def _insert_unset(document: Any, unset: Unset) -> None:
    for step, inner in unset.items():
        if type(inner) is list:
            document[step] = inner
        else:
            _insert_unset(document[int(step) if type(document) is list else step], inner)
