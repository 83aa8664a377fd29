"""What guides the server's choice of an index."""

from collections.abc import Iterator, Sequence

from wowquery.spi import (
    Compare,
    Condition,
    In,
    IsNull,
    Order,
    SnapshotMatches,
    Steps,
    TextMatch,
    conjuncts,
    ordering_indexes,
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


def _steps(condition: Condition) -> Steps | None:
    return condition.field.steps if isinstance(condition, Compare | In | IsNull | TextMatch) else None
