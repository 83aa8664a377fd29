"""The dozen conditions that every filter is lowered to, and the fields and expressions that they test.

Nodes hold no operands, only slots: indexes into `Bindings.values`. So equal trees compile alike, and a tree
is the key of its compiled form. Logic has two values: a node never matches a null unless it says so, and
`Not` is its exact complement.
"""

from typing import Literal, TypeAlias

from msgspec import Struct

from wowquery.model.schema.shapes import ValueType

Slot: TypeAlias = int
Comparison: TypeAlias = Literal["eq", "gt", "gte", "lt", "lte"]
NumberType: TypeAlias = Literal["integer", "decimal", "float"]


class Node(Struct, frozen=True):
    """An immutable, hashable part of a statement."""


class Entry(Node, frozen=True):
    """A step to a map's entry. Its name is a user's text."""

    name: str


class Link(Node, frozen=True, cache_hash=True):
    """A reference between two snapshots: the referrer holds the `aggregateId` of the target.

    Text is the id itself, and so is a uuid's key. An integer stands for its plain decimal digits, so 7 never
    names "007". Of the other model, only the records that meet its `JoinedModel.where` exist.
    """

    model: str
    """The other model: the target's or, in `AnyReferrer`, the referrer's."""
    key: "Field"
    """The scalar that holds the id: in the referrer, or in the element of the last of `lists`."""
    lists: tuple["Field", ...] = ()
    """The lists on the way to it, outermost first. Each is a field of the element of the one before."""
    same_tenant: bool = True
    """Whether the two have one `tenantId`. They need not if the target's model is fixed to one tenant."""


Step: TypeAlias = str | int | Entry | Link
"""An object's member or an `Either`'s option; a position in a list; an entry of a map; the target of a
reference.

Links have no `lists` here, and only begin the steps of a record's field, never an element's. Where there is
no target, the field is missing."""


class Field(Node, frozen=True, cache_hash=True):
    """The path to a value in a record's keys, or in a list's element. No steps mean the element itself."""

    steps: tuple[Step, ...]
    type: ValueType | None
    """`None` unless it holds a scalar or a list of scalars."""
    nullable: bool = True
    """False only if it is never null or missing, whatever is on the way to it."""
    many: bool = False
    """Whether it is a list."""


class Value(Node, frozen=True):
    """An expression that reads a field. In a grouping that is of the innermost element, unless `root`."""

    field: Field
    root: bool = False

    @property
    def type(self) -> ValueType | None:
        """The type of the field's keys."""
        return self.field.type


class Constant(Node, frozen=True):
    """An expression that is an operand: a `float` if that is its type, else a `Decimal`."""

    slot: Slot
    type: NumberType = "float"
    places: int = 0
    """How many digits an exact one has after the point."""


class Arithmetic(Node, frozen=True):
    """The sum, difference, product or quotient of two expressions. It is null if either is null.

    As an integer or a decimal it has only such sides and never divides. It is then exact, or raises
    `too_many_digits`. As a float it takes each side as the nearest float, is 0 if the result underflows, and
    is null if the divisor is zero or a side or the result is not finite.
    """

    operator: Literal["add", "subtract", "multiply", "divide"]
    left: "Expression"
    right: "Expression"
    type: NumberType = "float"


Expression: TypeAlias = Value | Constant | Arithmetic


class AllOf(Node, frozen=True):
    """Matches if every part does. With no parts it is `ALWAYS`."""

    parts: tuple["Condition", ...]


class AnyOf(Node, frozen=True):
    """Matches if any part does. With no parts it is `NEVER`."""

    parts: tuple["Condition", ...]


class Not(Node, frozen=True):
    """Matches exactly the records that its part does not."""

    part: "Condition"


class Compare(Node, frozen=True):
    """Compares a scalar field with an operand, which is a key of its type. Text compares by code point."""

    field: Field
    comparison: Comparison
    slot: Slot


class In(Node, frozen=True):
    """Matches if a scalar field is in the operand, a tuple of keys that is not empty."""

    field: Field
    slot: Slot


class TextMatch(Node, frozen=True):
    """Matches if a text field contains, starts with or ends with the operand, which has no wildcards.

    If `folded`, the operand has been through `fold_case`, and the field must go through it too.
    """

    field: Field
    where: Literal["contains", "starts-with", "ends-with"]
    folded: bool
    slot: Slot


class IsNull(Node, frozen=True):
    """Matches if a field, of any shape, is null or missing."""

    field: Field


class Exists(Node, frozen=True):
    """Matches if a field is there, even as a null.

    It is asked only of a map's entry, a position in a list or an optional member.
    """

    field: Field


class AnyElement(Node, frozen=True):
    """Matches if one element of a list meets the whole condition, whose fields are relative to it."""

    field: Field
    condition: "Condition"


class Search(Node, frozen=True):
    """Full-text search of some fields for the operand, a tuple of words that is not empty.

    Each word must be in one of the fields. A `phrase` must be all in a row, in one text.
    """

    paths: tuple[str, ...]
    phrase: bool
    slot: Slot


class Computed(Node, frozen=True):
    """Compares an expression with an operand: a `float` if that is its type, else any `Decimal`."""

    expression: Expression
    comparison: Comparison
    slot: Slot


class SnapshotMatches(Node, frozen=True):
    """Matches an event record if its aggregate's snapshot, in `Generation.snapshots`, meets the condition."""

    condition: "Condition"


class AnyTarget(Node, frozen=True):
    """Matches a record if one of the targets that it names meets the condition, whose fields are that
    target's.
    """

    link: Link
    condition: "Condition"


class AnyReferrer(Node, frozen=True):
    """Matches a record if one of the records that name it meets the condition, whose fields are that
    referrer's.
    """

    link: Link
    condition: "Condition"


Condition: TypeAlias = (
    AllOf
    | AnyOf
    | Not
    | Compare
    | In
    | TextMatch
    | IsNull
    | Exists
    | AnyElement
    | Search
    | Computed
    | SnapshotMatches
    | AnyTarget
    | AnyReferrer
)

ALWAYS = AllOf(())
NEVER = AnyOf(())
