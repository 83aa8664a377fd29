"""Runs an upcast on plain JSON, and carries a stored event's zones and unset fields over to its result.

A stored event's JSON, taken apart along the class that reads it.
"""

from collections.abc import Iterator, Mapping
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
    """A stored body or a part of one, decoded, with what is kept beside it."""

    value: Any
    zones: Zones
    unset: Unset | None

    def at(self, step: object) -> "StoredBody":
        return StoredBody(_part(self.value, step), _part(self.zones, str(step)), _part(self.unset, str(step)))


def upcast_event(
    upcast: Upcast, json: bytes, revision: int, zones: Zones, unset: Unset | None, shape: Shape
) -> list[Any]:
    """The events that the upcast gives, and its bodies as the JSON that an annotated `Reading` takes.

    `shape` is the current class's.
    """
    result = upcast(decode_json(json), revision)
    stored = StoredBody(decode_json(json) if zones or unset else None, zones, unset)
    moved = dict(_zoned_texts(stored))
    return [
        encode_json(_annotated(dict(each), shape, stored, moved)) if isinstance(each, Mapping) else each
        for each in (result if type(result) in (list, tuple) or isinstance(result, Iterator) else [result])
    ]


def _annotated(value: Any, shape: Shape | None, stored: StoredBody, moved: Mapping[str, str]) -> Any:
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


def _zoned_texts(stored: StoredBody) -> Iterator[tuple[str, str]]:
    if isinstance(stored.zones, str):
        yield stored.value, stored.zones
    else:
        for step in stored.zones or ():
            yield from _zoned_texts(stored.at(int(step) if isinstance(stored.value, list) else step))


def _part(whole: Any, step: Any) -> Any:
    with suppress(LookupError, TypeError):
        return whole[step] if isinstance(whole, dict | list) else None
    return None


class StoredObject(NamedTuple):
    path: Path
    form: ClassType
    stored: StoredBody


def objects_in(stored: StoredBody, declared: DeclaredType, path: Path = ()) -> Iterator[StoredObject]:
    """Each object that a class reads, inner ones first. What does not fit its type is passed over."""
    value = stored.value
    match form := _form_of(value, declared):
        case CollectionType(element=inner):
            parts = [(step, inner, path) for step in range(len(value))]
        case TupleType(elements):
            parts = [(step, inner, path) for step, inner in enumerate(elements[: len(value)])]
        case MapType(value=inner):
            parts = [(step, inner, path) for step in value]
        case ClassType():
            read = form.by_stored_name
            parts = [(name, read[name].declared, (*path, name)) for name in value if name in read]
        case _:
            return
    for step, inner, inner_path in parts:
        if not isinstance(value[step], str | int | Decimal | None):
            yield from objects_in(stored.at(step), inner, inner_path)
    if isinstance(form, ClassType):
        yield StoredObject(path, form, stored)


def rename_fields(body: StoredBody, declared: DeclaredType, names: FieldNames) -> None:
    """Give the fields their names in the log, in place: in the body, and in what is kept beside it."""
    for _, form, stored in list(objects_in(body, declared)):
        for tree in filter(None, stored):
            renamed = {names.get((form, name), name): part for name, part in tree.items()}
            tree.clear()
            tree.update(renamed)
        if stored.unset and (unset := stored.unset.get(UNSET_FIELDS)):
            unset[:] = [names.get((form, name), name) for name in unset]


def _form_of(value: Any, declared: DeclaredType) -> TypeOption | None:
    kinds = (
        (CollectionType, TupleType)
        if type(value) is list
        else (MapType, ClassType)
        if type(value) is dict
        else ()
    )
    forms = [form for form in declared.options if isinstance(form, kinds)]
    if len(classes := [form for form in forms if isinstance(form, ClassType)]) > 1:
        names, by_tag = discriminator(classes)
        tag = next((value[name] for name in names if name in value), None)
        return by_tag.get(tag) if isinstance(tag, str | int) else None
    return next(iter(forms), None)
