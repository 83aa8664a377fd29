"""The three statements that a store runs, `Select`, `CountStatement` and `Grouping`, and what it may lack."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, Self, TypeAlias

from msgspec import Struct

from wowquery.ir.conditions import (
    ALWAYS,
    AllOf,
    AnyOf,
    Compare,
    Condition,
    Expression,
    Field,
    IsNull,
    Node,
    Not,
    Slot,
    Value,
)


class Order(Node, frozen=True):
    """One field to sort by. Nulls come first ascending and last descending.

    A list of scalars goes by its least element ascending and its greatest descending, and is null if it has
    none.
    """

    field: Field
    descending: bool


class JoinedModel(Node, frozen=True):
    """Says which snapshots of a model a statement's links can reach: those that the reader may see.

    `where` has no link in it. It holds wherever the model is joined, even if that is the statement's own.
    """

    model: str
    where: Condition


class Select(Node, frozen=True, cache_hash=True):
    """Asks for the records that match, in an order. That ends with the record's key, where it has one."""

    where: Condition
    order: tuple[Order, ...]
    limit: Slot | None = None
    offset: Slot | None = None
    after: tuple[Slot | None, ...] | None = None
    """Only records that come after these keys, one for each of `order`. `None` stands for a null."""
    joined: tuple[JoinedModel, ...] = ()
    """One for each model that a link names. It may also have models that no link names."""
    returns: tuple[Field, ...] = ()
    """Fields of `order` that are in joined records. With any, each record comes as a `RecordWithKeys`."""


class RecordWithKeys(bytes):
    """A record's JSON, with the key or `None` that the statement saw for each of its `Select.returns`.

    A cursor is made of those, since a second read might see other values than the ones that were sorted.
    """

    keys: Sequence[Any]

    def __new__(cls, record: bytes, keys: Sequence[Any]) -> Self:
        self = super().__new__(cls, record)
        self.keys = keys
        return self


class CountStatement(Node, frozen=True, cache_hash=True):
    """Asks how many records match, counting no further than `limit`."""

    where: Condition
    limit: Slot | None = None
    joined: tuple[JoinedModel, ...] = ()


class Unnest(Node, frozen=True):
    """Has a grouping run over the elements of a list that meet `where`. The list is a field of the level
    before.
    """

    field: Field
    where: Condition = ALWAYS


class Terms(Node, frozen=True):
    """A group key that is the value itself. A list of scalars counts once under each distinct element, or
    under null.
    """

    value: Expression
    missing: Slot | None = None
    """The key that stands for null: of the value's type."""


class Floor(Node, frozen=True):
    """A group key for a histogram: `floor(value / interval)`, as an `int`.

    The interval, in `slot`, is a `Decimal` for an integer or a decimal, which is divided exactly; else a
    float.
    """

    value: Expression
    slot: Slot


class Calendar(Struct, frozen=True):
    """A time zone's days, months or other periods, as runs of equally long ones, so that no store handles
    zones.

    Its numbers are in the units of a field's keys. With `v` rounded down to an integer and `i` the last run
    that starts at or before it, the period of `v` is `firsts[i] + (v - starts[i]) // widths[i]`, modulo
    `cycle` unless that is 0. No period is negative, but that of a value outside `starts[0] <= v < end` is -1.
    """

    starts: tuple[int, ...]
    widths: tuple[int, ...]
    firsts: tuple[int, ...]
    end: int
    cycle: int = 0


class Period(Node, frozen=True):
    """A group key for a date histogram: the number of the value's period in the `Calendar` in `slot`."""

    value: Value
    slot: Slot


GroupKey: TypeAlias = Terms | Floor | Period


class Measure(Node, frozen=True):
    """A figure over the rows of a group that meet `where`. Nulls are skipped.

    `count` (of rows, if there is no value) and `distinct` give 0 for no values; the others give null.
    `sum` of integers or decimals is exact at any size. `variance` is the population's, a float. A float is
    null if the true figure overflows, but not if only a step on the way to it would.
    `percentile` is the least value with that share (a `Decimal` from 0 to 100, in `slot`) at or below it.
    `first` and `last` are the value in the row with the least and the greatest (`order`, record's key,
    value), among rows where `order` is not null.
    """

    function: Literal["count", "distinct", "sum", "min", "max", "variance", "percentile", "first", "last"]
    value: Expression | None = None
    where: Condition = ALWAYS
    slot: Slot | None = None
    order: Value | None = None


class GroupOrder(Node, frozen=True):
    """One column of a grouping's rows to sort them by."""

    column: int
    """An index into a group's row. Nulls go as in `Order`."""
    descending: bool


class Grouping(Node, frozen=True, cache_hash=True):
    """Asks for a row for each group of the records that match: its keys, then its measures.

    With no keys there is always one row. A null value has a null key. Without `order` the rows come in any
    order, and `limit` keeps any of them. An integer sum or expression may be given as a `Decimal`, and a
    decimal with any scale.
    """

    where: Condition
    unnest: tuple[Unnest, ...]
    keys: tuple[GroupKey, ...]
    measures: tuple[Measure, ...]
    order: tuple[GroupOrder, ...] = ()
    limit: Slot | None = None
    joined: tuple[JoinedModel, ...] = ()


Statement: TypeAlias = Select | CountStatement | Grouping


class Bindings(Struct):
    """What differs between two runs of one statement: each slot's value, and how to make the call."""

    values: Sequence[Any]
    timeout: float | None = None
    """Seconds, for a server that needs to be told. The caller also cancels the call when they are up."""
    fresh: bool = False
    """Whether it must see every write, so that no replica may answer."""
    joined: Mapping[str, Any] = {}
    """The `Records` of the snapshots of each `JoinedModel`, by its name. The same store made them."""


def after_position(order: Sequence[Order], after: Sequence[Slot | None]) -> Condition:
    """`Select.after` as a condition, for a store with no row comparison. No field of the order is a list.

    The tree stays shallow however long the order is, because servers limit nesting.
    """
    branches: list[Condition] = []
    ties: list[Condition] = []
    for term, slot in zip(order, after, strict=True):
        branches += [AllOf((*ties, step)) if ties else step for step in _past(term, slot)]
        ties.append(IsNull(term.field) if slot is None else Compare(term.field, "eq", slot))
    if len(branches) == 1:
        return branches[0]
    return _with_bound(AnyOf(tuple(branches)), order[0], after[0])


def _past(term: Order, slot: Slot | None) -> list[Condition]:
    """The ways in which one field can come strictly after its key."""
    if not term.descending:
        return [Not(IsNull(term.field)) if slot is None else Compare(term.field, "gt", slot)]
    if slot is None:
        return []
    less = Compare(term.field, "lt", slot)
    return [less, IsNull(term.field)] if term.field.nullable else [less]


def _with_bound(condition: Condition, first: Order, slot: Slot | None) -> Condition:
    """Adds the range of the first field that the condition implies, so that an index can seek to it."""
    if slot is None or (first.descending and first.field.nullable):
        return condition
    return AllOf((Compare(first.field, "lte" if first.descending else "gte", slot), condition))


class Feature(StrEnum):
    """A part of the statements that a store need not support."""

    JOIN = "join"
    """`SnapshotMatches`. Without it the gateway checks the ids that an events query names."""
    SEARCH = "search"
    """`Search`."""


@dataclass(frozen=True)
class Capabilities:
    """The features that a store lacks, which by default are none, and whether it joins references."""

    lacks: Mapping[Feature, str] = field(default_factory=dict)
    """Each missing feature, with the reason that a refusal gives."""
    joins_references: bool = False
    """Whether it runs statements that have a `Link`. A store that does not say so is never given one."""
