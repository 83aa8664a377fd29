"""Matches the names that another language gives to events and their fields with a model's own.

Two names match if they differ only in case and in underscores, as `AccountId`, `accountId` and `account_id`
do. The classes say where a body has fields, so the keys of a `dict` are left as they are.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from wowquery import AggregateType
from wowquery.model.codec.exact import decode_json
from wowquery.model.event_classes import short_name
from wowquery.model.schema.declared_types import (
    ClassType,
    CollectionType,
    DeclaredType,
    MapType,
    TupleType,
    classes_in,
)
from wowquery.model.schema.scalar_types import ScalarType
from wowquery_sql.following.rows import JsonEvent

_WORD_START = re.compile("(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_TIME_SPAN = re.compile(r"(-?)(?:(\d+)\.)?(\d\d):(\d\d):(\d\d(?:\.\d+)?)")
"""How .NET writes a duration."""


class EventNames:
    """The names of one model's event classes and of their fields, present and former."""

    def __init__(self, model: AggregateType[Any]) -> None:
        classes = model.events.classes
        self._types = {
            name: each.declared
            for each in classes
            for name in (short_name(each.name), *each.history.former_names)
        }
        self._events = _by_folded_name([*model.ignore_events, *self._types])
        self._fields = {it: _fields_of(it) for it in classes_in(*self._types.values())}

    def __contains__(self, name: str) -> bool:
        return folded(name) in self._events

    def event(self, name: str, body: Any, revision: int) -> JsonEvent:
        """An event under the model's names. `body` is its JSON, as text or parsed."""
        if name not in self._types:
            name = self._events.get(folded(name), name)
        if isinstance(body, str):
            body = decode_json(body)
        return JsonEvent(name, self._renamed(body, self._types.get(name)), revision)

    def summary(self) -> str:
        """All the names, as text that changes when they do."""
        fields = sorted(sorted(it) for it in self._fields.values())
        return repr([sorted(self._events.values()), fields])

    def _renamed(self, value: Any, declared: DeclaredType | None) -> Any:
        options = declared.options if declared else ()
        if type(value) is dict:
            if found := next((it for it in options if isinstance(it, MapType)), None):
                return {key: self._renamed(each, found.value) for key, each in value.items()}
            classes = [it for it in options if isinstance(it, ClassType)]
            return self._renamed_fields(value, classes) if classes or not declared else value
        if type(value) is list:
            match next((it for it in options if isinstance(it, CollectionType | TupleType)), None):
                case CollectionType(element=element):
                    return [self._renamed(each, element) for each in value]
                case TupleType(elements) if len(elements) == len(value):
                    return list(map(self._renamed, value, elements))
            return value if declared else [self._renamed(each, None) for each in value]
        if type(value) is str and any(isinstance(it, ScalarType) and it.type == "duration" for it in options):
            return _iso_duration(value)
        return value

    def _renamed_fields(self, value: Mapping[str, Any], classes: Iterable[ClassType]) -> dict[str, Any]:
        """An object under its class's names. Another field gets snake case, for `dropped` or an upcast."""
        renamed: dict[str, Any] = {}
        known = [self._fields[it] for it in classes]
        for key, each in value.items():
            found = next(filter(None, (it.get(key) or it.get(folded(key)) for it in known)), None)
            if found is None and key == "$type":
                continue  # .NET's serializers name the class there.
            name, declared = found or (_WORD_START.sub("_", key).lower(), None)
            # Two keys for one field leave an unknown one, so the event is not read with either's value.
            renamed[f"{name} again" if name in renamed else name] = self._renamed(each, declared)
        return renamed


def folded(name: str) -> str:
    """What is left of a name without its case and its underscores."""
    return name.replace("_", "").lower()


def _by_folded_name(names: Iterable[str]) -> dict[str, str]:
    return {folded(name): name for name in names}


def _fields_of(class_type: ClassType) -> dict[str, tuple[str, DeclaredType]]:
    """The name and type of each field that a class reads, by that name and by its folded form."""
    types = {name: it.declared for name, it in class_type.by_stored_name.items()} | class_type.stored_fields
    return {key: (name, types[name]) for form in (folded, str) for name in types if (key := form(name))}


def _iso_duration(text: str) -> str:
    found = _TIME_SPAN.fullmatch(text)
    return "{}P{}DT{}H{}M{}S".format(found[1], *found.groups("0")[1:]) if found else text
