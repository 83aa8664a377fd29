"""Works out which parts of a statement a store's indexes can answer, to choose a query's form and to explain
it.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Protocol

from wowquery.ir.conditions import (
    AllOf,
    AnyOf,
    Compare,
    Condition,
    Entry,
    Field,
    In,
    IsNull,
    Search,
    SnapshotMatches,
    TextMatch,
)
from wowquery.ir.statements import Grouping, Order, Select, Statement
from wowquery.model.schema.shapes import Either, ListOf, MapOf, Object, Scalar, Shape
from wowquery.stores.shared.keys import Steps

_SCOPE = {("tenantId",), ("deleted",)}


class IndexedRecords(Protocol):
    """What these functions need to know of a store's table or collection: its key and its indexes."""

    @property
    def key(self) -> Sequence[Field]:
        """The fields that identify a record."""

    @property
    def tenant(self) -> Field | None:
        """The field that leads every index."""

    @property
    def indexes(self) -> Sequence[Sequence[Steps]]:
        """The fields of each ordered index, after the tenant."""

    @property
    def snapshots(self) -> "IndexedRecords":
        """For event records: the snapshots that `SnapshotMatches` joins."""

    def candidates(self, condition: Condition) -> object:
        """`None` unless an index of lists or maps can find what this condition matches."""


def conjuncts(condition: Condition) -> Iterator[Condition]:
    """The parts of a condition that must all hold, with nested `AllOf`s flattened."""
    if isinstance(condition, AllOf):
        for part in condition.parts:
            yield from conjuncts(part)
    else:
        yield condition


def equalities(condition: Condition) -> dict[Steps, int]:
    """The fields that a condition holds to one value, each as its steps, with the slot of that value."""
    return {
        part.field.steps: part.slot
        for part in conjuncts(condition)
        if isinstance(part, Compare) and part.comparison == "eq"
    }


def uses_lookup_index(records: IndexedRecords, condition: Condition) -> bool:
    """Whether an index of words, lists or maps can find the condition's matches."""
    return any(
        isinstance(part, Search) or records.candidates(part) is not None for part in conjuncts(condition)
    )


def uses_index_range(records: IndexedRecords, condition: Condition) -> bool:
    """Whether an ordered index leaves only some of a tenant's rows to read."""
    leading = {index[0] for index in records.indexes if index}

    def narrows(part: Condition) -> bool:
        match part:
            case Compare(field) | In(field) | IsNull(field) | TextMatch(field, "starts-with", False):
                return field.steps in leading
            case AnyOf(parts):
                return all(map(narrows, parts))
            case AllOf(parts):
                return any(map(narrows, parts))
            case SnapshotMatches(inner):
                return uses_index_range(records.snapshots, inner)
            case _:
                return False

    return narrows(condition)


def ordering_indexes(
    records: IndexedRecords, where: Condition, order: Sequence[Order]
) -> Iterator[Sequence[Steps]]:
    """The indexes that give a tenant's matches in order, each as its fields up to the first that varies."""
    fixed = {*equalities(where), *([records.tenant.steps] if records.tenant else [])}
    first = next((term.field.steps for term in order if term.field.steps not in fixed), None)
    if first is None:
        yield list(fixed)
    for index in records.indexes:
        leading = list(takewhile(fixed.__contains__, index))
        if list(index[len(leading) : len(leading) + 1]) == [first]:
            yield index[: len(leading) + 1]


def in_index_order(records: IndexedRecords, where: Condition, order: Sequence[Order]) -> bool:
    """Whether an index gives the matches in this order, at least by its first field that varies."""
    return any(True for _ in ordering_indexes(records, where, order))


def needs_full_scan(records: IndexedRecords, statement: Statement) -> bool:
    """Whether a statement reads or sorts all of a tenant's records, for want of an index."""
    where = statement.where
    if uses_index_range(records, where) or uses_lookup_index(records, where):
        return False
    filtered = any(not _is_scope(part) for part in conjuncts(where))
    if isinstance(statement, Select) and statement.order:
        by_key = statement.order[0].field.steps in {field.steps for field in records.key}
        return not in_index_order(records, where, statement.order) or (filtered and by_key)
    return filtered or isinstance(statement, Grouping)


def _is_scope(condition: Condition) -> bool:
    if isinstance(condition, SnapshotMatches):
        return all(map(_is_scope, conjuncts(condition.condition)))
    return isinstance(condition, Compare | In) and condition.field.steps in _SCOPE


def resolve_index(shape: Shape, path: str) -> tuple[Steps, Steps, Field | None]:
    """Resolve a declared index's path.

    Returns its steps up to its first list, its steps without list positions, and its field if it is one
    scalar.
    """
    segments = path.split(".")
    steps: Steps = ()
    root: Steps | None = None
    while True:
        match shape:
            case Either(options):
                name = _option(options, segments)
                steps, shape = (*steps, name), options[name]
            case ListOf(element) if segments and segments[0].isdecimal():
                steps, shape = (*steps, int(segments.pop(0))), element
            case ListOf(element):
                root, shape = root or steps, element
            case Object(members) if segments:
                steps, shape = (*steps, segments[0]), members[segments.pop(0)]
            case MapOf(value) if segments:
                steps, shape = (*steps, Entry(segments.pop(0))), value
            case _:
                field = Field(steps, shape.type) if isinstance(shape, Scalar) and root is None else None
                named = takewhile(lambda step: not isinstance(step, int), root or steps)
                return tuple(named), without_positions(steps), field


def without_positions(steps: Steps) -> Steps:
    """The steps, without those to a position in a list."""
    return tuple(step for step in steps if not isinstance(step, int))


def _option(options: Mapping[str, Shape], segments: Sequence[str]) -> str:
    """The first option of a union that the rest of a path can lead through."""

    def leads(option: Shape) -> bool:
        if isinstance(option, Object):
            return bool(segments) and segments[0] in option.members
        return isinstance(option, ListOf | MapOf) if segments else isinstance(option, Scalar)

    return next((name for name, option in options.items() if leads(option)), next(iter(options)))
