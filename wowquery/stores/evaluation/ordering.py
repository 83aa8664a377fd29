"""Sorts rows in Python as an `Order` says, and finds those that come after a cursor."""

import asyncio
from collections.abc import AsyncIterable, Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from wowquery.ir.conditions import Slot
from wowquery.ir.statements import Order, after_position
from wowquery.stores.evaluation.conditions import EvaluationContext, field_getter, key_getter, matcher
from wowquery.stores.values import StoredRow

T = TypeVar("T")
SortKey: TypeAlias = tuple[Callable[[T], Any], bool]
"""A function that gives the value to sort by, and whether the order is descending."""

_LONG_SORT = 4096


async def sort(items: list[T], sort_keys: Sequence[SortKey[T]]) -> list[T]:
    """Sort by several keys, with a stable pass for each from the last. A null is less than any value."""
    for sort_key, descending in reversed(sort_keys):
        nulls = [item for item in items if sort_key(item) is None]
        others = [item for item in items if sort_key(item) is not None] if nulls else items
        others.sort(key=sort_key, reverse=descending)
        items = others + nulls if descending else nulls + others
        if len(items) > _LONG_SORT:
            await asyncio.sleep(0)
    return items


async def first_rows(
    batches: AsyncIterable[list[StoredRow]],
    order: Sequence[Order],
    limit: int | None,
    context: EvaluationContext | None = None,
) -> list[StoredRow]:
    """The first `limit` rows in an order. It holds and sorts only the rows that may still be among them.

    Only an order with a joined field needs the `context`.
    """
    sort_keys = [(_sort_key(term, context), term.descending) for term in order]
    rows: list[StoredRow] = []
    last: StoredRow | None = None
    async for batch in batches:
        rows += batch if last is None else _not_after(batch, last, sort_keys[0])
        if limit and len(rows) > 2 * limit:
            rows = (await sort(rows, sort_keys))[:limit]
            last = rows[-1]
    return (await sort(rows, sort_keys))[:limit]


def follows(
    order: Sequence[Order], after: Sequence[Slot | None], context: EvaluationContext
) -> Callable[[StoredRow], bool]:
    """A test of whether a row comes after the position in `Select.after`."""
    matches = matcher(after_position(order, after))
    return lambda row: matches(row.keys, context)


def _not_after(rows: list[StoredRow], last: StoredRow, first: SortKey[StoredRow]) -> list[StoredRow]:
    """The rows that the first sort key alone does not put after `last`."""
    sort_key, descending = first
    bound = sort_key(last)
    if bound is None:
        return rows if descending else [row for row in rows if sort_key(row) is None]
    if descending:
        return [row for row in rows if (key := sort_key(row)) is not None and key >= bound]
    return [row for row in rows if (key := sort_key(row)) is None or key <= bound]


def _sort_key(term: Order, context: EvaluationContext | None) -> Callable[[StoredRow], Any]:
    read = key_getter(term.field.steps) if context is None else field_getter(term.field, context)
    if not term.field.many:
        return lambda row: read(row.keys)
    extreme = max if term.descending else min
    return lambda row: extreme((key for key in read(row.keys) or () if key is not None), default=None)
