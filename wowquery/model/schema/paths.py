"""Collects a model's indexes and former field names, and checks them and its markers against its shapes."""

import re
from collections.abc import Iterator, Sequence

from wowquery.errors import ModelError, nearest
from wowquery.model.markers import Epoch, FormerNames, Index, Marker, Text, Unique
from wowquery.model.schema.declared_types import (
    ClassType,
    CollectionType,
    DeclaredType,
    MapType,
    inner_types,
    walk_types,
)
from wowquery.model.schema.scalar_types import ScalarType
from wowquery.model.schema.shapes import Either, ListOf, MapOf, Object, Path, Scalar, Shape, walk


def check_markers(declared: DeclaredType, path: Path) -> None:
    """Refuse a marker that would do nothing where it stands."""
    for steps, each in walk_fields(declared, path):
        types = _value_types(each)
        if each.markers_of(Text) and "text" not in types:
            raise misplaced(steps, f"Text() is for text, not for {each.label}")
        if any(it.ignore_case for it in each.markers_of(Unique)) and "text" not in types:
            raise misplaced(steps, f"Unique(ignore_case=True) is for text, not for {each.label}")
        if each.markers_of(Epoch) and not types & {"integer", "float", "decimal"}:
            raise misplaced(steps, f"Epoch() is for a number, not for {each.label}")
        if any(isinstance(option, MapType) for option in each.options) and any(
            inner.markers_of(Index) for option in each.options for inner in walk_types(*inner_types(option))
        ):
            raise misplaced(
                steps, 'Index() cannot cover every entry of a dict: name one in indexes=[["..."]]'
            )


def check_unions(state: DeclaredType, kind: type[Marker]) -> None:
    """Refuse a field that the classes of a union share and mark differently, since it has one path."""
    seen: dict[Path, set[Marker]] = {}
    for path, declared in walk_fields(state, ("state",)):
        for member in (it for each in declared.options if isinstance(each, ClassType) for it in each.members):
            markers = set(_own_markers(member.declared, kind))
            if seen.setdefault((*path, member.name), markers) != markers:
                raise misplaced(
                    (*path, member.name),
                    f"does not have the same {kind.__name__}() in each class of its union: mark them alike, "
                    "or rename one",
                )


def _own_markers(declared: DeclaredType, kind: type[Marker]) -> Iterator[Marker]:
    """The markers of one kind on a field, or on its elements."""
    yield from declared.markers_of(kind)
    for option in declared.options:
        if isinstance(option, CollectionType):
            yield from _own_markers(option.element, kind)


def indexes_from_markers(declared: DeclaredType, path: Path) -> list[Path]:
    """The indexes that the `Index` markers in a type declare, each as its dotted paths."""
    return [
        (".".join(steps), *index.then)
        for steps, each in walk_fields(declared, path)
        for index in each.markers_of(Index)
    ]


def checked_index(root: Object, paths: object) -> Path:
    """An index's paths as the schema has them. Raises `ModelError` if one is missing or has no order."""
    if isinstance(paths, str):
        paths = [paths]
    if not isinstance(paths, Sequence) or not paths or not all(isinstance(path, str) for path in paths):
        raise ModelError(
            f'an index is {paths!r}: give a list of paths, such as ["state.status", "state.total"]'
        )
    canonical = tuple(dict.fromkeys(canonical_path(root, path) for path in paths))
    for path in canonical:
        found = _find(root, path.split("."))
        if not found:
            known = {".".join(steps) for steps, shape in walk(root) if isinstance(shape, Scalar)}
            near = nearest(path, sorted(known), 0)
            raise ModelError.at(
                path, "unknown-field", f"is indexed, but there is no such path: did you mean {near}?"
            )
        if not any(map(_is_indexable, found)):
            raise misplaced(
                (path,), "is indexed, but has no order: index a scalar field, or a list of scalars"
            )
    return canonical


def has_path(root: Object, path: object) -> bool:
    """Whether a record of this shape has a dotted path."""
    return isinstance(path, str) and bool(_find(root, canonical_path(root, path).split(".")))


def former_names(root: Object, declarations: Sequence[DeclaredType], path: Path) -> dict[str, str]:
    """The present path for each former one that the `FormerNames` markers give.

    A name with no dot is one that the field had beside its siblings. Any other is a whole path.
    """
    found: dict[str, str] = {}
    for steps, each in (field for declared in declarations for field in walk_fields(declared, path)):
        for name in (name for marker in each.markers_of(FormerNames) for name in marker.paths):
            former, current = name if "." in name else ".".join((*steps[:-1], name)), ".".join(steps)
            taken = _find(root, former.split(".")) or found.setdefault(former, current) != current
            # An event's field may well have a name that another class gave up. A query then means that one.
            if taken and path != ("events", "body"):
                raise misplaced(steps, f"has the former name {former}, which now means another field")
    return found


def walk_fields(
    declared: DeclaredType, path: Path, entered: tuple[object, ...] = ()
) -> Iterator[tuple[Path, DeclaredType]]:
    """Each type with its path. It stops where a class, or a union of classes, recurs within itself."""
    yield path, declared
    union = frozenset(option for option in declared.options if isinstance(option, ClassType))
    for option in declared.options:
        if not isinstance(option, ClassType):
            for inner in inner_types(option):
                yield from walk_fields(inner, path, entered)
        elif option not in entered and union not in entered:
            for member in option.members:
                yield from walk_fields(member.declared, (*path, member.name), (*entered, option, union))


def _value_types(declared: DeclaredType) -> set[str | None]:
    """The value types of a type's scalars, and of those in its lists and dicts."""
    types: set[str | None] = set()
    for option in declared.options:
        if isinstance(option, ScalarType):
            types.add(option.type)
        elif not isinstance(option, ClassType):
            types.update(*map(_value_types, inner_types(option)))
    return types


def canonical_path(root: Object, path: str) -> str:
    """A path as the schema has it. A system field may be given in snake case: `last_event_time`."""
    camel = re.sub("_([a-z])", lambda found: found[1].upper(), path)
    return camel if camel in root.members and path not in root.members else path


def _find(shape: Shape, steps: Sequence[str]) -> list[Shape]:
    """The shapes at a path. There may be several within a union."""
    if not steps:
        return [shape]
    match shape:
        case Object(members) if steps[0] in members:
            return _find(members[steps[0]], steps[1:])
        case MapOf(value):
            return _find(value, steps[1:])
        case ListOf(element):
            return _find(element, steps[1:] if steps[0].isdigit() else steps)
        case Either(options):
            return [found for option in options.values() for found in _find(option, steps)]
    return []


def _is_indexable(shape: Shape) -> bool:
    if isinstance(shape, Either):
        return any(map(_is_indexable, shape.options.values()))
    return isinstance(shape.element if isinstance(shape, ListOf) else shape, Scalar)


def misplaced(path: Path, message: str) -> ModelError:
    """The error for a marker that cannot stand on the field at this path."""
    return ModelError.at(".".join(path), "invalid-marker", message)
