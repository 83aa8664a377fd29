"""A place in a record: its shape, how a store reaches it, and what protects it.

Finds the place that a path names.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from wowquery.errors import nearest
from wowquery.ir.conditions import Entry, Field, Step
from wowquery.model.markers import Sensitive, strictest
from wowquery.model.schema.shapes import Either, ListOf, MapOf, Object, Scalar, Schema, Shape
from wowquery.planning.faults import PlanFault

Segment = str | int | None
"""A name or a position, as the record spells it. `None` stands for every element of a list."""


@dataclass(frozen=True, eq=False)
class ResolvedField:
    """Paths start from a *level*, which is the place of a record or of a list's element."""

    schema: Schema
    shape: Shape
    unkeyed: bool
    """Some values were stored without a key, so that any of the users' fields may compare as null."""
    segments: tuple[Segment, ...] = ()
    """From the record's root."""
    steps: tuple[Step, ...] = ()
    """From its level."""
    nullable: bool = False
    mark: Sensitive | None = None
    """On it or on anything that holds it."""
    parent: "ResolvedField | None" = None
    may_be_missing: bool = False
    """Even though its holder is there."""

    @property
    def _holds_unchecked(self) -> bool:
        """Whether what is beneath it may be null whatever its type says, as in a table that others write."""
        return (self.unkeyed and bool(self.segments)) or self.schema.kind == "dataset"

    def child(
        self, shape: Shape, step: Step, *segments: Segment, may_be_missing: bool = True
    ) -> "ResolvedField":
        return ResolvedField(
            self.schema,
            shape,
            self.unkeyed,
            self.segments + segments,
            (*self.steps, step),
            self.nullable or shape.nullable or may_be_missing or self._holds_unchecked,
            strictest(self.mark, shape.sensitive),
            self,
            may_be_missing,
        )

    @cached_property
    def path(self) -> str:
        """From the record's root, in today's names."""
        return ".".join(str(segment) for segment in self.segments if segment is not None)

    @cached_property
    def field(self) -> Field:
        shape = self.shape
        held = shape.element if isinstance(shape, ListOf) else shape
        return Field(
            self.steps, held.type if isinstance(held, Scalar) else None, self.nullable, held is not shape
        )

    @cached_property
    def options(self) -> tuple["ResolvedField", ...]:
        """One for each shape that its value may have."""
        if not isinstance(self.shape, Either):
            return (self,)
        return tuple(self.child(shape, name) for name, shape in self.shape.options.items())

    @cached_property
    def list(self) -> "ResolvedField | None":
        """Itself if it is a list, or its option that is one."""
        return next((option for option in self.options if isinstance(option.shape, ListOf)), None)

    @cached_property
    def element(self) -> "ResolvedField":
        """The level of a list's elements."""
        assert isinstance(self.shape, ListOf)
        shape = self.shape.element
        return replace(
            self.child(shape, 0, None), steps=(), nullable=shape.nullable or self.unkeyed, parent=None
        )

    @cached_property
    def scalars(self) -> tuple["ScalarTarget", ...]:
        """The scalars that an operand is compared with: itself, its options, and a list's elements."""
        return tuple(self._scalars(None))

    @cached_property
    def sensitivity(self) -> str | None:
        """The level of the mark over it, or on any of its options or elements."""
        elements = self.list.element.options if self.list else ()
        mark = strictest(*(place.mark for place in (*self.options, *elements)))
        return mark.level if mark else None

    @cached_property
    def in_event_body(self) -> bool:
        return self.schema.kind == "events" and self.segments[2:3] == ("body",)

    def _scalars(self, within: Field | None) -> Iterator["ScalarTarget"]:
        for option in self.options:
            if isinstance(option.shape, Scalar):
                yield ScalarTarget(option.shape, option.field, within)
            elif isinstance(option.shape, ListOf) and within is None:
                yield from option.element._scalars(option.field)


@dataclass(frozen=True, eq=False)
class ScalarTarget:
    """A scalar, and the list that it is an element of, if any."""

    shape: Scalar
    field: Field
    within: Field | None


MAX_PATH_LENGTH = 1000
MAX_SEGMENTS = 32
_POSITION = re.compile("0|[1-9][0-9]{0,8}")
_SURROGATE = re.compile("[\ud800-\udfff]")


@lru_cache(maxsize=4096)
def resolve(level: ResolvedField, path: str, through_lists: bool = False) -> ResolvedField:
    """With `through_lists` a path may go on into a list's objects, and no store can use the place's field."""
    names = path.split(".")
    if len(path) > MAX_PATH_LENGTH or len(names) > MAX_SEGMENTS or _SURROGATE.search(path):
        raise PlanFault(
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


def members(place: ResolvedField) -> Iterator[ResolvedField]:
    """All the declared fields beneath a place, at its level."""
    for option in place.options:
        if isinstance(option.shape, Object) and not option.shape.recursive:
            for name in option.shape.members:
                member = _member(option, option.shape, name)
                yield member
                yield from members(member)


def _walk(
    place: ResolvedField, names: Sequence[str], through_lists: bool
) -> tuple[ResolvedField, Sequence[str]]:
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


def _step(place: ResolvedField, names: Sequence[str]) -> tuple[ResolvedField, Sequence[str]] | None:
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


def _column(
    root: ResolvedField, shape: Object, names: Sequence[str]
) -> tuple[ResolvedField, Sequence[str]] | None:
    rest: Sequence[str] = ()
    if root.schema.kind != "dataset":
        name, rest = re.sub("_([a-z])", lambda found: found[1].upper(), names[0]), names[1:]
    # A dataset is flat, so dots may belong to a column's name.
    elif (name := ".".join(names)) not in shape.members:
        name, rest = names[0], names[1:]
    return (_member(root, shape, name), rest) if name in shape.members else None


def _member(place: ResolvedField, shape: Object, name: str) -> ResolvedField:
    member = shape.members[name]
    return place.child(member, name, name, may_be_missing=member.optional)


def _renamed(
    level: ResolvedField, place: ResolvedField, rest: Sequence[str]
) -> tuple[ResolvedField, Sequence[str]] | None:
    """Where to go on from and by which names, if those that led nowhere begin a former path."""
    for length in range(len(rest), 0, -1):
        if current := place.schema.former_names.get(".".join([*_names(place), *rest[:length]])):
            names = current.split(".")
            for start in (place, level):
                known = _names(start)
                if names[: len(known)] == known:
                    return start, [*names[len(known) :], *rest[length:]]
    return None


def _names(place: ResolvedField) -> list[str]:
    return [segment for segment in place.segments if isinstance(segment, str)]


def _unknown(level: ResolvedField, path: str, reached: ResolvedField, rest: Sequence[str]) -> PlanFault:
    if reached.list and not _walk(reached.list.element, rest, True)[1]:
        return PlanFault(
            "element-scope-required",
            f"{reached.path} is a list: reach {'.'.join(rest)} through element-match or elements, "
            f"or by position, as in {reached.path}.0.{'.'.join(rest)}",
        )
    holder = f"an element of {level.path}" if level.segments else level.schema.model
    near = _nearest(level, path, reached)
    return PlanFault(
        "unknown-field",
        f"{holder} has no field {path!r}" + (f": the nearest is {near}" if near else ""),
    )


def _nearest(level: ResolvedField, path: str, reached: ResolvedField) -> str | None:
    start = reached.list.element if reached.list else reached
    skipped = len(level.path) + 1 if level.segments else 0
    known = {place.path[skipped:]: None for origin in (level, start) for place in members(origin)}
    wanted = path[:100]
    same_name = [each for each in known if each.lower().endswith("." + wanted.lower())]
    return same_name[0] if same_name else nearest(wanted, known, 0)
