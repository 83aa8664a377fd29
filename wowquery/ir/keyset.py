"""`Select.after` as a condition, for stores that cannot compare row values."""

from collections.abc import Sequence

from wowquery.ir.conditions import AllOf, AnyOf, Compare, Condition, IsNull, Not, Slot
from wowquery.ir.statements import Order


def beyond(order: Sequence[Order], after: Sequence[Slot | None]) -> Condition:
    """Matches the records that come after these keys. No field of the order is a list.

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
