"""What guides the server's choice of an index."""

from collections.abc import Iterator, Sequence

from wowquery.spi import (
    Compare,
    Condition,
    In,
    IsNull,
    Order,
    Select,
    SnapshotMatches,
    Steps,
    TextMatch,
    conjuncts,
    ordering_indexes,
    pins,
    ranged,
)
from wowquery_sql.bindings import Relation


def names_tenants(relation: Relation, condition: Condition) -> bool:
    return isinstance(condition, Compare | In) and condition.field == relation.tenant


def rivals(relation: Relation, where: Condition, order: Sequence[Order]) -> list[Condition]:
    """The parts of a filter that only another index than the one that gives the order could answer."""
    narrowing = [part for part in conjuncts(where) if ranged(relation, part)]
    others: Iterator[list[Condition]] = (
        [part for part in narrowing if not isinstance(part, SnapshotMatches) and _steps(part) not in fields]
        for fields in ordering_indexes(relation, where, order)
    )
    return min(others, key=len, default=[])


def is_walk(relation: Relation, select: Select) -> bool:
    """Whether just one index gives a tenant's first matches in order, and it answers the whole filter."""
    if relation.tenant is None or relation.tenant.steps not in pins(select.where) or select.limit is None:
        return False
    match list(ordering_indexes(relation, select.where, select.order)):
        case [fields]:
            answered = {relation.tenant.steps, ("deleted",), *fields}
            return all(
                isinstance(it, Compare) and it.field.steps in answered for it in conjuncts(select.where)
            )
        case _:
            return False


def _steps(condition: Condition) -> Steps | None:
    return condition.field.steps if isinstance(condition, Compare | In | IsNull | TextMatch) else None
