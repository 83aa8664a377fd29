"""Keeps the named zones of datetimes, for which their JSON has only an offset.

The names are stored beside the JSON, as a tree of its shape, so that the JSON stays RFC 3339. To read both,
each name is first written into its datetime, as in `2025-03-25T09:00:00+01:00[Europe/Paris]`.

Keeps which fields of a pydantic event were left to their defaults, for `exclude_unset`.

The log has such a field's value, so that a later change of the default does not change history. The names are
stored beside the JSON, as a tree of its shape. To read both, each object's names are first written into it.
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
"""Takes what a writer gave for a value, and whether to refuse a zone that cannot be kept."""


def holds_instants(shape: Shape) -> bool:
    """Whether it has a datetime of the user's, as the system times are not."""
    return any(isinstance(it, Scalar) and it.type == "instant" and not it.millis for it in reachable(shape))


def zone_finder(shape: Shape) -> FindZones | None:
    """Compile the search for a value's zones, which looks only where a datetime may be."""
    if not holds_instants(shape):
        return None
    match shape:
        case Object(members, recursive=False):
            finders = [(name, find) for name, member in members.items() if (find := zone_finder(member))]
            return lambda plain, strict: _in_members(plain, strict, finders)
        case ListOf(inner) | MapOf(inner) if find := zone_finder(inner):
            return lambda plain, strict: _in_each(plain, strict, find)
    return _anywhere


def _in_members(plain: Any, strict: bool, finders: list[tuple[str, FindZones]]) -> Zones:
    zones = {}
    for name, find in finders if type(plain) is dict else ():
        try:
            if found := find(plain.get(name), strict):
                zones[name] = found
        except InvalidValue as refusal:
            raise refusal.prefixed(name) from None
    return zones or None


def _in_each(plain: Any, strict: bool, find: FindZones) -> Zones:
    entries = plain.items() if type(plain) is dict else enumerate(plain) if type(plain) is list else ()
    return {str(step): found for step, each in entries if (found := find(each, strict))} or None


def _anywhere(plain: Any, strict: bool) -> Zones:
    if type(plain) is not datetime:
        return _in_each(plain, strict, _anywhere)
    if plain.tzinfo is None or type(plain.tzinfo) is timezone:
        return None
    name = zone_name(plain)
    if name is None and strict and _changes_offset(plain):
        raise InvalidValue("has a zone with daylight saving time, but no IANA name to store: use ZoneInfo")
    return name


def zone_name(value: datetime) -> str | None:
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
    """A mask may have taken a datetime, or all that held it, out of the document."""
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
    """Read what `with_zones` wrote. The instant stays as it was stored, even if the zone's rules changed."""
    spelt, _, name = text.partition("[")
    if not name or (zone := _zone(name[:-1])) is None:
        return msgspec.convert(spelt, datetime)
    instant = datetime.fromisoformat(spelt)
    # Converting would move a time that the clocks skip, so the same time of day is tried first.
    if zone.utcoffset(instant) == instant.utcoffset():
        return datetime.combine(instant, instant.time(), zone)
    return instant.astimezone(zone)


UNSET_FIELDS: Final = "(unset)"
"""The member that lists an object's unset fields. A writer gives them as a tuple, which no value is."""

Unset: TypeAlias = dict[str, Any]
"""By member, key or position, down to lists of names."""


def take_unset(plain: Any) -> Unset:
    """Take the lists out of what a writer gave."""
    if type(plain) is list:
        return {str(number): inner for number, each in enumerate(plain) if (inner := take_unset(each))}
    if type(plain) is not dict:
        return {}
    unset: Unset = {name: inner for name, each in plain.items() if (inner := take_unset(each))}
    if type(plain.get(UNSET_FIELDS)) is tuple:
        unset[UNSET_FIELDS] = list(plain.pop(UNSET_FIELDS))
    return unset


def with_side_data(json: bytes, zones: Zones, unset: Unset | None) -> bytes:
    """The JSON with what is stored beside it written in, as an annotated `Reading` takes it."""
    json = with_unset(json, unset) if unset else json
    return with_zones(json, zones) if zones else json


def with_unset(json: bytes, unset: Unset) -> bytes:
    """The JSON with the lists in it."""
    document = decode_json(json)
    _insert_unset(document, unset)
    return encode_json(document)


def _insert_unset(document: Any, unset: Unset) -> None:
    for step, inner in unset.items():
        if type(inner) is list:
            document[step] = inner
        else:
            _insert_unset(document[int(step) if type(document) is list else step], inner)
