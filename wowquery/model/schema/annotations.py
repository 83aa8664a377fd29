"""Parses Python annotations into `DeclaredType` trees.

A type whose values could not be stored and read back whole is refused with a `ModelError`.
"""

import sys
import typing
from collections import abc
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum, Flag
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Final,
    Literal,
    LiteralString,
    NotRequired,
    Required,
    Self,
    TypeAlias,
    TypeVar,
    Union,
    get_args,
    get_origin,
)

import msgspec
from typing_extensions import ReadOnly, TypeAliasType

from wowquery.errors import ModelError
from wowquery.model.markers import Index, Marker, Ref, Sensitive, Text, Unique
from wowquery.model.schema.class_adapters import ClassAdapter, ClassField, adapter_for
from wowquery.model.schema.declared_types import (
    ClassMember,
    ClassType,
    CollectionType,
    DeclaredType,
    MapType,
    TupleType,
    TypeOption,
    check_union,
    inner_types,
)
from wowquery.model.schema.scalar_types import (
    ANY_SCALAR,
    STANDARD_SCALARS,
    ScalarType,
    choice_type,
    scalar_type_of,
    stored_value,
)
from wowquery.model.schema.type_hints import annotations_of, enclosing_local_types, evaluate_annotation
from wowquery.model.value_errors import InvalidValue

TypeArguments: TypeAlias = Mapping[Any, DeclaredType]
"""What each type variable stands for."""

_ALIASES = (TypeAliasType, getattr(typing, "TypeAliasType", TypeAliasType))
_QUALIFIERS = (Final, Required, NotRequired, ReadOnly)
_MAPS = (dict, abc.Mapping, abc.MutableMapping)
_COLLECTIONS: dict[Any, tuple[type, tuple[type, ...]]] = {
    list: (list, (list,)),
    abc.MutableSequence: (list, (list,)),
    abc.Sequence: (list, (list, tuple)),
    tuple: (tuple, (tuple,)),
    frozenset: (frozenset, (frozenset, set)),
    **dict.fromkeys([set, abc.Set, abc.MutableSet], (set, (set, frozenset))),
}
_ANY = DeclaredType((ANY_SCALAR,), nullable=True)


class AnnotationParser:
    """Parses the annotations of one model, and each class in them only once.

    The `known` classes can be named in string annotations, wherever they were defined.
    """

    def __init__(self, known: Iterable[Any] = ()) -> None:
        self._known = {cls.__name__: cls for cls in known if isinstance(cls, type)}
        self._class_types: dict[tuple[type, tuple[DeclaredType, ...]], ClassType] = {}
        self._open_aliases: list[Any] = []
        self._enums_as_values = False

    def parse(self, annotation: Any, path: str) -> DeclaredType:
        """Parse one annotation. `path` is what an error calls it."""
        try:
            declared = self._parse(annotation, {})
        except InvalidValue as invalid:
            raise ModelError.at(invalid.prefixed(path).path, "invalid-type", invalid.reason) from None
        except RecursionError:
            raise ModelError.at(path, "invalid-type", "is a generic type that grows without end") from None
        _check_unions(declared, path, set())
        return declared

    def _parse(self, annotation: Any, type_arguments: TypeArguments) -> DeclaredType:
        origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if annotation is None or annotation is NoneType:
            return DeclaredType((), nullable=True)
        if annotation is Any or annotation is object:
            return _ANY
        if annotation is LiteralString:
            return self._parse(str, type_arguments)
        if annotation is Self and Self in type_arguments:
            return type_arguments[Self]
        if isinstance(annotation, TypeVar):
            return type_arguments.get(annotation) or self._parse(annotation.__bound__ or Any, {})
        if origin is Annotated:
            return _with_metadata(self._parse(arguments[0], type_arguments), arguments[1:])
        if any(origin is qualifier for qualifier in _QUALIFIERS):
            return self._parse(arguments[0] if arguments else Any, type_arguments)
        if isinstance(annotation, typing.NewType):
            return self._parse(annotation.__supertype__, type_arguments)
        if isinstance(origin, _ALIASES):
            return self._parse_alias(origin, [self._parse(each, type_arguments) for each in arguments])
        if origin is Union or origin is UnionType:
            return _union_of([self._parse(each, type_arguments) for each in arguments])
        if origin is Literal:
            return _parse_choices(arguments, f"Literal{[stored_value(each) for each in arguments]}")
        if not isinstance(origin, type):
            raise InvalidValue(f"{annotation!r} is not a type that can be stored")
        return self._parse_class(annotation, origin, type_arguments)

    def _parse_class(self, annotation: Any, cls: Any, type_arguments: TypeArguments) -> DeclaredType:
        if issubclass(cls, Enum) and not issubclass(cls, Flag):
            return _parse_choices(list(cls), cls.__name__, self._enums_as_values)
        if scalar := scalar_type_of(cls):
            markers = (Sensitive("confidential"),) if scalar.secret else ()
            return DeclaredType((scalar,), markers=markers, native=scalar.build is None)
        arguments = [self._parse(each, type_arguments) for each in get_args(annotation) if each is not ...]
        if cls is tuple and arguments and ... not in get_args(annotation):
            return DeclaredType((TupleType(tuple(arguments)),))
        if cls in _COLLECTIONS:
            return DeclaredType((CollectionType(*_COLLECTIONS[cls], arguments[0] if arguments else _ANY),))
        if cls in _MAPS:
            return _map_of(*arguments or (DeclaredType((STANDARD_SCALARS[str],)), _ANY))
        class_type = self._class_types.get((cls, tuple(arguments))) or self._class_type(
            annotation, cls, arguments
        )
        return DeclaredType((class_type,), native=class_type.adapter.native)

    def _parse_alias(self, alias: Any, arguments: Sequence[DeclaredType]) -> DeclaredType:
        if alias.__name__ == "JsonValue" and alias.__module__.startswith("pydantic"):
            return replace(_ANY, native=False)
        if alias in self._open_aliases:
            raise InvalidValue(
                f"the alias {alias.__name__} refers to itself: write a class that does, or Any"
            )
        self._open_aliases.append(alias)
        type_arguments = dict(zip(alias.__type_params__, arguments, strict=False))
        declared = self._parse(self._resolve(alias.__value__, alias, {}), type_arguments)
        self._open_aliases.pop()
        return replace(declared, native=False)

    def _class_type(self, annotation: Any, cls: type, arguments: Sequence[DeclaredType]) -> ClassType:
        """Parse a class with fields. It is cached before its fields are parsed, as they may refer to it."""
        adapter = adapter_for(cls)
        if adapter is None and issubclass(cls, abc.Collection):
            standard = "dict" if issubclass(cls, abc.Mapping) else "list, set or tuple"
            raise InvalidValue(f"{cls.__name__} cannot be stored: declare it as a {standard}")
        if adapter is None:
            raise InvalidValue(
                f"{cls.__name__} cannot be stored: use a dataclass, a msgspec Struct, an attrs class or a "
                "pydantic model, or a standard type such as str, list or dict"
            )
        tag = adapter.tag and (adapter.tag[0], _parse_choices(adapter.tag[1:], "its tag"), adapter.tag[1])
        class_type = self._class_types[cls, tuple(arguments)] = ClassType(adapter, annotation, tag)
        self._known.setdefault(cls.__name__, cls)
        outer = self._open_aliases, self._enums_as_values
        self._open_aliases, self._enums_as_values = [], adapter.enums_as_values
        itself = {Self: DeclaredType((class_type,), native=False)}
        type_arguments = {
            base: {**own, **itself} for base, own in self._type_arguments_by_class(cls, arguments).items()
        }
        for field in adapter.fields():
            try:
                class_type.members.append(self._parse_member(adapter, field, type_arguments))
            except InvalidValue as invalid:
                raise invalid.prefixed(field.name) from None
        self._open_aliases, self._enums_as_values = outer
        return class_type

    def _parse_member(
        self, adapter: ClassAdapter, field: ClassField, type_arguments: Mapping[type, TypeArguments]
    ) -> ClassMember:
        cls, name = adapter.cls, field.name
        if isinstance(field.constant, Marker):
            marker = type(field.constant).__name__
            raise InvalidValue(
                f"has {marker}() as its default, where it marks nothing: write Annotated[T, {marker}()]"
            )
        owner = next((base for base in cls.__mro__ if name in annotations_of(base)), cls)
        original = field.annotation or annotations_of(owner).get(name, Any)
        annotation = self._resolve(original, owner, _nested_classes(owner))
        declared = _with_metadata(self._parse(annotation, type_arguments.get(owner, {})), field.metadata)
        if annotation != original and "<locals>" in owner.__qualname__:
            # msgspec would look the names up in the module, where they may mean other classes.
            declared = replace(declared, native=False)
        if not declared.markers_of(Sensitive) and not _sensitive_markers_in(annotation):
            declared = _with_metadata(declared, self._sensitivity_from_bases(owner, name))
        qualifier = get_origin(get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation)
        optional = qualifier is NotRequired or (
            qualifier is not Required and name in getattr(cls, "__optional_keys__", ())
        )
        return ClassMember(name, declared, field.default, optional, field.derived, field.factory)

    def _sensitivity_from_bases(self, owner: type, name: str) -> list[Sensitive]:
        """The `Sensitive` markers of a base's field, which stay if a subclass declares it again."""
        markers: list[Sensitive] = []
        for base in owner.__mro__[1:]:
            if not markers and (original := annotations_of(base).get(name)) is not None:
                with suppress(InvalidValue):
                    markers = _sensitive_markers_in(self._resolve(original, base, _nested_classes(base)))
        return markers

    def _type_arguments_by_class(
        self, cls: type, arguments: Sequence[DeclaredType]
    ) -> dict[type, TypeArguments]:
        """The type arguments of a class and of each base, as two may use one variable for different types."""
        own = dict(zip(getattr(cls, "__parameters__", ()), arguments, strict=False))
        found: dict[type, TypeArguments] = {}
        for base in vars(cls).get("__orig_bases__", cls.__bases__):
            origin = get_origin(base) or base
            if isinstance(origin, type) and origin not in (typing.Generic, typing.Protocol):
                given = [self._parse(self._resolve(each, cls, {}), own) for each in get_args(base)]
                found |= self._type_arguments_by_class(origin, given)
        if issubclass(cls, dict):
            # A TypedDict copies its bases' annotations, and does not inherit from them.
            own = {variable: bound for each in found.values() for variable, bound in each.items()} | own
        return found | {cls: own}

    def _resolve(self, annotation: Any, owner: Any, nested: Mapping[str, Any]) -> Any:
        """Look up the strings in an annotation, where the class or alias that owns it was defined."""
        module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
        parameters = {each.__name__: each for each in getattr(owner, "__type_params__", ())}
        outer_name = owner.__qualname__.rpartition(".")[0] if isinstance(owner, type) else ""
        siblings = {
            name: cls
            for name, cls in self._known.items()
            if (cls.__module__, cls.__qualname__) == (owner.__module__, f"{outer_name}.{name}")
        }
        local = {**enclosing_local_types(owner), **siblings, owner.__name__: owner, **nested, **parameters}
        return evaluate_annotation(annotation, self._known | module, local)


def _nested_classes(cls: type) -> dict[str, type]:
    return {name: value for name, value in vars(cls).items() if isinstance(value, type)}


def _sensitive_markers_in(annotation: Any, entered: tuple[Any, ...] = ()) -> list[Sensitive]:
    """The `Sensitive` markers that are written in an annotation, not those in the classes that it names."""
    if annotation is Sensitive or isinstance(annotation, Sensitive):
        return [annotation if isinstance(annotation, Sensitive) else Sensitive()]
    if isinstance(annotation, typing.NewType):
        return _sensitive_markers_in(annotation.__supertype__)
    if isinstance(annotation, _ALIASES) and annotation not in entered:
        return _sensitive_markers_in(annotation.__value__, (*entered, annotation))
    return [
        sensitivity for each in get_args(annotation) for sensitivity in _sensitive_markers_in(each, entered)
    ]


def _is_excluded(metadata: object) -> bool:
    """Whether it is a pydantic `Field(exclude=True)`, whose value pydantic would never send."""
    return type(metadata).__module__.startswith("pydantic.") and getattr(metadata, "exclude", None) is True


def _is_constant(declared: DeclaredType) -> bool:
    """Whether a type has just one value, as a tag does, which then is no secret."""
    match declared:
        case DeclaredType(options=(ScalarType(enum=(_,)),), nullable=False):
            return True
    return False


def _with_metadata(declared: DeclaredType, metadata: Iterable[Any]) -> DeclaredType:
    """Add the markers and msgspec constraints among the metadata of `Annotated` or of a library's field."""
    # A marker written without its parentheses must not leave a field unmasked.
    given = [each() if any(each is bare for bare in (Sensitive, Index, Text)) else each for each in metadata]
    if any(map(_is_excluded, given)) and not _is_constant(declared):
        given.append(Sensitive("confidential"))
    for each in given:
        if isinstance(each, type) and issubclass(each, Marker):
            raise InvalidValue(f"{each.__name__} needs its arguments: write {each.__name__}(...)")
    return replace(
        declared,
        markers=(*declared.markers, *(each for each in given if isinstance(each, Marker))),
        constraints=(*declared.constraints, *(each for each in given if isinstance(each, msgspec.Meta))),
    )


def _parse_choices(choices: Sequence[Any], label: str, as_values: bool = False) -> DeclaredType:
    """The type of an enum or a `Literal`, with one option for each type of stored value."""
    by_type: dict[type, list[Any]] = {}
    for choice in choices:
        if choice is not None:
            by_type.setdefault(type(stored_value(choice)), []).append(choice)
    if not choices or any(
        cls not in STANDARD_SCALARS or STANDARD_SCALARS[cls].type is None for cls in by_type
    ):
        raise InvalidValue(f"{label} cannot be stored: its values must be text, numbers or booleans")
    scalars = tuple(choice_type(each, label, as_values) for each in by_type.values())
    native = len(scalars) == 1 and scalars[0].build is None and not as_values
    return DeclaredType(scalars, nullable=None in choices, native=native)


def _union_of(parts: Sequence[DeclaredType]) -> DeclaredType:
    """Join the parts of a union. Its literals merge into one option, or into its `str` or `int`."""
    options: list[TypeOption] = list(dict.fromkeys(option for part in parts for option in part.options))
    for cls in (str, int):
        literals = [
            each for each in options if isinstance(each, ScalarType) and each.enum and each.classes == (cls,)
        ]
        if literals and (STANDARD_SCALARS[cls] in options or len(literals) > 1):
            values = list(dict.fromkeys(value for each in literals for value in each.enum or ()))
            options = [each for each in options if each not in literals]
            options += [] if STANDARD_SCALARS[cls] in options else [choice_type(values, f"Literal{values}")]
    not_none = [part for part in parts if part.options]
    return DeclaredType(
        tuple(options),
        any(part.nullable for part in parts),
        tuple(marker for part in parts for marker in part.markers),
        not_none[0].constraints if len(not_none) == 1 else (),
        native=all(part.native for part in parts) and (len(not_none) == 1 or all(map(_is_tagged, options))),
    )


def _is_tagged(option: TypeOption) -> bool:
    return isinstance(option, ClassType) and option.tag is not None


def _map_of(key: DeclaredType, value: DeclaredType) -> DeclaredType:
    if key == _ANY:
        key = DeclaredType((STANDARD_SCALARS[str],))
    match key:
        case DeclaredType(
            options=(ScalarType(type="text" | "integer" | "uuid" | "date") as scalar,), nullable=False
        ):
            # Sensitive keys make the whole map sensitive. A `Ref` is kept so that a state can refuse it.
            markers = tuple(each for each in key.markers if isinstance(each, Sensitive | Ref))
            if key.markers_of(Unique):
                raise InvalidValue("Unique() cannot be on a dict's keys: hold them in a list")
            return DeclaredType((MapType(scalar, value),), markers=markers, native=key.native)
    raise InvalidValue(f"a dict's keys cannot be {key.label}: use str, int, UUID, date or an enum")


def _check_unions(declared: DeclaredType, path: str, seen: set[TypeOption]) -> None:
    """Check every union in a type. This runs after parsing, as a union may name a class that holds it."""
    try:
        check_union(declared)
    except InvalidValue as invalid:
        raise ModelError.at(path, "invalid-type", invalid.reason) from None
    for option in declared.options:
        if not isinstance(option, ClassType):
            for inner in inner_types(option):
                _check_unions(inner, path, seen)
        elif option not in seen:
            seen.add(option)
            for member in option.members:
                _check_unions(member.declared, f"{path}.{member.name}", seen)
