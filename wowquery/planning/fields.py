"""Resolves a path such as `state.lines.0.sku` against a schema, to a `ResolvedField`."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

from wowquery.errors import nearest
from wowquery.ir.conditions import Entry, Field, Step
from wowquery.model.markers import Sensitive, strictest
from wowquery.model.schema.shapes import Either, ListOf, MapOf, Object, Scalar, Schema, Shape
from wowquery.model.uuids import UuidSpellings
from wowquery.planning.faults import PlanFault

Segment = str | int | None
"""A name or an index in a path, as the record has it. `None` stands for every element of a list."""


SYSTEM_COLUMNS: Mapping[str, str] = {
    "id": "aggregateId",
    "tenant": "tenantId",
    "owner": "ownerId",
    "space": "spaceId",
}
"""The members of a snapshot or an event record that hold identifiers, by their roles."""
_ROLES: Mapping[Segment, str] = {name: role for role, name in SYSTEM_COLUMNS.items()}

MAX_PATH_LENGTH = 1000
MAX_SEGMENTS = 32
_POSITION = re.compile("0|[1-9][0-9]{0,8}")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, eq=False)
class ResolvedField:
    """A field that a path has led to: its shape, how a store reaches it, and whether it is sensitive.

    The record itself is one too, and so is the element of a list. Each of those is a *base*, from which paths
    start.
    """

    schema: Schema
    shape: Shape
    unkeyed: bool
    """Some values were stored without a key, so any of the application's fields may compare as null."""
    segments: tuple[Segment, ...] = ()
    """The way to it in the record's JSON, from the root. Empty for the record itself."""
    steps: tuple[Step, ...] = ()
    """The way to it in the record's keys, from its base."""
    nullable: bool = False
    mark: Sensitive | None = None
    """The strictest `Sensitive` mark on it or on any field above it."""
    parent: "ResolvedField | None" = None
    may_be_missing: bool = False
    """It may be absent even though its parent is there, as a map's entry may."""
    via: str = ""
    """If it is in the target of a reference: the path to that snapshot, such as `refs.customer`. `segments`
    then start there, and `steps` begin with the links."""
    spellings: UuidSpellings | None = None
    """For the record itself: how its followed log spells UUIDs."""

    @property
    def is_stored_record(self) -> bool:
        """Whether it is a whole snapshot or event record, in which no field is named `refs`."""
        return not self.segments and self.schema.kind != "dataset"

    @property
    def _children_may_be_null(self) -> bool:
        """Whether the fields beneath it may be null whatever their types say, as in a table that others
        write.
        """
        return (self.unkeyed and bool(self.segments)) or self.schema.kind == "dataset"

    def child(
        self, shape: Shape, step: Step, *segments: Segment, may_be_missing: bool = True
    ) -> "ResolvedField":
        """Returns the field that is one step beneath this one."""
        return ResolvedField(
            self.schema,
            shape,
            self.unkeyed,
            self.segments + segments,
            (*self.steps, step),
            self.nullable or shape.nullable or may_be_missing or self._children_may_be_null,
            strictest(self.mark, shape.sensitive),
            self,
            may_be_missing,
            self.via,
        )

    @cached_property
    def respell(self) -> Callable[[Sequence[str]], Sequence[str]] | None:
        """If it holds identifiers of a followed log: gives a reader's in the spellings that it may have."""
        spellings = self.parent and self.parent.spellings
        return partial(spellings.of, role) if spellings and (role := _ROLES.get(self.segments[-1])) else None

    @cached_property
    def path(self) -> str:
        """The dotted path from the record's root, with any former names replaced by the current ones."""
        names = [str(segment) for segment in self.segments if segment is not None]
        return ".".join([self.via, *names] if self.via else names)

    @cached_property
    def field(self) -> Field:
        """The field as a statement refers to it."""
        shape = self.shape
        if self.via and not self.segments:
            return resolve(self, "aggregateId").field  # A target is there if its id is.
        value_shape = shape.element if isinstance(shape, ListOf) else shape
        return Field(
            self.steps,
            value_shape.type if isinstance(value_shape, Scalar) else None,
            self.nullable,
            value_shape is not shape,
        )

    @cached_property
    def options(self) -> tuple["ResolvedField", ...]:
        """One field for each alternative of a union, or else just this field."""
        if not isinstance(self.shape, Either):
            return (self,)
        return tuple(self.child(shape, name) for name, shape in self.shape.options.items())

    @cached_property
    def list(self) -> "ResolvedField | None":
        """This field if it is a list, or the alternative of its union that is one."""
        return next((option for option in self.options if isinstance(option.shape, ListOf)), None)

    @cached_property
    def element(self) -> "ResolvedField":
        """Any element of this list, as the base for the paths within it."""
        assert isinstance(self.shape, ListOf)
        shape = self.shape.element
        return replace(
            self.child(shape, 0, None), steps=(), nullable=shape.nullable or self.unkeyed, parent=None
        )

    @cached_property
    def scalars(self) -> tuple["ScalarTarget", ...]:
        """The scalars that an operand is compared with: the field itself, a union's alternatives, and a
        list's elements.
        """
        return tuple(self._scalars(None))

    @cached_property
    def sensitivity(self) -> str | None:
        """The strictest sensitivity level on the field, above it, or on its alternatives or elements."""
        elements = self.list.element.options if self.list else ()
        mark = strictest(*(resolved.mark for resolved in (*self.options, *elements)))
        return mark.level if mark else None

    @cached_property
    def in_event_body(self) -> bool:
        """Whether it is `events.body` of an event record, or lies beneath that."""
        return self.schema.kind == "events" and self.segments[2:3] == ("body",)

    def _scalars(self, in_list: Field | None) -> Iterator["ScalarTarget"]:
        for option in self.options:
            if isinstance(option.shape, Scalar):
                yield ScalarTarget(option.shape, option.field, in_list)
            elif isinstance(option.shape, ListOf) and in_list is None:
                yield from option.element._scalars(option.field)


@dataclass(frozen=True, eq=False)
class ScalarTarget:
    """One scalar that an operand can be compared with.

    If it is the element of a list, `in_list` is that list.
    """

    shape: Scalar
    field: Field
    in_list: Field | None


@lru_cache(maxsize=4096)
def resolve(base: ResolvedField, path: str, through_lists: bool = False) -> ResolvedField:
    """Returns the field that a path names, from a base. Raises `PlanFault` if there is none.

    With `through_lists` the path may go on into the objects in a list, as in `lines.sku`. No store can use
    the `field` of such a result.
    """
    names = path.split(".")
    if len(path) > MAX_PATH_LENGTH or len(names) > MAX_SEGMENTS or _SURROGATE.search(path):
        raise PlanFault(
            "unknown-field",
            f"{path[:40]!r}... is no path: one is text of up to {MAX_PATH_LENGTH} characters "
            f"and {MAX_SEGMENTS} segments",
        )
    resolved, rest = _walk(base, names, through_lists)
    while rest:
        start, current = _follow_former_name(base, resolved, rest) or (resolved, rest)
        further, left = _walk(start, current, through_lists)
        if len(left) >= len(rest):
            raise _unknown_field(base, path, resolved, rest)
        resolved, rest = further, left
    return resolved


def declared_fields(resolved: ResolvedField) -> Iterator[ResolvedField]:
    """Yields every declared member beneath a field, at any depth, without entering lists or maps."""
    for option in resolved.options:
        if isinstance(option.shape, Object) and not option.shape.recursive:
            for name in option.shape.members:
                member = _member(option, option.shape, name)
                yield member
                yield from declared_fields(member)


def _walk(
    resolved: ResolvedField, names: Sequence[str], through_lists: bool
) -> tuple[ResolvedField, Sequence[str]]:
    """Follows the names as far as they lead. Returns the field reached, and the names that are left."""
    while names:
        stepped = next(filter(None, (_step(option, names) for option in resolved.options)), None)
        if stepped:
            resolved, names = stepped
        elif through_lists and resolved.list:
            resolved = resolved.list.element
        else:
            break
    return resolved, names


def _step(resolved: ResolvedField, names: Sequence[str]) -> tuple[ResolvedField, Sequence[str]] | None:
    """Returns the field one step down and the names that are left, or `None` if there is no such field."""
    name, shape = names[0], resolved.shape
    if isinstance(shape, Object):
        if not resolved.segments:
            return _top_level_member(resolved, shape, names)
        return (_member(resolved, shape, name), names[1:]) if name in shape.members else None
    if isinstance(shape, ListOf) and _POSITION.fullmatch(name):
        return resolved.child(shape.element, int(name), int(name)), names[1:]
    if isinstance(shape, MapOf):
        # Nothing lies beneath a scalar, so the dots that are left belong to the key.
        name, rest = (".".join(names), ()) if isinstance(shape.value, Scalar) else (name, names[1:])
        return resolved.child(shape.value, Entry(name), name), rest
    return None


def _top_level_member(
    root: ResolvedField, shape: Object, names: Sequence[str]
) -> tuple[ResolvedField, Sequence[str]] | None:
    """Takes the first step, from the record's root. A system field may be written in snake case."""
    rest: Sequence[str] = ()
    if root.schema.kind != "dataset":
        name, rest = re.sub("_([a-z])", lambda found: found[1].upper(), names[0]), names[1:]
    # A dataset is flat, so dots may belong to a column's name.
    elif (name := ".".join(names)) not in shape.members:
        name, rest = names[0], names[1:]
    return (_member(root, shape, name), rest) if name in shape.members else None


def _member(resolved: ResolvedField, shape: Object, name: str) -> ResolvedField:
    member = shape.members[name]
    return resolved.child(member, name, name, may_be_missing=member.optional)


def _follow_former_name(
    base: ResolvedField, resolved: ResolvedField, rest: Sequence[str]
) -> tuple[ResolvedField, Sequence[str]] | None:
    """If the names that led nowhere begin the former path of a renamed field, returns a field to go on from
    and the current names.
    """
    for length in range(len(rest), 0, -1):
        if current := resolved.schema.former_names.get(".".join([*_names(resolved), *rest[:length]])):
            names = current.split(".")
            for start in (resolved, base):
                known = _names(start)
                if names[: len(known)] == known:
                    return start, [*names[len(known) :], *rest[length:]]
    return None


def _names(resolved: ResolvedField) -> list[str]:
    return [segment for segment in resolved.segments if isinstance(segment, str)]


def _unknown_field(base: ResolvedField, path: str, reached: ResolvedField, rest: Sequence[str]) -> PlanFault:
    """Returns the fault for a path that led only as far as `reached`, with a hint."""
    if reached.list and not _walk(reached.list.element, rest, True)[1]:
        return PlanFault(
            "element-scope-required",
            f"{reached.path} is a list: reach {'.'.join(rest)} through element-match or elements, "
            f"or by position, as in {reached.path}.0.{'.'.join(rest)}",
        )
    if base.segments and path.startswith("refs."):
        return PlanFault(
            "unsupported-capability",
            f"a reference is followed from the record, not from an element of {base.path}: move it out",
        )
    subject = f"an element of {base.path}" if base.segments else base.schema.model
    near = _nearest_path(base, path, reached)
    return PlanFault(
        "unknown-field",
        f"{subject} has no field {path!r}" + (f": the nearest is {near}" if near else ""),
    )


def _nearest_path(base: ResolvedField, path: str, reached: ResolvedField) -> str | None:
    start = reached.list.element if reached.list else reached
    skipped = len(base.path) + 1 if base.path else 0
    known = {
        resolved.path[skipped:]: None for origin in (base, start) for resolved in declared_fields(origin)
    }
    wanted = path[:100]
    same_name = [each for each in known if each.lower().endswith("." + wanted.lower())]
    return same_name[0] if same_name else nearest(wanted, known, 0)
