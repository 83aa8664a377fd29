"""Parses annotations into forms. What cannot be stored whole is a `ModelError`."""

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
    ForwardRef,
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
from typing_extensions import ReadOnly, TypeAliasType, get_type_hints

from wowquery.errors import ModelError
from wowquery.model.markers import Index, Marker, Sensitive, Text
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
from wowquery.model.schema.type_hints import annotations_of, enclosing_local_types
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
    """Reads one model's annotations. `known` classes can be named in strings, wherever they were defined."""

    def __init__(self, known: Iterable[Any] = ()) -> None:
        self._known = {cls.__name__: cls for cls in known if isinstance(cls, type)}
        self._composites: dict[tuple[type, tuple[DeclaredType, ...]], ClassType] = {}
        self._aliases: list[Any] = []
        self._enums_as_values = False

    def read(self, annotation: Any, path: str) -> DeclaredType:
        try:
            declared = self._read(annotation, {})
        except InvalidValue as refusal:
            raise ModelError.at(refusal.prefixed(path).path, "invalid-type", refusal.reason) from None
        except RecursionError:
            raise ModelError.at(path, "invalid-type", "is a generic type that grows without end") from None
        _check_unions(declared, path, set())
        return declared

    def _read(self, annotation: Any, bindings: TypeArguments) -> DeclaredType:
        origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if annotation is None or annotation is NoneType:
            return DeclaredType((), nullable=True)
        if annotation is Any or annotation is object:
            return _ANY
        if annotation is LiteralString:
            return self._read(str, bindings)
        if annotation is Self and Self in bindings:
            return bindings[Self]
        if isinstance(annotation, TypeVar):
            return bindings.get(annotation) or self._read(annotation.__bound__ or Any, {})
        if origin is Annotated:
            return _annotated(self._read(arguments[0], bindings), arguments[1:])
        if any(origin is qualifier for qualifier in _QUALIFIERS):
            return self._read(arguments[0] if arguments else Any, bindings)
        if isinstance(annotation, typing.NewType):
            return self._read(annotation.__supertype__, bindings)
        if isinstance(origin, _ALIASES):
            return self._alias(origin, [self._read(each, bindings) for each in arguments])
        if origin is Union or origin is UnionType:
            return _union([self._read(each, bindings) for each in arguments])
        if origin is Literal:
            return _choices(arguments, f"Literal{[stored_value(each) for each in arguments]}")
        if not isinstance(origin, type):
            raise InvalidValue(f"{annotation!r} is not a type that can be stored")
        return self._class(annotation, origin, bindings)

    def _class(self, annotation: Any, cls: Any, bindings: TypeArguments) -> DeclaredType:
        if issubclass(cls, Enum) and not issubclass(cls, Flag):
            return _choices(list(cls), cls.__name__, self._enums_as_values)
        if leaf := scalar_type_of(cls):
            marks = (Sensitive("confidential"),) if leaf.secret else ()
            return DeclaredType((leaf,), markers=marks, native=leaf.build is None)
        arguments = [self._read(each, bindings) for each in get_args(annotation) if each is not ...]
        if cls is tuple and arguments and ... not in get_args(annotation):
            return DeclaredType((TupleType(tuple(arguments)),))
        if cls in _COLLECTIONS:
            return DeclaredType((CollectionType(*_COLLECTIONS[cls], arguments[0] if arguments else _ANY),))
        if cls in _MAPS:
            return _map(*arguments or (DeclaredType((STANDARD_SCALARS[str],)), _ANY))
        composite = self._composites.get((cls, tuple(arguments))) or self._composite(
            annotation, cls, arguments
        )
        return DeclaredType((composite,), native=composite.adapter.native)

    def _alias(self, alias: Any, arguments: Sequence[DeclaredType]) -> DeclaredType:
        if alias.__name__ == "JsonValue" and alias.__module__.startswith("pydantic"):
            return replace(_ANY, native=False)
        if alias in self._aliases:
            raise InvalidValue(
                f"the alias {alias.__name__} refers to itself: write a class that does, or Any"
            )
        self._aliases.append(alias)
        bindings = dict(zip(alias.__type_params__, arguments, strict=False))
        declared = self._read(self._resolved(alias.__value__, alias, {}), bindings)
        self._aliases.pop()
        return replace(declared, native=False)

    def _composite(self, annotation: Any, cls: type, arguments: Sequence[DeclaredType]) -> ClassType:
        adapter = adapter_for(cls)
        if adapter is None and issubclass(cls, abc.Collection):
            standard = "dict" if issubclass(cls, abc.Mapping) else "list, set or tuple"
            raise InvalidValue(f"{cls.__name__} cannot be stored: declare it as a {standard}")
        if adapter is None:
            raise InvalidValue(
                f"{cls.__name__} cannot be stored: use a dataclass, a msgspec Struct, an attrs class or a "
                "pydantic model, or a standard type such as str, list or dict"
            )
        tag = adapter.tag and (adapter.tag[0], _choices(adapter.tag[1:], "its tag"), adapter.tag[1])
        composite = self._composites[cls, tuple(arguments)] = ClassType(adapter, annotation, tag)
        self._known.setdefault(cls.__name__, cls)
        outer = self._aliases, self._enums_as_values
        self._aliases, self._enums_as_values = [], adapter.enums_as_values
        itself = {Self: DeclaredType((composite,), native=False)}
        bindings = {base: {**own, **itself} for base, own in self._bindings(cls, arguments).items()}
        for field in adapter.fields():
            try:
                composite.members.append(self._member(adapter, field, bindings))
            except InvalidValue as refusal:
                raise refusal.prefixed(field.name) from None
        self._aliases, self._enums_as_values = outer
        return composite

    def _member(
        self, adapter: ClassAdapter, field: ClassField, bindings: Mapping[type, TypeArguments]
    ) -> ClassMember:
        cls, name = adapter.cls, field.name
        if isinstance(field.constant, Marker):
            marker = type(field.constant).__name__
            raise InvalidValue(
                f"has {marker}() as its default, where it marks nothing: write Annotated[T, {marker}()]"
            )
        owner = next((base for base in cls.__mro__ if name in annotations_of(base)), cls)
        written = field.annotation or annotations_of(owner).get(name, Any)
        annotation = self._resolved(written, owner, _nested(owner))
        declared = _annotated(self._read(annotation, bindings.get(owner, {})), field.metadata)
        if annotation != written and "<locals>" in owner.__qualname__:
            # msgspec would look the names up in the module, where they may mean other classes.
            declared = replace(declared, native=False)
        if not declared.marked(Sensitive) and not _marks_in(annotation):
            declared = _annotated(declared, self._overridden_marks(owner, name))
        qualifier = get_origin(get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation)
        optional = qualifier is NotRequired or (
            qualifier is not Required and name in getattr(cls, "__optional_keys__", ())
        )
        return ClassMember(name, declared, field.default, optional, field.derived, field.factory)

    def _overridden_marks(self, owner: type, name: str) -> list[Sensitive]:
        """A field that is declared again, say for a default, stays as sensitive as its base made it."""
        marks: list[Sensitive] = []
        for base in owner.__mro__[1:]:
            if not marks and (written := annotations_of(base).get(name)) is not None:
                with suppress(InvalidValue):
                    marks = _marks_in(self._resolved(written, base, _nested(base)))
        return marks

    def _bindings(self, cls: type, arguments: Sequence[DeclaredType]) -> dict[type, TypeArguments]:
        """For the class and each generic base, as two of them may use one variable for different things."""
        own = dict(zip(getattr(cls, "__parameters__", ()), arguments, strict=False))
        found: dict[type, TypeArguments] = {}
        for base in vars(cls).get("__orig_bases__", cls.__bases__):
            origin = get_origin(base) or base
            if isinstance(origin, type) and origin not in (typing.Generic, typing.Protocol):
                given = [self._read(self._resolved(each, cls, {}), own) for each in get_args(base)]
                found |= self._bindings(origin, given)
        if issubclass(cls, dict):
            # A TypedDict copies its bases' annotations, and does not inherit from them.
            own = {variable: bound for each in found.values() for variable, bound in each.items()} | own
        return found | {cls: own}

    def _resolved(self, annotation: Any, owner: Any, nested: Mapping[str, Any]) -> Any:
        """With the strings in it looked up where its owner was defined."""
        module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
        parameters = {each.__name__: each for each in getattr(owner, "__type_params__", ())}
        home = owner.__qualname__.rpartition(".")[0] if isinstance(owner, type) else ""
        siblings = {
            name: cls
            for name, cls in self._known.items()
            if (cls.__module__, cls.__qualname__) == (owner.__module__, f"{home}.{name}")
        }
        local = {**enclosing_local_types(owner), **siblings, owner.__name__: owner, **nested, **parameters}
        holder = type("Holder", (), {"__annotations__": {"it": annotation}})
        try:
            return get_type_hints(holder, self._known | module, local, include_extras=True)["it"]
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            written = annotation.__forward_arg__ if isinstance(annotation, ForwardRef) else annotation
            raise InvalidValue(
                f"the annotation {written!r} cannot be resolved ({error}): define or import what it names "
                "at the top of its module, outside TYPE_CHECKING"
            ) from None


def _nested(cls: type) -> dict[str, type]:
    return {name: value for name, value in vars(cls).items() if isinstance(value, type)}


def _marks_in(annotation: Any, entered: tuple[Any, ...] = ()) -> list[Sensitive]:
    """Those that are written in it, not those of the classes that it names."""
    if annotation is Sensitive or isinstance(annotation, Sensitive):
        return [annotation if isinstance(annotation, Sensitive) else Sensitive()]
    if isinstance(annotation, typing.NewType):
        return _marks_in(annotation.__supertype__)
    if isinstance(annotation, _ALIASES) and annotation not in entered:
        return _marks_in(annotation.__value__, (*entered, annotation))
    return [mark for each in get_args(annotation) for mark in _marks_in(each, entered)]


def _is_excluded(metadata: object) -> bool:
    """Whether it is a pydantic `Field(exclude=True)`, whose value pydantic would never send."""
    return type(metadata).__module__.startswith("pydantic.") and getattr(metadata, "exclude", None) is True


def _is_constant(declared: DeclaredType) -> bool:
    """Whether it can hold just one value, as a tag does, which then is no secret."""
    match declared:
        case DeclaredType(options=(ScalarType(enum=(_,)),), nullable=False):
            return True
    return False


def _annotated(declared: DeclaredType, metadata: Iterable[Any]) -> DeclaredType:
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


def _choices(choices: Sequence[Any], label: str, as_values: bool = False) -> DeclaredType:
    by_type: dict[type, list[Any]] = {}
    for choice in choices:
        if choice is not None:
            by_type.setdefault(type(stored_value(choice)), []).append(choice)
    if not choices or any(
        cls not in STANDARD_SCALARS or STANDARD_SCALARS[cls].type is None for cls in by_type
    ):
        raise InvalidValue(f"{label} cannot be stored: its values must be text, numbers or booleans")
    leaves = tuple(choice_type(each, label, as_values) for each in by_type.values())
    native = len(leaves) == 1 and leaves[0].build is None and not as_values
    return DeclaredType(leaves, nullable=None in choices, native=native)


def _union(parts: Sequence[DeclaredType]) -> DeclaredType:
    options: list[TypeOption] = list(dict.fromkeys(option for part in parts for option in part.options))
    for cls in (str, int):
        literals = [
            each for each in options if isinstance(each, ScalarType) and each.enum and each.classes == (cls,)
        ]
        if literals and (STANDARD_SCALARS[cls] in options or len(literals) > 1):
            values = list(dict.fromkeys(value for each in literals for value in each.enum or ()))
            options = [each for each in options if each not in literals]
            options += [] if STANDARD_SCALARS[cls] in options else [choice_type(values, f"Literal{values}")]
    valued = [part for part in parts if part.options]
    return DeclaredType(
        tuple(options),
        any(part.nullable for part in parts),
        tuple(marker for part in parts for marker in part.markers),
        valued[0].constraints if len(valued) == 1 else (),
        native=all(part.native for part in parts) and (len(valued) == 1 or all(map(_is_tagged, options))),
    )


def _is_tagged(form: TypeOption) -> bool:
    return isinstance(form, ClassType) and form.tag is not None


def _map(key: DeclaredType, value: DeclaredType) -> DeclaredType:
    if key == _ANY:
        key = DeclaredType((STANDARD_SCALARS[str],))
    match key:
        case DeclaredType(
            options=(ScalarType(type="text" | "integer" | "uuid" | "date") as leaf,), nullable=False
        ):
            # Sensitive keys make the whole map sensitive.
            return DeclaredType(
                (MapType(leaf, value),), markers=tuple(key.marked(Sensitive)), native=key.native
            )
    raise InvalidValue(f"a dict's keys cannot be {key.label}: use str, int, UUID, date or an enum")


def _check_unions(declared: DeclaredType, path: str, seen: set[TypeOption]) -> None:
    """After all classes are read, as a union may name one that holds it."""
    try:
        check_union(declared)
    except InvalidValue as refusal:
        raise ModelError.at(path, "invalid-type", refusal.reason) from None
    for form in declared.options:
        if not isinstance(form, ClassType):
            for inner in inner_types(form):
                _check_unions(inner, path, seen)
        elif form not in seen:
            seen.add(form)
            for member in form.members:
                _check_unions(member.declared, f"{path}.{member.name}", seen)
