"""What guides the server's choice of an index."""

from collections.abc import Iterator, Sequence

from wowquery.spi.plan import (
    AllOf,
    Compare,
    Condition,
    In,
    IsNull,
    Order,
    Select,
    SnapshotMatches,
    TextMatch,
    may_be_refused,
)
from wowquery.stores.shared.encoding import Steps
from wowquery.stores.shared.indexes import conjuncts, equalities, ordering_indexes, uses_index_range
from wowquery_sql.bindings import Relation


def names_tenants(relation: Relation, condition: Condition) -> bool:
    return isinstance(condition, Compare | In) and condition.field == relation.tenant


def rivals(relation: Relation, where: Condition, order: Sequence[Order]) -> list[Condition]:
    """The parts of a filter that only another index than the one that gives the order could answer."""
    narrowing = [
        part for part in conjuncts(where) if uses_index_range(relation, part) and not may_be_refused(part)
    ]
    others: Iterator[list[Condition]] = (
        [part for part in narrowing if not isinstance(part, SnapshotMatches) and _steps(part) not in fields]
        for fields in ordering_indexes(relation, where, order)
    )
    return min(others, key=len, default=[])


def as_walk(relation: Relation, select: Select) -> Select | None:
    """If just one index gives a tenant's first matches in order, and it answers the whole filter."""
    pinned = equalities(select.where)
    if relation.tenant is None or relation.tenant.steps not in pinned or select.limit is None:
        return None
    indexes, parts = (
        list(ordering_indexes(relation, select.where, select.order)),
        list(conjuncts(select.where)),
    )
    if len(indexes) != 1:
        return None
    answered = {relation.tenant.steps, ("deleted",), *indexes[0]}
    if not all(isinstance(it, Compare) and it.field.steps in answered for it in parts):
        return None
    if any(term.field.steps not in pinned for term in select.order):
        return select
    if select.after is not None or any(field.steps not in pinned for field in relation.key):
        return None
    # Every index holds the key, and where tenants seem small, one that is read through for it seems as good
    # as one that seeks it. Only the latter gives a range of keys in order.
    last, slot = relation.key[-1], pinned[relation.key[-1].steps]
    others = [it for it in parts if not (isinstance(it, Compare) and _is_pin(it, last.steps, slot))]
    where = AllOf((*others, Compare(last, "gte", slot), Compare(last, "lte", slot)))
    return Select(where, (Order(last, False),), select.limit, select.offset)


def _is_pin(part: Compare, steps: Steps, slot: int) -> bool:
    return (part.field.steps, part.comparison, part.slot) == (steps, "eq", slot)


def _steps(condition: Condition) -> Steps | None:
    return condition.field.steps if isinstance(condition, Compare | In | IsNull | TextMatch) else None
