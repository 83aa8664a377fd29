"""Reads objects that were not made for a model, such as another library's, into the model's own types."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from enum import EnumType
from typing import Any, Generic, TypeVar

from wowquery.errors import InvalidCommit, ModelError
from wowquery.model.schema.annotations import AnnotationParser
from wowquery.model.schema.declared_types import (
    ClassMember,
    ClassType,
    CollectionType,
    DeclaredType,
    MapType,
    TupleType,
)
from wowquery.model.schema.scalar_types import ScalarType
from wowquery.model.value_errors import InvalidValue, redacted

T = TypeVar("T")

_MISSING: Any = object()
_COLLECTIONS = (list, tuple, set, frozenset, deque)


def is_storable(annotation: Any) -> bool:
    try:
        AnnotationParser().read(annotation, "")
    except ModelError:
        return False
    return True


class ObjectConverter(Generic[T]):
    """Makes a `cls` from an object's attributes of the same names, or those names behind an underscore.

    A value that has been through JSON gets back its enum, tuple or class. Any other is left as it is.
    """

    def __init__(self, cls: type[T], path: str) -> None:
        match AnnotationParser([cls]).read(cls, path):
            case DeclaredType(options=(ClassType() as form,)):
                self._form = form
            case _:
                raise ModelError(f"{path} must be one class with fields, such as a dataclass")
        self._path = path

    def __call__(self, given: object) -> T:
        try:
            adopted: T = _instance(given, self._form)
        except InvalidValue as refusal:
            path = refusal.prefixed(self._path).path
            raise InvalidCommit.at(path, "invalid-value", refusal.reason) from refusal.__cause__
        return adopted


def _instance(given: object, form: ClassType) -> Any:
    fields: dict[str, Any] = {}
    for member in form.members:
        value = _attribute(given, member.name)
        if value is not _MISSING:
            fields[member.name] = _fitted(value, member.declared)
        elif not member.optional:
            fields[member.name] = _absent(given, member, fields)
    return form.adapter.make(fields)


def _attribute(given: object, name: str) -> Any:
    if isinstance(given, Mapping):
        return given.get(name, _MISSING)
    try:
        value = getattr(given, name, _MISSING)
        # What lies behind a property that has no value now is not its value.
        is_hidden = value is _MISSING and not isinstance(getattr(type(given), name, None), property)
        return getattr(given, f"_{name}", _MISSING) if is_hidden else value
    except Exception as error:
        raise InvalidValue(
            f"reading it from {type(given).__name__} raised {type(error).__name__}", name
        ) from redacted(error)


def _absent(given: object, member: ClassMember, fields: dict[str, Any]) -> Any:
    if member.default is not None:
        return member.default(fields)
    if member.declared.nullable:
        return None
    raise InvalidValue(
        f"{type(given).__name__} has no such attribute: if it gets one later, give the field a default",
        member.name,
    )


def _fitted(value: Any, declared: DeclaredType) -> Any:
    if value is None or len(declared.options) != 1:
        return value
    match declared.options[0]:
        case ScalarType(classes=(EnumType() as enum, *_)):
            with suppress(ValueError):
                return enum(value)
        case CollectionType(cls=cls, element=element) if isinstance(value, _COLLECTIONS):
            with suppress(TypeError):
                return cls([_fitted(each, element) for each in value])
        case TupleType(elements) if isinstance(value, list | tuple) and len(value) == len(elements):
            return tuple(map(_fitted, value, elements))
        case MapType(value=inner) if isinstance(value, Mapping):
            return {key: _fitted(each, inner) for key, each in value.items()}
        case ClassType() as form if not isinstance(value, form.classes):
            with suppress(InvalidValue):
                return _instance(value, form)
    return value
