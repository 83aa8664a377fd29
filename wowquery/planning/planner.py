"""Plans each kind of query.

Holds the sizes of lists, pages and counts to the budget.
"""

from typing import Literal, TypeAlias, assert_never

from msgspec import Struct

from wowquery.errors import InvalidQuery
from wowquery.ir.conditions import Condition, Slot
from wowquery.ir.statements import CountStatement, Select
from wowquery.language.queries import (
    AggregateQuery,
    CountQuery,
    CursorQuery,
    ListQuery,
    PagedQuery,
    Pagination,
    Query,
    RecordQuery,
    SingleQuery,
    TotalMode,
)
from wowquery.planning.access import Access
from wowquery.planning.aggregation import AggregationPlan, plan_aggregation
from wowquery.planning.context import PlanContext
from wowquery.planning.cursors import decode_cursor
from wowquery.planning.faults import PlanFault
from wowquery.planning.operands import quote_operand
from wowquery.planning.ordering import Ordering, ordering
from wowquery.planning.projection import FieldSelector
from wowquery.planning.scope import scoped_filter

MAX_ROWS = 2**60
"""More rows than any store holds, and a number that all of them can bind."""

Overflow: TypeAlias = Literal["refuse", "truncate", "continue"]
"""What it means that more rows match than an answer has room for."""


class ChunkQuery(Struct, frozen=True):
    """The next rows of a streamed list."""

    query: ListQuery
    size: int
    after: str | None


class CountPlan(Struct):
    count: CountStatement
    bound: int | None
    """The count goes one past it, to learn whether the count is exact."""
    slot_count: int
    """How many of the call's first values are its own, so that all the pages of a list share its key."""


class RowsPlan(Struct):
    select: Select
    ordering: Ordering
    field_selector: FieldSelector | None
    max_rows: int | None
    overflow: Overflow | None
    """If it is set, the select asks for one row more than there is `max_rows` for."""
    total: CountPlan | None = None
    sent: int | None = None
    """Of a chunk that has positions: how much of the stream's limit was used before it."""

    @property
    def is_resumable(self) -> bool:
        """Whether it is a cursor's page or a stream's chunk, from which a later read may go on."""
        return self.overflow == "continue" or self.sent is not None


Plan: TypeAlias = RowsPlan | CountPlan | AggregationPlan


def plan(query: Query | ChunkQuery, lowering: PlanContext) -> Plan:
    """Raises `InvalidQuery` with every fault. The values of the plan's slots are the lowering's."""
    planned: Plan
    if isinstance(query, (ListQuery, SingleQuery, PagedQuery, CursorQuery)):
        planned = _rows(query, _Selection(query, lowering), lowering)
    elif isinstance(query, CountQuery):
        where = scoped_filter(query.filter, lowering)
        planned = _count(where, count_bound(query.limit, lowering), lowering)
    elif isinstance(query, AggregateQuery):
        planned = plan_aggregation(query, lowering)
    else:
        planned = _chunk(query, _Selection(query.query, lowering), lowering)
    lowering.raise_violations()
    return planned


class _Selection:
    """Which records a query wants, in what order, and which parts of them."""

    def __init__(self, query: RecordQuery, lowering: PlanContext) -> None:
        self._lowering = lowering
        self.where = scoped_filter(query.filter, lowering)
        faults = len(lowering.violations)
        self.ordering = ordering(query.sort, self.where, lowering)
        self._sorts = len(lowering.violations) == faults
        self._order = tuple(self.ordering.varying(self.where))
        self._field_selector = None if query.projection is None else FieldSelector(query.projection, lowering)
        self._after: tuple[Slot | None, ...] | None = None

    def resume(self, position: str | None, at: str) -> int:
        """Start after a position. Returns how many rows it says were sent."""
        if position is None or not self._sorts:
            return 0
        try:
            keys, sent = decode_cursor(self.ordering, position)
        except PlanFault as refusal:
            self._lowering.note(refusal, at)
            return 0
        after = [keys[term.field] for term in self._order]
        self._after = tuple([None if key is None else self._lowering.slot(key) for key in after])
        return sent

    def plan(self, max_rows: int | None, overflow: Overflow | None = None, skipped: int = 0) -> RowsPlan:
        slot = self._lowering.slot
        limit = None if max_rows is None else slot(max_rows + 1 if overflow else max_rows)
        select = Select(self.where, self._order, limit, slot(skipped) if skipped else None, self._after)
        return RowsPlan(select, self.ordering, self._field_selector, max_rows, overflow)


def _rows(
    query: SingleQuery | ListQuery | PagedQuery | CursorQuery, selection: _Selection, lowering: PlanContext
) -> RowsPlan:
    match query:
        case ListQuery():
            return selection.plan(*list_size(query.limit, lowering))
        case SingleQuery():
            return selection.plan(1)
        case PagedQuery():
            max_rows, skipped = page_window(query.pagination, lowering)
            total = None
            if query.total != "none":
                total = _count(selection.where, total_bound(query.total, lowering), lowering)
            planned = selection.plan(max_rows, None, skipped)
            planned.total = total
            return planned
        case CursorQuery():
            if fault := selection.ordering.keyset_fault:
                lowering.refuse("sort", "cursor-not-allowed", fault)
            else:
                selection.resume(query.cursor, "cursor")
            return selection.plan(page_size(query.size, "size", lowering), "continue")
        case _:
            assert_never(query)


def _chunk(chunk: ChunkQuery, selection: _Selection, lowering: PlanContext) -> RowsPlan:
    if fault := selection.ordering.keyset_fault:
        if chunk.after is not None or lowering.access.entry != "http":
            lowering.refuse("sort", "stream-not-resumable", fault)
        return selection.plan(*list_size(chunk.query.limit, lowering))
    sent = selection.resume(chunk.after, "after")
    left = MAX_ROWS
    if chunk.query.limit is not None:
        left = max(size(chunk.query.limit, "limit", lowering) - sent, 0)
    planned = selection.plan(chunk.size, "continue") if left > chunk.size else selection.plan(left)
    planned.sent = sent
    return planned


def _count(where: Condition, bound: int | None, lowering: PlanContext) -> CountPlan:
    count = CountStatement(where, None if bound is None else lowering.slot(bound + 1))
    return CountPlan(count, bound, len(lowering.values))


def size(value: object, at: str, lowering: PlanContext, most: int = 0, key: str = "", way: str = "") -> int:
    """A whole number from 1 to `most`, which the budget's `key` sets. `way` is another way out."""
    if type(value) is not int or value < 1:
        lowering.refuse(at, "size-out-of-range", f"{quote_operand(value)} is not a whole number of 1 or more")
        return 1
    if value > most > 0:
        lowering.refuse(
            at,
            "size-out-of-range",
            f"{at.rpartition('.')[2]} {quote_operand(value)} is above {most}: {way}, "
            f"or raise {lowering.access.setting(key)}",
        )
    return min(value, MAX_ROWS)


def list_size(limit: int | None, lowering: PlanContext) -> tuple[int | None, Overflow | None]:
    budget = lowering.budget
    most = budget.max_list_size
    if limit is not None:
        return size(limit, "limit", lowering, most, "max-list-size", "ask for fewer rows, stream them"), None
    if budget.default_list_size:
        return min(budget.default_list_size, most or MAX_ROWS), "truncate"
    return (most, "refuse") if most else (None, None)


def list_too_long(access: Access) -> InvalidQuery:
    return InvalidQuery.at(
        "limit",
        "size-out-of-range",
        f"more than {access.budget.max_list_size} rows match: give a limit, page or stream them, "
        f"or raise {access.setting('max-list-size')}",
    )


def page_size(value: int, at: str, lowering: PlanContext) -> int:
    return size(value, at, lowering, lowering.budget.max_page_size, "max-page-size", "ask for smaller pages")


def page_window(pagination: Pagination, lowering: PlanContext) -> tuple[int, int]:
    """The page's size, and how many rows come before it."""
    rows = page_size(pagination.size, "pagination.size", lowering)
    index = size(pagination.index, "pagination.index", lowering)
    if index * rows > lowering.budget.max_page_window > 0:
        lowering.refuse(
            "pagination.index",
            "size-out-of-range",
            f"page {index} of size {rows} ends past row {lowering.budget.max_page_window}: use a cursor, "
            f"or raise {lowering.access.setting('max-page-window')}",
        )
    return rows, min((index - 1) * rows, MAX_ROWS)


def count_bound(limit: int | None, lowering: PlanContext) -> int | None:
    """Where counting stops, if it does."""
    budget = lowering.budget
    _require_condition(lowering)
    if limit is None:
        return budget.count_limit or None
    most = 0 if budget.allow_exact_count else budget.count_limit
    way = f"count less far, turn on {lowering.access.setting('allow-exact-count')}"
    return size(limit, "limit", lowering, most, "count-limit", way)


def total_bound(total: TotalMode, lowering: PlanContext) -> int | None:
    if total == "bounded":
        return count_bound(None, lowering)
    _require_condition(lowering)
    if not lowering.budget.allow_exact_count:
        lowering.refuse(
            "total",
            "expensive-operator-disabled",
            f"an exact total is not allowed: ask for a bounded one or none, "
            f"or turn on {lowering.access.setting('allow-exact-count')}",
        )
    return None


def _require_condition(lowering: PlanContext) -> None:
    try:
        if not lowering.narrowed:
            lowering.expensive("a count with no condition or scope", "count-requires-filter")
    except PlanFault as refusal:
        lowering.note(refusal, "filter")
