"""What an order means."""

import asyncio
from collections.abc import AsyncIterable, Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from wowquery.ir.statements import Order
from wowquery.stores.evaluation.conditions import key_getter
from wowquery.stores.values import StoredRow

T = TypeVar("T")
SortKey: TypeAlias = tuple[Callable[[T], Any], bool]
"""What to sort by, and whether descending."""

_LONG_SORT = 4096


async def sort(items: list[T], ranks: Sequence[SortKey[T]]) -> list[T]:
    """A stable pass for each rank, the least significant first. A null is less than any value."""
    for rank, descending in reversed(ranks):
        nulls = [item for item in items if rank(item) is None]
        others = [item for item in items if rank(item) is not None] if nulls else items
        others.sort(key=rank, reverse=descending)
        items = others + nulls if descending else nulls + others
        if len(items) > _LONG_SORT:
            await asyncio.sleep(0)
    return items


async def first_rows(
    batches: AsyncIterable[list[StoredRow]], order: Sequence[Order], limit: int | None
) -> list[StoredRow]:
    """The first rows in an order. It holds and sorts only those that may still be among them."""
    ranks = [(_rank(term), term.descending) for term in order]
    rows: list[StoredRow] = []
    last: StoredRow | None = None
    async for batch in batches:
        rows += batch if last is None else _not_past(batch, last, ranks[0])
        if limit and len(rows) > 2 * limit:
            rows = (await sort(rows, ranks))[:limit]
            last = rows[-1]
    return (await sort(rows, ranks))[:limit]


def _not_past(rows: list[StoredRow], last: StoredRow, first: SortKey[StoredRow]) -> list[StoredRow]:
    rank, descending = first
    bound = rank(last)
    if bound is None:
        return rows if descending else [row for row in rows if rank(row) is None]
    if descending:
        return [row for row in rows if (key := rank(row)) is not None and key >= bound]
    return [row for row in rows if (key := rank(row)) is None or key <= bound]


def _rank(term: Order) -> Callable[[StoredRow], Any]:
    read = key_getter(term.field.steps)
    if not term.field.many:
        return lambda row: read(row.keys)
    extreme = max if term.descending else min
    return lambda row: extreme((key for key in read(row.keys) or () if key is not None), default=None)
