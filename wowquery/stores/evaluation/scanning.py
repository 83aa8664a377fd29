"""`ScanningRecords`: every query answered in Python, for a store that can only list its rows."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from typing import Any

from wowquery.ir.conditions import Condition, Slot
from wowquery.ir.statements import (
    Bindings,
    Capabilities,
    CountStatement,
    Feature,
    Grouping,
    Select,
    Statement,
)
from wowquery.model.schema.shapes import Schema
from wowquery.stores.evaluation.conditions import EvaluationContext, matcher
from wowquery.stores.evaluation.grouping import group_rows
from wowquery.stores.evaluation.ordering import first_rows, follows
from wowquery.stores.roles import Records
from wowquery.stores.values import StoredRow, StoreExplanation


class ScanningRecords(Records):
    """`Records` that need one method, `scan`. Filters, order and groups are evaluated over what it yields.

    The answers are the in-memory store's. A store overrides any other method with what it does faster, and
    calls `super()` for the statements that it cannot translate.
    """

    capabilities = Capabilities({Feature.JOIN: "the store cannot join events to their snapshots"})

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @abstractmethod
    def scan(self, where: Condition, bindings: Bindings) -> AsyncGenerator[Sequence[StoredRow], None]:
        """Yield batches of rows, in any order, that hold every match once, all as of one moment.

        It may ignore `where` and yield every row, since each is tested afterwards. `equalities` gives the
        part of a condition that is easiest to look up. Other tasks run between two batches.
        """

    async def select(self, select: Select, bindings: Bindings) -> Sequence[bytes]:
        async with aclosing(self._matches(select.where, bindings)) as matches:
            return await self._selected(matches, select, bindings)

    async def count(self, count: CountStatement, bindings: Bindings) -> int:
        total, limit = 0, _value(count.limit, bindings)
        async with aclosing(self._matches(count.where, bindings)) as matches:
            async for rows in matches:
                total += len(rows)
                if limit is not None and total >= limit:
                    return int(limit)
        return total

    async def page(
        self, select: Select, count: CountStatement, bindings: Bindings
    ) -> tuple[Sequence[bytes], int]:
        total, limit = 0, _value(count.limit, bindings)

        async def counted(matches: AsyncIterator[list[StoredRow]]) -> AsyncIterator[list[StoredRow]]:
            nonlocal total
            async for rows in matches:
                total += len(rows)
                yield rows

        async with aclosing(self._matches(select.where, bindings)) as matches:
            records = await self._selected(counted(matches), select, bindings)
        return records, total if limit is None else min(total, limit)

    async def group(self, grouping: Grouping, bindings: Bindings) -> Sequence[Sequence[Any]]:
        async with aclosing(self._matches(grouping.where, bindings)) as matches:
            return await group_rows(matches, grouping, self._context(bindings))

    async def explain(self, statement: Statement, bindings: Bindings) -> StoreExplanation:
        return StoreExplanation(repr(statement), ["scan the rows, and test each in Python"], scans=True)

    def _context(self, bindings: Bindings) -> EvaluationContext:
        return EvaluationContext(bindings.values, self.schema, snapshots={})

    async def _matches(self, where: Condition, bindings: Bindings) -> AsyncGenerator[list[StoredRow], None]:
        matches, context = matcher(where), self._context(bindings)
        async with aclosing(self.scan(where, bindings)) as batches:
            async for rows in batches:
                yield [row for row in rows if matches(row.keys, context)]
                await asyncio.sleep(0)

    async def _selected(
        self, matches: AsyncIterator[list[StoredRow]], select: Select, bindings: Bindings
    ) -> list[bytes]:
        start, limit = _value(select.offset, bindings) or 0, _value(select.limit, bindings)
        context = self._context(bindings)
        if select.after is not None:
            is_later = follows(select.order, select.after, context)
            matches = (list(filter(is_later, rows)) async for rows in matches)
        rows = await first_rows(matches, select.order, None if limit is None else start + limit, context)
        return [row.record for row in rows[start:]]


def _value(slot: Slot | None, bindings: Bindings) -> Any:
    return None if slot is None else bindings.values[slot]
