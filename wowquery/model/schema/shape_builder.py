"""Turns declared types into shapes.

Several types may merge into one shape, as the classes of a union do, or all of a model's events.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Final

from wowquery.errors import ModelError
from wowquery.model.markers import Epoch, Marker, Sensitive, Text, strictest
from wowquery.model.schema.declared_types import (
    ClassMember,
    ClassType,
    CollectionType,
    DeclaredType,
    MapType,
    TupleType,
    TypeOption,
    classes_in,
    inner_types,
    walk_types,
)
from wowquery.model.schema.scalar_types import ScalarType
from wowquery.model.schema.shapes import Either, ListOf, MapOf, Object, Opaque, Scalar, Shape

MAX_PATHS: Final = 10_000
"""The most paths that a shape may have. Among classes that refer to one another they grow factorially."""


def option_name(option: TypeOption) -> str:
    """The name that an option has in an `Either`."""
    match option:
        case ScalarType():
            return option.type or "opaque"
        case CollectionType() | TupleType():
            return "list"
        case MapType():
            return "map"
        case ClassType():
            return "object"


def option_shape(shape: Shape, option: TypeOption) -> Any:
    """The part of a union's shape that one option went into. Any other shape is returned whole."""
    return shape.options[option_name(option)] if isinstance(shape, Either) else shape


class ShapeBuilder:
    """Builds the shape that holds the values of one or more declared types.

    Any field whose name is in `inherited` gets that sensitivity. Where several apply, the strictest wins.
    """

    def __init__(self, inherited: Mapping[str, Sensitive] | None = None) -> None:
        self._inherited = inherited or {}
        self._entered: dict[frozenset[TypeOption], dict[str, Shape]] = {}
        self._path_count = 0

    def shape(self, declarations: Sequence[DeclaredType], above: Sequence[Marker] = ()) -> Shape:
        """The shape of a value of any of these types. `above` has the markers of its list or map."""
        markers = [*above, *(marker for each in declarations for marker in each.markers)]
        groups: dict[str, list[Any]] = {}
        for option in dict.fromkeys(option for each in declarations for option in each.options):
            groups.setdefault(option_name(option), []).append(option)
        # These say what the values are, so on a list or map they are meant for its elements.
        for_elements = [marker for marker in markers if isinstance(marker, Text | Epoch)]
        options = {name: self._option(name, group, for_elements) for name, group in sorted(groups.items())}
        return replace(
            Either(options) if len(options) > 1 else next(iter(options.values()), Opaque()),
            nullable=any(each.nullable for each in declarations),
            sensitive=strictest(*(marker for marker in markers if isinstance(marker, Sensitive))),
        )

    def _option(self, name: str, options: Sequence[Any], markers: Sequence[Marker]) -> Shape:
        if name == "object":
            return self._object(options)
        if name in ("list", "map"):
            inner = self.shape([each for option in options for each in inner_types(option)], markers)
            return ListOf(inner) if name == "list" else MapOf(inner)
        return Opaque() if name == "opaque" else _scalar(options, markers)

    def _object(self, classes: Sequence[ClassType]) -> Object:
        key = frozenset(classes)
        if key in self._entered:
            return Object(self._entered[key], recursive=True)
        members = self._entered[key] = {}
        stored = [each.stored_fields for each in classes]
        names = dict.fromkeys(name for each in stored for name in each)
        self._count_paths(len(names))
        for name in names:
            declarations = [each[name] for each in stored if name in each]
            shape = self.shape(declarations)
            named = [(each, each.by_name[name]) for each in classes if name in each.by_name]
            optional = len(declarations) < len(classes) or any(member.optional for _, member in named)
            derived = [self._derived_sensitivity(each, member) for each, member in named]
            sensitivity = strictest(shape.sensitive, self._inherited.get(name), *derived)
            members[name] = replace(shape, optional=optional, sensitive=sensitivity)
        del self._entered[key]
        return Object(members)

    def _count_paths(self, paths: int) -> None:
        self._path_count += paths
        if self._path_count > MAX_PATHS:
            outermost = " | ".join(sorted(option.label for option in next(iter(self._entered))))
            raise ModelError(
                f"{outermost} has more than {MAX_PATHS} paths to its fields: where classes refer to one "
                "another, hold an id in place of the object, or hold a part that is not queried as Any"
            )

    def _derived_sensitivity(self, class_type: ClassType, member: ClassMember) -> Sensitive | None:
        """The sensitivity of a field that its class computes, which may hold the value of any other field.

        It is the strictest in the class, unless the field has a `Sensitive` marker of its own.
        """
        if not member.derived or member.declared.markers_of(Sensitive):
            return None
        whole = DeclaredType((class_type,))
        sensitivity = strictest(
            *(sensitivity for each in walk_types(whole) for sensitivity in each.markers_of(Sensitive)),
            *(self._inherited.get(field) for each in classes_in(whole) for field in each.stored_fields),
        )
        return sensitivity and Sensitive(sensitivity.level)


def _scalar(scalars: Sequence[ScalarType], markers: Sequence[Marker]) -> Scalar:
    value_type = scalars[0].type
    assert value_type is not None
    units = {marker.unit for marker in markers if isinstance(marker, Epoch)}
    choices = tuple(dict.fromkeys(choice for scalar in scalars for choice in scalar.enum or ()))
    return Scalar(
        value_type,
        enum=choices if all(scalar.enum for scalar in scalars) else None,
        epoch=units.pop() if len(units) == 1 and value_type in ("integer", "float", "decimal") else None,
        searchable=value_type == "text" and Text() in markers,
    )
