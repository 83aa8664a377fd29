"""The shape of values that may be of any of several declared types."""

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
"""Classes that refer to one another have a number of paths that grows as its factorial."""


def option_name(form: TypeOption) -> str:
    """What it is called in an `Either`."""
    match form:
        case ScalarType():
            return form.type or "opaque"
        case CollectionType() | TupleType():
            return "list"
        case MapType():
            return "map"
        case ClassType():
            return "object"


def option_shape(shape: Shape, form: TypeOption) -> Any:
    """The part of a shape that one of its forms went into."""
    return shape.options[option_name(form)] if isinstance(shape, Either) else shape


class ShapeBuilder:
    """`inherited` marks any field of a name. Where declarations meet, the strictest mark wins."""

    def __init__(self, inherited: Mapping[str, Sensitive] | None = None) -> None:
        self._inherited = inherited or {}
        self._entered: dict[frozenset[TypeOption], dict[str, Shape]] = {}
        self._paths = 0

    def shape(self, declarations: Sequence[DeclaredType], above: Sequence[Marker] = ()) -> Shape:
        markers = [*above, *(marker for each in declarations for marker in each.markers)]
        groups: dict[str, list[Any]] = {}
        for form in dict.fromkeys(form for each in declarations for form in each.options):
            groups.setdefault(option_name(form), []).append(form)
        # These say what the values are, so on a list or map they are meant for its elements.
        passed = [marker for marker in markers if isinstance(marker, Text | Epoch)]
        options = {name: self._option(name, forms, passed) for name, forms in sorted(groups.items())}
        return replace(
            Either(options) if len(options) > 1 else next(iter(options.values()), Opaque()),
            nullable=any(each.nullable for each in declarations),
            sensitive=strictest(*(marker for marker in markers if isinstance(marker, Sensitive))),
        )

    def _option(self, name: str, forms: Sequence[Any], markers: Sequence[Marker]) -> Shape:
        if name == "object":
            return self._object(forms)
        if name in ("list", "map"):
            inner = self.shape([each for form in forms for each in inner_types(form)], markers)
            return ListOf(inner) if name == "list" else MapOf(inner)
        return Opaque() if name == "opaque" else _scalar(forms, markers)

    def _object(self, classes: Sequence[ClassType]) -> Object:
        key = frozenset(classes)
        if key in self._entered:
            return Object(self._entered[key], recursive=True)
        members = self._entered[key] = {}
        stored = [each.stored_fields for each in classes]
        names = dict.fromkeys(name for each in stored for name in each)
        self._count(len(names))
        for name in names:
            declarations = [each[name] for each in stored if name in each]
            shape = self.shape(declarations)
            named = [(each, each.by_name[name]) for each in classes if name in each.by_name]
            optional = len(declarations) < len(classes) or any(member.optional for _, member in named)
            derived = [self._derived_mark(each, member) for each, member in named]
            mark = strictest(shape.sensitive, self._inherited.get(name), *derived)
            members[name] = replace(shape, optional=optional, sensitive=mark)
        del self._entered[key]
        return Object(members)

    def _count(self, paths: int) -> None:
        self._paths += paths
        if self._paths > MAX_PATHS:
            outermost = " | ".join(sorted(form.label for form in next(iter(self._entered))))
            raise ModelError(
                f"{outermost} has more than {MAX_PATHS} paths to its fields: where classes refer to one "
                "another, hold an id in place of the object, or hold a part that is not queried as Any"
            )

    def _derived_mark(self, composite: ClassType, member: ClassMember) -> Sensitive | None:
        """A field that its class computes may spell out any other, unless it has a mark of its own."""
        if not member.derived or member.declared.marked(Sensitive):
            return None
        whole = DeclaredType((composite,))
        mark = strictest(
            *(mark for each in walk_types(whole) for mark in each.marked(Sensitive)),
            *(self._inherited.get(field) for each in classes_in(whole) for field in each.stored_fields),
        )
        return mark and Sensitive(mark.level)


def _scalar(leaves: Sequence[ScalarType], markers: Sequence[Marker]) -> Scalar:
    value_type = leaves[0].type
    assert value_type is not None
    units = {marker.unit for marker in markers if isinstance(marker, Epoch)}
    choices = tuple(dict.fromkeys(choice for leaf in leaves for choice in leaf.enum or ()))
    return Scalar(
        value_type,
        enum=choices if all(leaf.enum for leaf in leaves) else None,
        epoch=units.pop() if len(units) == 1 and value_type in ("integer", "float", "decimal") else None,
        searchable=value_type == "text" and Text() in markers,
    )
