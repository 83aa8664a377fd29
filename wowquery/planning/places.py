"""A place in a record: its shape, how a store reaches it, and what protects it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from wowquery.ir.conditions import Field, Step
from wowquery.model.markers import Sensitive, strictest
from wowquery.model.schema.shapes import Either, ListOf, Scalar, Schema, Shape

Segment = str | int | None
"""A name or a position, as the record spells it. `None` stands for every element of a list."""


@dataclass(frozen=True, eq=False)
class Place:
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
    holder: "Place | None" = None
    may_be_missing: bool = False
    """Even though its holder is there."""

    @property
    def _holds_unchecked(self) -> bool:
        """Whether what is beneath it may be null whatever its type says, as in a table that others write."""
        return (self.unkeyed and bool(self.segments)) or self.schema.kind == "dataset"

    def child(self, shape: Shape, step: Step, *segments: Segment, may_be_missing: bool = True) -> "Place":
        return Place(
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
    def options(self) -> tuple["Place", ...]:
        """One for each shape that its value may have."""
        if not isinstance(self.shape, Either):
            return (self,)
        return tuple(self.child(shape, name) for name, shape in self.shape.options.items())

    @cached_property
    def list(self) -> "Place | None":
        """Itself if it is a list, or its option that is one."""
        return next((option for option in self.options if isinstance(option.shape, ListOf)), None)

    @cached_property
    def element(self) -> "Place":
        """The level of a list's elements."""
        assert isinstance(self.shape, ListOf)
        shape = self.shape.element
        return replace(
            self.child(shape, 0, None), steps=(), nullable=shape.nullable or self.unkeyed, holder=None
        )

    @cached_property
    def scalars(self) -> tuple["Reach", ...]:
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

    def _scalars(self, within: Field | None) -> Iterator["Reach"]:
        for option in self.options:
            if isinstance(option.shape, Scalar):
                yield Reach(option.shape, option.field, within)
            elif isinstance(option.shape, ListOf) and within is None:
                yield from option.element._scalars(option.field)


@dataclass(frozen=True, eq=False)
class Reach:
    """A scalar, and the list that it is an element of, if any."""

    shape: Scalar
    field: Field
    within: Field | None
