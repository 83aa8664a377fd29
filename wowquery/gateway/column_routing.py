"""Sends a grouping, or a count that no index serves, to its model's column copy, if that can answer it.

The query has been planned for the serving store, scope and all, and that store answers whatever the copy
declines. So the copy changes how fast an answer comes, and nothing else.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias, TypeVar
from weakref import WeakKeyDictionary

from cachetools import FIFOCache

from wowquery.errors import QueryFailed
from wowquery.gateway.store_calls import run_in_store, timeout_seconds
from wowquery.gateway.targets import QueryTarget
from wowquery.ir.statements import Bindings, CountStatement, Grouping
from wowquery.planning.context import PlanContext
from wowquery.projections.column_copy.copy import LONGEST_WAIT, ColumnCopy
from wowquery.stores.roles import Records
from wowquery.stores.shared.column_tables import CopyDeclined

T = TypeVar("T")

Summary: TypeAlias = CountStatement | Grouping
Work: TypeAlias = Callable[[Records, Bindings], Awaitable[T]]

_SHAPES_KEPT = 512
_scanning_counts = WeakKeyDictionary[ColumnCopy, FIFOCache[CountStatement, bool]]()
"""For each copy: whether the serving store has to scan for a count of this shape."""


def column_copy_of(target: QueryTarget) -> ColumnCopy | None:
    """Return the column copy of a target, which only snapshots can have."""
    if target.backing is None or target.declared_rules.schema.kind != "snapshot":
        return None
    return target.backing.repository.column_copy


def run_summary(target: QueryTarget, statement: Summary, context: PlanContext, work: Work[T]) -> Awaitable[T]:
    """Run the work of a count or a grouping on the column copy if it can, and else on the serving store."""
    if (copy := column_copy_of(target)) is None:
        return _run_in_serving_store(target, statement, context, work)
    return _run_in_either(copy, target, statement, context, work)


def require_no_joins(statement: Summary) -> None:
    """Raise `CopyDeclined` for a statement that follows references, since each copy is of one model."""
    if statement.joined:
        raise CopyDeclined("it follows a reference")


async def run_in_copy(
    copy: ColumnCopy, target: QueryTarget, context: PlanContext, work: Callable[[Bindings], Awaitable[T]]
) -> T:
    """Run work as `run_in_store` does, under one of the copy's own permits. Raises `CopyDeclined`."""
    try:
        return await run_in_store(replace(target, permits=copy.store.permits), context, work)
    except QueryFailed as error:
        cause = error.__cause__
        raise cause if isinstance(cause, CopyDeclined) else CopyDeclined(str(error)) from None


def _run_in_serving_store(
    target: QueryTarget, statement: Summary, context: PlanContext, work: Work[T]
) -> Awaitable[T]:
    return run_in_store(target, context, partial(work, target.records), statement=statement)


async def _run_in_either(
    copy: ColumnCopy, target: QueryTarget, statement: Summary, context: PlanContext, work: Work[T]
) -> T:
    if copy.state != "off" and (
        isinstance(statement, Grouping) or await _scans(copy, target, statement, context)
    ):
        with suppress(CopyDeclined):
            return await _answer_from_copy(copy, target, statement, context, work)
        copy.declined += 1
    return await _run_in_serving_store(target, statement, context, work)


async def _answer_from_copy(
    copy: ColumnCopy, target: QueryTarget, statement: Summary, context: PlanContext, work: Work[T]
) -> T:
    require_no_joins(statement)
    timeout = timeout_seconds(context.access)
    table = await copy.level_table(min(LONGEST_WAIT, timeout / 2) if timeout else LONGEST_WAIT)
    token = copy.level_token
    result = await run_in_copy(copy, target, context, partial(work, table.records))
    if token is None or token is not copy.level_token:
        raise CopyDeclined("it fell behind meanwhile")
    copy.answered += 1
    return result


async def _scans(copy: ColumnCopy, target: QueryTarget, count: CountStatement, context: PlanContext) -> bool:
    """Say whether no index of the serving store serves a count. That store is asked once for each shape."""
    if (known := _scanning_counts.get(copy)) is None:
        known = _scanning_counts[copy] = FIFOCache(_SHAPES_KEPT)
    if (scans := known.get(count)) is None:
        explained = await run_in_store(target, context, partial(target.records.explain, count))
        scans = known[count] = explained.scans
    return scans
