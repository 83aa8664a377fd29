"""Converts objects that were not made for a model, such as another library's, into the model's own classes.

The eventsourcing plugin uses it for that library's aggregates and events.
"""

from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum, EnumType
from typing import Any, Generic, TypeVar
from uuid import UUID

import msgspec

from wowquery.errors import InvalidCommit, ModelError
from wowquery.model.codec.exact import as_written
from wowquery.model.schema.annotations import AnnotationParser
from wowquery.model.schema.declared_types import (
    ClassMember,
    ClassType,
    CollectionType,
    DeclaredType,
    MapType,
    TupleType,
)
from wowquery.model.schema.scalar_types import ANY_SCALAR, STANDARD_SCALARS, ScalarType
from wowquery.model.schema.type_hints import UNRESOLVED
from wowquery.model.value_errors import MAX_DEPTH, InvalidValue, TooDeep, redacted

T = TypeVar("T")

_MISSING: Any = object()
_COLLECTIONS = (list, tuple, set, frozenset, deque)


def is_storable(annotation: Any, path: str) -> bool:
    """Whether values of an annotation can be stored.

    Raises `ModelError`, naming `path`, if that cannot be told as a class in it names what cannot be found.
    """
    try:
        AnnotationParser().parse(annotation, path)
    except ModelError as error:
        if UNRESOLVED in str(error):
            raise
        return False
    return True


class ObjectConverter(Generic[T]):
    """Makes an instance of `cls` from any object's attributes of the same names, or those names after a `_`.

    A value that has been through JSON gets back its enum, tuple or class. Any other is left as it is. `path`
    is what errors call the result.

    The types of the `guessed` fields were not declared, so their values are made to fit where that loses no
    more than their class: a number becomes the kind that is expected, and a UUID or the like becomes text.
    """

    def __init__(self, cls: type[T], path: str, guessed: Collection[str] = ()) -> None:
        match AnnotationParser([cls]).parse(cls, path):
            case DeclaredType(options=(ClassType() as class_type,)):
                self._class_type = class_type
            case _:
                raise ModelError(f"{path} must be one class with fields, such as a dataclass")
        self._path = path
        self._guessed = guessed

    def __call__(self, given: object) -> T:
        try:
            converted: T = _convert_object(given, self._class_type, self._guessed)
        except InvalidValue as invalid:
            path = invalid.prefixed(self._path).path
            raise InvalidCommit.at(path, "invalid-value", invalid.reason) from invalid.__cause__
        return converted


def _convert_object(given: object, class_type: ClassType, guessed: Collection[str] = ()) -> Any:
    fields: dict[str, Any] = {}
    for member in class_type.members:
        value = _attribute(given, member.name)
        if value is not _MISSING:
            fields[member.name] = _convert(value, member.declared, member.name in guessed)
        elif not member.optional:
            fields[member.name] = _value_for_missing(given, member, fields)
    return class_type.adapter.make(fields)


def _attribute(given: object, name: str) -> Any:
    if isinstance(given, Mapping):
        return given.get(name, _MISSING)
    try:
        value = getattr(given, name, _MISSING)
        # If a property of this name has no value now, the `_name` behind it is not its value either.
        is_hidden = value is _MISSING and not isinstance(getattr(type(given), name, None), property)
        return getattr(given, f"_{name}", _MISSING) if is_hidden else value
    except Exception as error:
        raise InvalidValue(
            f"reading it from {type(given).__name__} raised {type(error).__name__}", name
        ) from redacted(error)


def _value_for_missing(given: object, member: ClassMember, fields: dict[str, Any]) -> Any:
    if member.default is not None:
        return member.default(fields)
    if member.declared.nullable:
        return None
    raise InvalidValue(
        f"{type(given).__name__} has no such attribute: if it gets one later, give the field a default",
        member.name,
    )


def _convert(value: Any, declared: DeclaredType, is_guess: bool) -> Any:
    """A value converted to its declared type where that can be done, and otherwise as it is."""
    if value is None or len(declared.options) != 1:
        return value
    match declared.options[0]:
        case ScalarType(classes=(EnumType() as enum, *_)):
            with suppress(ValueError):
                return enum(value)
        case ScalarType() as scalar if is_guess:
            return _fitted(value, scalar)
        case CollectionType(cls=cls, element=element) if isinstance(value, _COLLECTIONS):
            with suppress(TypeError):
                return cls([_convert(each, element, is_guess) for each in value])
        case TupleType(elements) if isinstance(value, list | tuple) and len(value) == len(elements):
            return tuple(_convert(each, it, is_guess) for each, it in zip(value, elements, strict=True))
        case MapType(key=names, value=inner) if isinstance(value, Mapping):
            given = _with_text_keys(value) if is_guess and names is STANDARD_SCALARS[str] else value
            return {key: _convert(each, inner, is_guess) for key, each in given.items()}
        case ClassType() as class_type if not isinstance(value, class_type.classes):
            with suppress(InvalidValue):
                return _convert_object(value, class_type)
    return value


def _fitted(value: Any, scalar: ScalarType) -> Any:
    if scalar.classes == (Decimal,) and type(value) is float:
        return as_written(value)
    if scalar.classes == (float,) and type(value) is Decimal and value.is_finite():
        return float(value) if as_written(float(value)) == value else value
    if scalar is ANY_SCALAR or (scalar.classes == (str,) and isinstance(value, UUID | Enum)):
        with suppress(TooDeep):
            return _as_json(value)
    return value


def _as_json(value: Any, depth: int = 0) -> Any:
    """A value of standard types as plain JSON. Any other class may have secrets, and is left as it is."""
    if depth >= MAX_DEPTH:
        raise TooDeep
    if isinstance(value, Enum):
        return _as_json(value.value, depth + 1)
    if isinstance(value, Mapping):
        return {key: _as_json(each, depth + 1) for key, each in _with_text_keys(value).items()}
    if type(value) in _COLLECTIONS:
        elements = [_as_json(each, depth + 1) for each in value]
        return sorted(elements, key=repr) if isinstance(value, set | frozenset) else elements
    return msgspec.to_builtins(value) if type(value) in STANDARD_SCALARS else value


def _with_text_keys(mapping: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """A map with its keys as JSON has them, unless two would become one."""
    keys = [str(key) if type(key := _as_json(each)) is int else key for each in mapping]
    is_one_to_one = all(isinstance(key, str) for key in keys) and len(set(keys)) == len(keys)
    return dict(zip(keys, mapping.values(), strict=True)) if is_one_to_one else mapping
