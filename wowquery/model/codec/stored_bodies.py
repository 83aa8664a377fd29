"""Works on a stored event's body as plain JSON: runs an upcast on it, lists its objects, renames its fields.

The body's side data, which is its zones and unset fields, is kept in step with each change.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from wowquery.model.codec.exact import decode_json, encode_json
from wowquery.model.codec.side_data import UNSET_FIELDS, Unset, Zones, zone_name
from wowquery.model.event_classes import FieldNames, Upcast
from wowquery.model.schema.declared_types import (
    ClassType,
    CollectionType,
    DeclaredType,
    MapType,
    TupleType,
    TypeOption,
    discriminator,
)
from wowquery.model.schema.shapes import Either, ListOf, MapOf, Object, Path, Scalar, Shape


class StoredBody(NamedTuple):
    """A stored body or a part of one, as dicts and lists, with its side data."""

    value: Any
    zones: Zones
    unset: Unset | None

    def at(self, step: object) -> "StoredBody":
        """The part at a name or a position, with that part's side data."""
        return StoredBody(
            _child(self.value, step), _child(self.zones, str(step)), _child(self.unset, str(step))
        )


def upcast_event(
    upcast: Upcast, json: bytes, revision: int, zones: Zones, unset: Unset | None, shape: Shape
) -> list[Any]:
    """Run an upcast on a stored body, and list what it returns.

    An event is listed as it is, and a body as JSON with the side data written in. `shape` is that of the
    current class.
    """
    result = upcast(decode_json(json), revision)
    stored = StoredBody(decode_json(json) if zones or unset else None, zones, unset)
    moved = dict(_zoned_texts(stored))
    return [
        encode_json(_with_side_data(dict(each), shape, stored, moved)) if isinstance(each, Mapping) else each
        for each in (result if type(result) in (list, tuple) or isinstance(result, Iterator) else [result])
    ]


def _with_side_data(value: Any, shape: Shape | None, stored: StoredBody, moved: Mapping[str, str]) -> Any:
    """Write the stored side data into a body that an upcast returned.

    A datetime that has moved is found by its text in `moved`. A field that the upcast changed counts as set.
    """
    match shape, value:
        case Scalar(type="instant"), str():
            zone = stored.zones if stored.value == value else moved.get(value)
            return f"{value}[{zone}]" if zone else value
        case Scalar(type="instant"), datetime() if zone := zone_name(value):
            return f"{value.isoformat()}[{zone}]"
        case Object(members), dict():
            fields = {it: _with_side_data(value[it], members.get(it), stored.at(it), moved) for it in value}
            if type(names := _child(stored.unset, UNSET_FIELDS)) is list:
                fields[UNSET_FIELDS] = [it for it in names if _child(value, it) == _child(stored.value, it)]
            return fields
        case MapOf(inner), dict():
            return {key: _with_side_data(each, inner, stored.at(key), moved) for key, each in value.items()}
        case ListOf(inner), list() | tuple():
            return [_with_side_data(each, inner, stored.at(n), moved) for n, each in enumerate(value)]
        case Either(options), _:
            for option in options.values():
                value = _with_side_data(value, option, stored, moved)
    return value


def _zoned_texts(stored: StoredBody) -> Iterator[tuple[str, str]]:
    """The text and the zone's name of each datetime that has a named zone."""
    if isinstance(stored.zones, str):
        yield stored.value, stored.zones
    else:
        for step in stored.zones or ():
            yield from _zoned_texts(stored.at(int(step) if isinstance(stored.value, list) else step))


def _child(whole: Any, step: Any) -> Any:
    with suppress(LookupError, TypeError):
        return whole[step] if isinstance(whole, dict | list) else None
    return None


class StoredObject(NamedTuple):
    """One object within a stored body, with its path and the class that reads it."""

    path: Path
    class_type: ClassType
    stored: StoredBody


def objects_in(stored: StoredBody, declared: DeclaredType, path: Path = ()) -> Iterator[StoredObject]:
    """Each object in a body that a class reads, inner ones first. What does not fit its type is skipped."""
    value = stored.value
    match option := _option_for(value, declared):
        case CollectionType(element=inner):
            parts = [(step, inner, path) for step in range(len(value))]
        case TupleType(elements):
            parts = [(step, inner, path) for step, inner in enumerate(elements[: len(value)])]
        case MapType(value=inner):
            parts = [(step, inner, path) for step in value]
        case ClassType():
            read = option.by_stored_name
            parts = [(name, read[name].declared, (*path, name)) for name in value if name in read]
        case _:
            return
    for step, inner, inner_path in parts:
        if not isinstance(value[step], str | int | Decimal | None):
            yield from objects_in(stored.at(step), inner, inner_path)
    if isinstance(option, ClassType):
        yield StoredObject(path, option, stored)


def unread_fields(found: StoredObject, dropped: Collection[str]) -> list[Path]:
    """The paths of an object's stored fields that its class neither reads nor declares as `dropped`."""
    path, form, stored = found
    known = {UNSET_FIELDS, *form.by_stored_name, *form.stored_fields, *dropped}
    return [(*path, name) for name in stored.value if name not in known]


def rename_fields(body: StoredBody, declared: DeclaredType, names: FieldNames) -> None:
    """Give the fields the names that the log has for them, in place, in the body and in its side data."""
    for _, class_type, stored in list(objects_in(body, declared)):
        for tree in filter(None, stored):
            renamed = {names.get((class_type, name), name): part for name, part in tree.items()}
            tree.clear()
            tree.update(renamed)
        if stored.unset and (unset := stored.unset.get(UNSET_FIELDS)):
            unset[:] = [names.get((class_type, name), name) for name in unset]


def _option_for(value: Any, declared: DeclaredType) -> TypeOption | None:
    """The option of a type that reads this list or dict, if there is one."""
    kinds = (
        (CollectionType, TupleType)
        if type(value) is list
        else (MapType, ClassType)
        if type(value) is dict
        else ()
    )
    options = [option for option in declared.options if isinstance(option, kinds)]
    if len(classes := [option for option in options if isinstance(option, ClassType)]) > 1:
        names, by_tag = discriminator(classes)
        tag = next((value[name] for name in names if name in value), None)
        return by_tag.get(tag) if isinstance(tag, str | int) else None
    return next(iter(options), None)
