"""Sends a grouping, or a count that no index serves, to its model's column copy, if that can answer it.

The query has been planned for the serving store, scope and all, and that store answers whatever the copy
declines. So the copy changes how fast an answer comes, and nothing else.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias, TypeVar

from msgspec import structs

from wowquery.errors import Busy, QueryFailed
from wowquery.gateway.store_calls import run_in_store, timeout_seconds
from wowquery.gateway.targets import QueryTarget
from wowquery.ir.arithmetic import may_be_refused
from wowquery.ir.conditions import AllOf, AnyOf, Compare, Condition, In
from wowquery.ir.statements import Bindings, CountStatement, Grouping
from wowquery.planning.context import PlanContext
from wowquery.projections.column_copy.copy import LONGEST_WAIT, ColumnCopy
from wowquery.stores.roles import Records
from wowquery.stores.shared.column_tables import CopyDeclined
from wowquery.stores.shared.indexes import conjuncts

T = TypeVar("T")

Summary: TypeAlias = CountStatement | Grouping
Work: TypeAlias = Callable[[Records, Bindings], Awaitable[T]]

LARGE_COPY = 10_000
"""From so many rows on, a pass over the copy takes longer than a look-up of a few in the serving store."""
FEW_ROWS = 1000
_MOST_PARTS_TRIED = 3


def column_copy_of(target: QueryTarget) -> ColumnCopy | None:
    """Return the column copy of a target, which only snapshots can have."""
    if target.backing is None or target.declared_rules.schema.kind != "snapshot":
        return None
    return target.backing.repository.column_copy


def run_summary(target: QueryTarget, statement: Summary, context: PlanContext, work: Work[T]) -> Awaitable[T]:
    """Run the work of a count or a grouping on the column copy if it can, and else on the serving store."""
    if (copy := column_copy_of(target)) is None or copy.state == "off":
        return _run_in_serving_store(target, statement, context, work)
    return CopyRoute(copy, target, statement, context).run(work)


def _run_in_serving_store(
    target: QueryTarget, statement: Summary, context: PlanContext, work: Work[T]
) -> Awaitable[T]:
    return run_in_store(target, context, partial(work, target.records), statement=statement)


class CopyRoute:
    """One planned count or grouping of a model that has a column copy."""

    def __init__(
        self, copy: ColumnCopy, target: QueryTarget, statement: Summary, context: PlanContext
    ) -> None:
        self._copy = copy
        self._target = target
        self._statement = statement
        self._context = context

    async def run(self, work: Work[T]) -> T:
        """Run its work on the copy, unless the serving store is faster or the copy declines."""
        if await self.why_not_meant_for_copy() is None:
            with suppress(CopyDeclined):
                return await self._answer_from_copy(work)
            self._copy.declined += 1
        return await _run_in_serving_store(self._target, self._statement, self._context, work)

    async def why_not_meant_for_copy(self, *, counts_rows: bool = True) -> str | None:
        """Say why it is for the serving store, whatever the copy's state. That may take a count of rows."""
        statement = self._statement
        if statement.joined:
            return "it follows a reference"
        if isinstance(statement, CountStatement) and not await self._scans(statement.where):
            return "an index serves the count"
        if counts_rows and self._copy.rows >= LARGE_COPY:
            with suppress(Busy):
                if await self._reads_few_rows():
                    return f"an index leaves fewer than {FEW_ROWS:,} records to read"
        return None

    async def run_in_copy(self, work: Callable[[Bindings], Awaitable[T]]) -> T:
        """Run work as `run_in_store` does, under one of the copy's own permits. Raises `CopyDeclined`."""
        try:
            return await run_in_store(
                replace(self._target, permits=self._copy.store.permits), self._context, work
            )
        except QueryFailed as error:
            cause = error.__cause__
            raise cause if isinstance(cause, CopyDeclined) else CopyDeclined(str(error)) from None

    async def _answer_from_copy(self, work: Work[T]) -> T:
        copy, timeout = self._copy, timeout_seconds(self._context.access)
        table = await copy.level_table(min(LONGEST_WAIT, timeout / 2) if timeout else LONGEST_WAIT)
        token = copy.level_token
        result = await self.run_in_copy(partial(work, table.records))
        if token is None or token is not copy.level_token:
            raise CopyDeclined("it fell behind meanwhile")
        copy.answered += 1
        return result

    async def _reads_few_rows(self) -> bool:
        """Say whether few records are in its tenants, or meet one part of its filter that an index serves.

        Each is a count that stops at `FEW_ROWS`, and so is quick.
        """
        parts = list(conjuncts(self._statement.where))
        tenants = tuple(part for part in parts if _field_of(part) == ("tenantId",))
        others = [part for part in parts if part not in tenants and _may_narrow(part)]
        narrower = [AllOf((*tenants, part)) for part in others[:_MOST_PARTS_TRIED]]
        for where in [each for each in narrower if not await self._scans(each)] or [AllOf(tenants)]:
            if await run_in_store(self._target, self._context, partial(self._count_few, where)) < FEW_ROWS:
                return True
        return False

    def _count_few(self, where: Condition, bindings: Bindings) -> Awaitable[int]:
        with_limit = structs.replace(bindings, values=[*bindings.values, FEW_ROWS])
        return self._target.records.count(CountStatement(where, limit=len(bindings.values)), with_limit)

    async def _scans(self, where: Condition) -> bool:
        """Say whether no index of the serving store serves a count. It is asked once for each shape."""
        known = self._copy.scanning_counts
        if (scans := known.get(where)) is None:
            explain = partial(self._target.records.explain, CountStatement(where))
            scans = known[where] = (await run_in_store(self._target, self._context, explain)).scans
        return scans


def _field_of(part: Condition) -> object:
    return part.field.steps if isinstance(part, Compare | In) else None


def _may_narrow(part: Condition) -> bool:
    """Say whether an index might serve a part of a filter, which can also be counted without the scope."""
    is_simple = isinstance(part, Compare | In | AnyOf) and not may_be_refused(part)
    return is_simple and _field_of(part) != ("deleted",)
