"""The paths that a model declares: its indexes and its former names."""

import re
from collections.abc import Iterator, Sequence

from wowquery.errors import ModelError, nearest
from wowquery.model.markers import Epoch, FormerNames, Index, Text
from wowquery.model.schema.declared_types import ClassType, DeclaredType, MapType, inner_types, walk_types
from wowquery.model.schema.scalar_types import ScalarType
from wowquery.model.schema.shapes import Either, ListOf, MapOf, Object, Path, Scalar, Shape, walk


def check_markers(declared: DeclaredType, path: Path) -> None:
    """Refuse a marker that would do nothing where it stands."""
    for steps, each in _fields(declared, path):
        types = _leaf_types(each)
        if each.marked(Text) and "text" not in types:
            raise _misplaced(steps, f"Text() is for text, not for {each.label}")
        if each.marked(Epoch) and not types & {"integer", "float", "decimal"}:
            raise _misplaced(steps, f"Epoch() is for a number, not for {each.label}")
        if any(isinstance(form, MapType) for form in each.options) and any(
            inner.marked(Index) for form in each.options for inner in walk_types(*inner_types(form))
        ):
            raise _misplaced(
                steps, 'Index() cannot cover every entry of a dict: name one in indexes=[["..."]]'
            )


def marked_indexes(declared: DeclaredType, path: Path) -> list[Path]:
    return [
        (".".join(steps), *index.then)
        for steps, each in _fields(declared, path)
        for index in each.marked(Index)
    ]


def checked_index(root: Object, paths: object) -> Path:
    if isinstance(paths, str):
        paths = [paths]
    if not isinstance(paths, Sequence) or not paths or not all(isinstance(path, str) for path in paths):
        raise ModelError(
            f'an index is {paths!r}: give a list of paths, such as ["state.status", "state.total"]'
        )
    spelt = tuple(dict.fromkeys(_spelt(root, path) for path in paths))
    for path in spelt:
        found = _find(root, path.split("."))
        if not found:
            known = {".".join(steps) for steps, shape in walk(root) if isinstance(shape, Scalar)}
            near = nearest(path, sorted(known), 0)
            raise ModelError.at(
                path, "unknown-field", f"is indexed, but there is no such path: did you mean {near}?"
            )
        if not any(map(_is_indexable, found)):
            raise _misplaced(
                (path,), "is indexed, but has no order: index a scalar field, or a list of scalars"
            )
    return spelt


def has_path(root: Object, path: object) -> bool:
    return isinstance(path, str) and bool(_find(root, _spelt(root, path).split(".")))


def former_names(root: Object, declarations: Sequence[DeclaredType], path: Path) -> dict[str, str]:
    """A name with no dot is one that the field had beside its siblings. Any other is a whole path."""
    found: dict[str, str] = {}
    for steps, each in (field for declared in declarations for field in _fields(declared, path)):
        for name in (name for marker in each.marked(FormerNames) for name in marker.paths):
            former, current = name if "." in name else ".".join((*steps[:-1], name)), ".".join(steps)
            taken = _find(root, former.split(".")) or found.setdefault(former, current) != current
            # An event's field may well have a name that another class gave up. A query then means that one.
            if taken and path != ("events", "body"):
                raise _misplaced(steps, f"has the former name {former}, which now means another field")
    return found


def _fields(
    declared: DeclaredType, path: Path, entered: tuple[object, ...] = ()
) -> Iterator[tuple[Path, DeclaredType]]:
    """It stops where a class, or a union of classes, comes up again within itself."""
    yield path, declared
    union = frozenset(form for form in declared.options if isinstance(form, ClassType))
    for form in declared.options:
        if not isinstance(form, ClassType):
            for inner in inner_types(form):
                yield from _fields(inner, path, entered)
        elif form not in entered and union not in entered:
            for member in form.members:
                yield from _fields(member.declared, (*path, member.name), (*entered, form, union))


def _leaf_types(declared: DeclaredType) -> set[str | None]:
    types: set[str | None] = set()
    for form in declared.options:
        if isinstance(form, ScalarType):
            types.add(form.type)
        elif not isinstance(form, ClassType):
            types.update(*map(_leaf_types, inner_types(form)))
    return types


def _spelt(root: Object, path: str) -> str:
    """System fields take either spelling."""
    camel = re.sub("_([a-z])", lambda found: found[1].upper(), path)
    return camel if camel in root.members and path not in root.members else path


def _find(shape: Shape, steps: Sequence[str]) -> list[Shape]:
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


def _misplaced(path: Path, message: str) -> ModelError:
    return ModelError.at(".".join(path), "invalid-marker", message)
