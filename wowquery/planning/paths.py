"""Finds the place that a path names."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from wowquery.errors import nearest
from wowquery.ir.conditions import Entry
from wowquery.model.schema.shapes import ListOf, MapOf, Object, Scalar
from wowquery.planning.places import Place
from wowquery.planning.refusal import Refusal

MAX_PATH_LENGTH = 1000
MAX_SEGMENTS = 32
_POSITION = re.compile("0|[1-9][0-9]{0,8}")
_SURROGATE = re.compile("[\ud800-\udfff]")


@lru_cache(maxsize=4096)
def resolve(level: Place, path: str, through_lists: bool = False) -> Place:
    """With `through_lists` a path may go on into a list's objects, and no store can use the place's field."""
    names = path.split(".")
    if len(path) > MAX_PATH_LENGTH or len(names) > MAX_SEGMENTS or _SURROGATE.search(path):
        raise Refusal(
            "unknown-field",
            f"{path[:40]!r}... is no path: one is text of up to {MAX_PATH_LENGTH} characters "
            f"and {MAX_SEGMENTS} segments",
        )
    place, rest = _walk(level, names, through_lists)
    while rest:
        start, current = _renamed(level, place, rest) or (place, rest)
        further, left = _walk(start, current, through_lists)
        if len(left) >= len(rest):
            raise _unknown(level, path, place, rest)
        place, rest = further, left
    return place


def members(place: Place) -> Iterator[Place]:
    """All the declared fields beneath a place, at its level."""
    for option in place.options:
        if isinstance(option.shape, Object) and not option.shape.recursive:
            for name in option.shape.members:
                member = _member(option, option.shape, name)
                yield member
                yield from members(member)


def _walk(place: Place, names: Sequence[str], through_lists: bool) -> tuple[Place, Sequence[str]]:
    """As far as the names lead, and the names that are left."""
    while names:
        taken = next(filter(None, (_step(option, names) for option in place.options)), None)
        if taken:
            place, names = taken
        elif through_lists and place.list:
            place = place.list.element
        else:
            break
    return place, names


def _step(place: Place, names: Sequence[str]) -> tuple[Place, Sequence[str]] | None:
    name, shape = names[0], place.shape
    if isinstance(shape, Object):
        if not place.segments:
            return _column(place, shape, names)
        return (_member(place, shape, name), names[1:]) if name in shape.members else None
    if isinstance(shape, ListOf) and _POSITION.fullmatch(name):
        return place.child(shape.element, int(name), int(name)), names[1:]
    if isinstance(shape, MapOf):
        # Nothing lies beneath a scalar, so the dots that are left belong to the key.
        name, rest = (".".join(names), ()) if isinstance(shape.value, Scalar) else (name, names[1:])
        return place.child(shape.value, Entry(name), name), rest
    return None


def _column(root: Place, shape: Object, names: Sequence[str]) -> tuple[Place, Sequence[str]] | None:
    rest: Sequence[str] = ()
    if root.schema.kind != "dataset":
        name, rest = re.sub("_([a-z])", lambda found: found[1].upper(), names[0]), names[1:]
    # A dataset is flat, so dots may belong to a column's name.
    elif (name := ".".join(names)) not in shape.members:
        name, rest = names[0], names[1:]
    return (_member(root, shape, name), rest) if name in shape.members else None


def _member(place: Place, shape: Object, name: str) -> Place:
    member = shape.members[name]
    return place.child(member, name, name, may_be_missing=member.optional)


def _renamed(level: Place, place: Place, rest: Sequence[str]) -> tuple[Place, Sequence[str]] | None:
    """Where to go on from and by which names, if those that led nowhere begin a former path."""
    for length in range(len(rest), 0, -1):
        if current := place.schema.former_names.get(".".join([*_names(place), *rest[:length]])):
            names = current.split(".")
            for start in (place, level):
                known = _names(start)
                if names[: len(known)] == known:
                    return start, [*names[len(known) :], *rest[length:]]
    return None


def _names(place: Place) -> list[str]:
    return [segment for segment in place.segments if isinstance(segment, str)]


def _unknown(level: Place, path: str, reached: Place, rest: Sequence[str]) -> Refusal:
    if reached.list and not _walk(reached.list.element, rest, True)[1]:
        return Refusal(
            "element-scope-required",
            f"{reached.path} is a list: reach {'.'.join(rest)} through element-match or elements, "
            f"or by position, as in {reached.path}.0.{'.'.join(rest)}",
        )
    holder = f"an element of {level.path}" if level.segments else level.schema.model
    near = _nearest(level, path, reached)
    return Refusal(
        "unknown-field",
        f"{holder} has no field {path!r}" + (f": the nearest is {near}" if near else ""),
    )


def _nearest(level: Place, path: str, reached: Place) -> str | None:
    start = reached.list.element if reached.list else reached
    skipped = len(level.path) + 1 if level.segments else 0
    known = {place.path[skipped:]: None for origin in (level, start) for place in members(origin)}
    wanted = path[:100]
    same_name = [each for each in known if each.lower().endswith("." + wanted.lower())]
    return same_name[0] if same_name else nearest(wanted, known, 0)
