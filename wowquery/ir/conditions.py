"""The core nodes that every filter is lowered to.

Nodes hold no operands, only slots: indexes into the values of a call. So equal trees compile alike, and a
tree is the key of its compiled form. Logic has two values: a node never matches a null unless it says so,
and `Not` is its exact complement.
"""

from typing import Literal, TypeAlias

from msgspec import Struct

from wowquery.model.schema.shapes import ValueType

Slot: TypeAlias = int
Comparison: TypeAlias = Literal["eq", "gt", "gte", "lt", "lte"]
NumberType: TypeAlias = Literal["integer", "decimal", "float"]


class Node(Struct, frozen=True): ...


class Entry(Node, frozen=True):
    """A step to a map's entry. Its name is a user's text."""

    name: str


Step: TypeAlias = str | int | Entry
"""An object's member or an `Either`'s option; a position in a list; an entry of a map."""


class Field(Node, frozen=True, cache_hash=True):
    """A place in a record's keys, or in a list's element. With no steps it is the element itself."""

    steps: tuple[Step, ...]
    type: ValueType | None
    """`None` unless it holds a scalar or a list of scalars."""
    nullable: bool = True
    """False only if it is never null or missing, whatever is on the way to it."""
    many: bool = False
    """A list."""


class Value(Node, frozen=True):
    """A field's key. In a grouping it is of the innermost element, unless `root`."""

    field: Field
    root: bool = False

    @property
    def type(self) -> ValueType | None:
        return self.field.type


class Constant(Node, frozen=True):
    """A `float` if that is its type, else a `Decimal`."""

    slot: Slot
    type: NumberType = "float"
    places: int = 0
    """How many digits an exact one has after the point."""


class Arithmetic(Node, frozen=True):
    """Null if a side is null.

    As an integer or a decimal it has only such sides and never divides. It is then exact, or raises
    `too_many_digits`. As a float it takes each side as the nearest float, is 0 if the result underflows,
    and is null if the divisor is zero or a side or the result is not finite.
    """

    operator: Literal["add", "subtract", "multiply", "divide"]
    left: "Expression"
    right: "Expression"
    type: NumberType = "float"


Expression: TypeAlias = Value | Constant | Arithmetic


class AllOf(Node, frozen=True):
    parts: tuple["Condition", ...]


class AnyOf(Node, frozen=True):
    parts: tuple["Condition", ...]


class Not(Node, frozen=True):
    part: "Condition"


class Compare(Node, frozen=True):
    """A scalar against a key of its type. Text compares by code point."""

    field: Field
    comparison: Comparison
    slot: Slot


class In(Node, frozen=True):
    """A scalar against a tuple of keys, which is not empty."""

    field: Field
    slot: Slot


class TextMatch(Node, frozen=True):
    """No character is a wildcard. If `folded`, the operand is case-folded and the field must be too."""

    field: Field
    where: Literal["contains", "starts-with", "ends-with"]
    folded: bool
    slot: Slot


class IsNull(Node, frozen=True):
    """Null or missing, for a field of any shape."""

    field: Field


class Exists(Node, frozen=True):
    """Not missing. Only asked of a map's entry, a position or an optional member."""

    field: Field


class AnyElement(Node, frozen=True):
    """One element of a list meets the whole condition, whose fields are relative to it."""

    field: Field
    condition: "Condition"


class Search(Node, frozen=True):
    """A tuple of words, which is not empty: each in any of these fields, or all in a row in one passage."""

    paths: tuple[str, ...]
    phrase: bool
    slot: Slot


class Computed(Node, frozen=True):
    """An expression against a `float` if that is its type, else against a `Decimal` of any length."""

    expression: Expression
    comparison: Comparison
    slot: Slot


class SnapshotMatches(Node, frozen=True):
    """For an event record: its aggregate's snapshot, in the same generation, meets the condition."""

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
)

ALWAYS = AllOf(())
NEVER = AnyOf(())
