"""Keeps the named zones of datetimes, for which their JSON has only an offset.

The names are stored beside the JSON, as a tree of its shape, so that the JSON stays RFC 3339. To read both,
each name is first written into its datetime, as in `2025-03-25T09:00:00+01:00[Europe/Paris]`.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from wowquery.model.exact import decode_json, encode_json
from wowquery.model.refusal import Refusal
from wowquery.model.shapes import ListOf, MapOf, Object, Scalar, Shape
from wowquery.model.walking import reachable

Zones: TypeAlias = Any
"""A zone's name, or a dict of these by member, key or position. `None` for a value that has none."""
Find: TypeAlias = Callable[[Any, bool], Zones]
"""Takes what a writer gave for a value, and whether to refuse a zone that cannot be kept."""


@dataclass(frozen=True)
class InUtc(tzinfo):
    """UTC, for a datetime whose offset JSON cannot spell. `key` names the zone that it had."""

    key: str | None

    def utcoffset(self, _: datetime | None) -> timedelta:
        return timedelta(0)

    def dst(self, _: datetime | None) -> None:
        return None

    def tzname(self, _: datetime | None) -> str:
        return "UTC"


class ZonedText(str):
    """A datetime's text for an upcast, which keeps its zone wherever the upcast moves it."""

    zone: str


def holds_instants(shape: Shape) -> bool:
    """Whether it has a datetime of the user's, as the system times are not."""
    return any(isinstance(it, Scalar) and it.type == "instant" and not it.millis for it in reachable(shape))


def finder(shape: Shape) -> Find | None:
    """Compile the search for a value's zones, which looks only where a datetime may be."""
    if not holds_instants(shape):
        return None
    match shape:
        case Object(members, recursive=False):
            finders = [(name, find) for name, member in members.items() if (find := finder(member))]
            return lambda plain, strict: _in_members(plain, strict, finders)
        case ListOf(inner) | MapOf(inner) if find := finder(inner):
            return lambda plain, strict: _in_each(plain, strict, find)
    return _anywhere


def _in_members(plain: Any, strict: bool, finders: list[tuple[str, Find]]) -> Zones:
    zones = {}
    for name, find in finders if type(plain) is dict else ():
        try:
            if found := find(plain.get(name), strict):
                zones[name] = found
        except Refusal as refusal:
            raise refusal.beneath(name) from None
    return zones or None


def _in_each(plain: Any, strict: bool, find: Find) -> Zones:
    entries = plain.items() if type(plain) is dict else enumerate(plain) if type(plain) is list else ()
    return {str(step): found for step, each in entries if (found := find(each, strict))} or None


def _anywhere(plain: Any, strict: bool) -> Zones:
    if type(plain) is not datetime:
        return _in_each(plain, strict, _anywhere)
    if plain.tzinfo is None or type(plain.tzinfo) is timezone:
        return None
    name = _name_of(plain)
    if name is None and strict and _changes_offset(plain):
        raise Refusal("has a zone with daylight saving time, but no IANA name to store: use ZoneInfo")
    return name


def _name_of(value: datetime) -> str | None:
    name = getattr(value.tzinfo, "key", None)
    return name if isinstance(name, str) and _zone(name) else None


def _changes_offset(value: datetime) -> bool:
    return value.replace(month=1, day=15).utcoffset() != value.replace(month=7, day=15).utcoffset()


@lru_cache(1024)
def _zone(name: str) -> ZoneInfo | None:
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(name)
    return None


def with_zones(json: bytes | msgspec.Raw, zones: Zones) -> bytes:
    """The JSON with each zone's name in its datetime."""
    return encode_json(_placed(decode_json(json), zones, "{}[{}]".format))


def for_upcast(document: Any, zones: Zones) -> Any:
    """A decoded body in which each datetime that has a zone is a `ZonedText`."""

    def zoned(text: str, zone: str) -> ZonedText:
        marked = ZonedText(text)
        marked.zone = zone
        return marked

    return _placed(document, zones, zoned)


def from_upcast(value: Any) -> Any:
    """What an upcast gave, with each zone's name in its datetime."""
    match value:
        case ZonedText():
            return f"{value}[{value.zone}]"
        case datetime() if name := _name_of(value):
            return f"{value.isoformat()}[{name}]"
        case dict():
            return {name: from_upcast(each) for name, each in value.items()}
        case list() | tuple() | set():
            return [from_upcast(each) for each in value]
    return value


def _placed(document: Any, zones: Zones, join: Callable[[str, str], str]) -> Any:
    """A mask may have taken a datetime, or all that held it, out of the document."""
    if type(zones) is str:
        return join(document, zones) if type(document) is str else document
    for step, inner in (zones or {}).items():
        if type(document) is list:
            document[int(step)] = _placed(document[int(step)], inner, join)
        elif type(document) is dict and step in document:
            document[step] = _placed(document[step], inner, join)
    return document


def zoned_instant(text: str) -> datetime:
    """Read what `with_zones` wrote. The instant stays as it was stored, even if the zone's rules changed."""
    spelt, _, name = text.partition("[")
    instant = msgspec.convert(spelt, datetime)
    if not name or (zone := _zone(name[:-1])) is None:
        return instant
    # Converting would move a time that the clocks skip, so the same time of day is tried first.
    local = instant.replace(tzinfo=zone)
    return local if local.utcoffset() == instant.utcoffset() else instant.astimezone(zone)
