"""Collects the references that a state's `Ref` markers declare, and checks them and their targets."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from wowquery.errors import ModelError, nearest
from wowquery.model.markers import Ref
from wowquery.model.schema.declared_types import (
    DeclaredType,
    MapType,
    TupleType,
    inner_types,
    walk_types,
)
from wowquery.model.schema.paths import check_unions, misplaced, walk_fields
from wowquery.model.schema.shapes import ListOf, Object, Path, Reference, Scalar, Schema, Shape

_ID_TYPES = ("text", "uuid", "integer")
_ID_SUFFIX = re.compile("(?:^id|_id|(?<=[a-z0-9])I[dD])(s?)$")


def references_from_markers(root: Object, state: DeclaredType) -> dict[str, Reference]:
    """The references of a snapshot with this shape and state, by name."""
    check_unions(state, Ref)
    found = list(dict.fromkeys(_marked(root, state)))
    references: dict[str, Reference] = {}
    for each in (_told_apart(reference, found) for reference in found):
        if (other := references.setdefault(each.name, each)) != each:
            raise misplaced(
                (each.path,),
                f"is a reference named {each.name}, as is {other.path}: "
                f'give one of them another name, with Ref("{each.target}", name="...")',
            )
    return references


def with_reference_indexes(indexes: Sequence[Path], references: Mapping[str, Reference]) -> tuple[Path, ...]:
    """The indexes, and one for each reference whose field leads none of them."""
    leading = {index[0] for index in indexes}
    implied = [(each.path,) for each in references.values() if each.path not in leading]
    return tuple(dict.fromkeys((*indexes, *implied)))


def check_targets(schemas: Sequence[Schema], renamed: Mapping[str, str]) -> None:
    """Refuse a reference whose target is not among the snapshots of a plane's models.

    `renamed` has the present name of each model by its former ones.
    """
    kinds = {schema.model: schema.kind for schema in schemas}
    for model, reference in ((it.model, each) for it in schemas for each in it.references.values()):
        target = reference.target
        if target not in kinds:
            near = renamed.get(target) or _alike(target, [it for it in kinds if kinds[it] == "snapshot"])
            raise ModelError(
                f"{model}: {reference.path} refers to {target}, which is no model of this plane: pass it to "
                f"QueryPlane, or name its module in wow.models{f'. Or did you mean {near}?' if near else ''}"
            )
        if kinds[target] != "snapshot":
            raise ModelError(
                f"{model}: {reference.path} refers to {target}, which is a dataset: refer to an "
                "aggregate type or a projection, or leave the Ref out"
            )


def _alike(target: str, models: Sequence[str]) -> str | None:
    """The model that a target may be a slip for. Sharing a context does not make two names alike."""
    name = target.partition(".")[2]
    return nearest(target, [it for it in models if nearest(name, [it.partition(".")[2]])], 0)


def _marked(root: Object, state: DeclaredType) -> Iterator[Reference]:
    for path, declared in walk_fields(state, ("state",)):
        for option in declared.options:
            if isinstance(option, MapType | TupleType) and any(
                inner.markers_of(Ref) for inner in walk_types(*inner_types(option))
            ):
                raise misplaced(path, f"Ref() cannot be within a {option.label}: hold the ids in a list")
        for marker in declared.markers_of(Ref):
            shape, many = _held_at(root, path)
            if not isinstance(shape, Scalar) or shape.type not in _ID_TYPES:
                raise misplaced(
                    path,
                    f"Ref() is for a str, a UUID, an int or a list of one of them, not for {declared.label}"
                    if shape
                    else "Ref() cannot be within a union of a class and something else: give it a field",
                )
            yield Reference(marker.name or _default_name(path), marker.target, ".".join(path), many)


def _held_at(shape: Shape, path: Path) -> tuple[Shape | None, bool]:
    """The shape at a path, or that of its elements, and whether a list is on the way."""
    many = False
    for name in path:
        if not isinstance(shape, Object):
            return None, many
        shape = shape.members[name]
        if isinstance(shape, ListOf):
            shape, many = shape.element, True
        if isinstance(shape, ListOf):
            raise misplaced(path, "Ref() cannot be within a list of lists: hold the ids in one list")
    return shape, many


def _default_name(path: Path) -> str:
    """`customer` for `customer_id`, `customerId` and `customer.id`, and `tags` for `tag_ids`."""
    suffix = _ID_SUFFIX.search(path[-1])
    if suffix is None:
        return path[-1]
    stem = path[-1][: suffix.start()]
    if not stem:
        return path[-2] if len(path) > 2 else path[-1]
    if not suffix[1]:
        return stem
    if re.search("[^aeiou]y$", stem):
        return stem[:-1] + "ies"
    return stem + ("es" if stem.endswith(("ss", "us", "x", "ch", "sh")) else "" if stem[-1] == "s" else "s")


def _told_apart(reference: Reference, references: Sequence[Reference]) -> Reference:
    """Where a class is used in several places, its reference gets the name of each: `billing_country`."""
    *places, field = reference.path.split(".")[1:] or [""]
    if any(
        other.name == reference.name and other.path != reference.path and other.path.endswith(f".{field}")
        for other in references
    ):
        return replace(reference, name="_".join((*places, reference.name)))
    return reference
