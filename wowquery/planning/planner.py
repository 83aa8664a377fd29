"""The planner's entry point: `plan` turns each kind of query into statements within the budget."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, TypeAlias, assert_never

from msgspec import Struct
from msgspec.structs import replace

from wowquery.errors import InvalidQuery
from wowquery.ir.conditions import Condition, Field, Slot
from wowquery.ir.statements import CountStatement, JoinedModel, Order, Select, Statement
from wowquery.language.queries import (
    AggregateQuery,
    CountQuery,
    CursorQuery,
    ListQuery,
    PagedQuery,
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
from wowquery.planning.includes import Include, plan_includes
from wowquery.planning.operands import quote_operand
from wowquery.planning.ordering import Ordering, plan_ordering
from wowquery.planning.projection import FieldSelector
from wowquery.planning.scope import joined_models, scoped_filter

MAX_ROWS = 2**60
"""More rows than any store holds, and a number that all of them can bind."""

Overflow: TypeAlias = Literal["refuse", "truncate", "continue"]
"""What to do if more rows match than `max_rows`: raise, mark the answer as truncated, or give a cursor."""


class ChunkQuery(Struct, frozen=True):
    """Asks for the next `size` rows of a streamed list, after a cursor."""

    query: ListQuery
    size: int
    after: str | None


class CountPlan(Struct):
    """The plan of a count, or of the total of a paged query."""

    count: CountStatement
    bound: int | None
    """The highest count to report. The statement counts one further, to learn whether the count is exact."""
    slot_count: int
    """How many of the context's first values the statement uses. Only those go into the count cache's key, so
    all the pages of a list share one count."""


class RowsPlan(Struct):
    """The plan of a query for records: what the store selects, and what the gateway does with the rows."""

    select: Select
    ordering: Ordering
    field_selector: FieldSelector | None
    max_rows: int | None
    """The most rows that the answer may have."""
    overflow: Overflow | None
    """If it is set, the select asks for one row more than `max_rows`, to learn whether more match."""
    total: CountPlan | None = None
    sent: int | None = None
    """For a resumable chunk of a stream: how many rows were sent before it, which count against the stream's
    limit."""
    includes: tuple[Include, ...] = ()

    @property
    def is_resumable(self) -> bool:
        """Whether this is a cursor's page or a stream's chunk, from which a later read may go on."""
        return self.overflow == "continue" or self.sent is not None


Plan: TypeAlias = RowsPlan | CountPlan | AggregationPlan


def statement_of(planned: Plan) -> Statement:
    """Returns the statement that gives a plan's answer. For a page that is its rows, not its total."""
    if isinstance(planned, RowsPlan):
        return planned.select
    return planned.count if isinstance(planned, CountPlan) else planned.grouping


def plan(query: Query | ChunkQuery, context: PlanContext) -> Plan:
    """Plans a query, or raises `InvalidQuery` with all its faults.

    The values for the plan's slots are left in `context.values`.
    """
    planned: Plan
    if isinstance(query, (ListQuery, SingleQuery, PagedQuery, CursorQuery)):
        planned = _plan_rows(query, _RowsPlanner(query, context), context)
    elif isinstance(query, CountQuery):
        where = scoped_filter(query.filter, context)
        joined = joined_models(context) if context.joined else ()
        planned = _plan_count(where, joined, _count_bound(query.limit, context), context)
    elif isinstance(query, AggregateQuery):
        planned = plan_aggregation(query, context)
    else:
        planned = _plan_chunk(query, _RowsPlanner(query.query, context), context)
    context.raise_violations()
    return planned


class _RowsPlanner:
    """Plans what all queries for records share: the filter with its scope, the order, the includes and the
    projection.
    """

    def __init__(self, query: RecordQuery, context: PlanContext) -> None:
        self._context = context
        self.where = scoped_filter(query.filter, context)
        self.joined_by_filter = joined_models(context) if context.joined else ()
        faults_before = len(context.violations)
        self.ordering = plan_ordering(query.sort, self.where, context)
        self._sort_is_valid = len(context.violations) == faults_before
        self._order = tuple(self.ordering.without_pinned(self.where))
        self._joined = joined_models(context, self.joined_by_filter) if context.joined else ()
        self._includes = plan_includes(query.include, context) if query.include else ()
        self._field_selector = (
            None if query.projection is None else FieldSelector(query.projection, context, self._includes)
        )
        self._returns: tuple[Field, ...] = ()
        self._after: tuple[Slot | None, ...] | None = None

    def resume(self, query: CursorQuery | ChunkQuery) -> int:
        """Makes the plan one that gives cursors, and starts after the query's.

        Returns how many rows that cursor says were sent.
        """
        self._returns = self.ordering.joined_fields
        if not self._sort_is_valid:
            return 0
        self._after, sent = self._context.per_call(partial(_bind_cursor, self.ordering, self._order), query)
        return sent

    def plan(self, max_rows: int | None, overflow: Overflow | None = None) -> RowsPlan:
        """Returns the plan for up to `max_rows` rows."""
        limit = None if max_rows is None else self._context.slot(max_rows + 1 if overflow else max_rows)
        select = Select(self.where, self._order, limit, None, self._after, self._joined, self._returns)
        return RowsPlan(
            select, self.ordering, self._field_selector, max_rows, overflow, includes=self._includes
        )


def _bind_cursor(
    ordering: Ordering, order: Sequence[Order], query: CursorQuery | ChunkQuery, context: PlanContext
) -> tuple[tuple[Slot | None, ...] | None, int]:
    """Returns `Select.after` for a query's cursor, and how many rows that says were sent."""
    cursor, at = (query.cursor, "cursor") if isinstance(query, CursorQuery) else (query.after, "after")
    if cursor is None:
        return None, 0
    try:
        keys, sent = decode_cursor(ordering, cursor)
    except PlanFault as fault:
        context.add_fault(fault, at)
        return None, 0
    return tuple([None if (key := keys[term.field]) is None else context.slot(key) for term in order]), sent


def _plan_rows(
    query: SingleQuery | ListQuery | PagedQuery | CursorQuery, planner: _RowsPlanner, context: PlanContext
) -> RowsPlan:
    match query:
        case ListQuery():
            return planner.plan(*list_size(query.limit, context))
        case SingleQuery():
            return planner.plan(1)
        case PagedQuery():
            return _plan_page(query, planner, context)
        case CursorQuery():
            if reason := planner.ordering.why_no_cursor:
                context.add_violation("sort", "cursor-not-allowed", reason)
            else:
                planner.resume(query)
            return planner.plan(_page_size(query.size, "size", context), "continue")
        case _:
            assert_never(query)


def _plan_page(query: PagedQuery, planner: _RowsPlanner, context: PlanContext) -> RowsPlan:
    size, total = _page_size(query.pagination.size, "pagination.size", context), None
    if query.total != "none":
        bound = _total_bound(query.total, context)
        total = _plan_count(planner.where, planner.joined_by_filter, bound, context)
    planned = planner.plan(size)
    offset = context.per_call(partial(_bind_offset, size), query)
    return replace(planned, select=replace(planned.select, offset=offset), total=total)


def _plan_chunk(chunk: ChunkQuery, planner: _RowsPlanner, context: PlanContext) -> RowsPlan:
    """Plans one chunk of a stream. Over HTTP, an order that no cursor can follow is sent as one list."""
    if reason := planner.ordering.why_no_cursor:
        if chunk.after is not None or context.access.entry != "http":
            context.add_violation("sort", "stream-not-resumable", reason)
        return planner.plan(*list_size(chunk.query.limit, context))
    sent = planner.resume(chunk)
    left = MAX_ROWS
    if chunk.query.limit is not None:
        left = max(_checked_size(chunk.query.limit, "limit", context) - sent, 0)
    planned = planner.plan(chunk.size, "continue") if left > chunk.size else planner.plan(left)
    planned.sent = sent
    return planned


def _plan_count(
    where: Condition, joined: tuple[JoinedModel, ...], bound: int | None, context: PlanContext
) -> CountPlan:
    count = CountStatement(where, None if bound is None else context.slot(bound + 1), joined)
    return CountPlan(count, bound, len(context.values))


def _checked_size(
    value: object, at: str, context: PlanContext, maximum: int = 0, key: str = "", hint: str = ""
) -> int:
    """Returns a size, and records a violation unless it is a whole number from 1 to `maximum`.

    A `maximum` of 0 is none. For the message, `key` is the budget's setting for it and `hint` is another way
    out.
    """
    if type(value) is not int or value < 1:
        context.add_violation(
            at, "size-out-of-range", f"{quote_operand(value)} is not a whole number of 1 or more"
        )
        return 1
    if value > maximum > 0:
        context.add_violation(
            at,
            "size-out-of-range",
            f"{at.rpartition('.')[2]} {quote_operand(value)} is above {maximum}: {hint}, "
            f"or raise {context.access.setting(key)}",
        )
    return min(value, MAX_ROWS)


def list_size(limit: int | None, context: PlanContext) -> tuple[int | None, Overflow | None]:
    """Returns the most rows that a list may have under the budget, and what to do if more match."""
    budget = context.budget
    maximum = budget.max_list_size
    if limit is not None:
        return _checked_size(
            limit, "limit", context, maximum, "max-list-size", "ask for fewer rows, stream them"
        ), None
    if budget.default_list_size:
        return min(budget.default_list_size, maximum or MAX_ROWS), "truncate"
    return (maximum, "refuse") if maximum else (None, None)


def list_too_long(access: Access) -> InvalidQuery:
    """Returns the error for a list with no limit that has more rows than the budget allows."""
    return InvalidQuery.at(
        "limit",
        "size-out-of-range",
        f"more than {access.budget.max_list_size} rows match: give a limit, page or stream them, "
        f"or raise {access.setting('max-list-size')}",
    )


def _page_size(value: int, at: str, context: PlanContext) -> int:
    return _checked_size(
        value, at, context, context.budget.max_page_size, "max-page-size", "ask for smaller pages"
    )


def _bind_offset(rows: int, query: PagedQuery, context: PlanContext) -> Slot | None:
    """Binds how many rows come before a page of this size, if any do."""
    index = _checked_size(query.pagination.index, "pagination.index", context)
    if index * rows > context.budget.max_page_window > 0:
        context.add_violation(
            "pagination.index",
            "size-out-of-range",
            f"page {index} of size {rows} ends past row {context.budget.max_page_window}: use a cursor, "
            f"or raise {context.access.setting('max-page-window')}",
        )
    return context.slot(min((index - 1) * rows, MAX_ROWS)) if index > 1 else None


def _count_bound(limit: int | None, context: PlanContext) -> int | None:
    """Returns the number at which counting stops, or `None` if it goes to the end."""
    budget = context.budget
    _require_condition(context)
    if limit is None:
        return budget.count_limit or None
    maximum = 0 if budget.allow_exact_count else budget.count_limit
    hint = f"count less far, turn on {context.access.setting('allow-exact-count')}"
    return _checked_size(limit, "limit", context, maximum, "count-limit", hint)


def _total_bound(total: TotalMode, context: PlanContext) -> int | None:
    if total == "bounded":
        return _count_bound(None, context)
    _require_condition(context)
    if not context.budget.allow_exact_count:
        context.add_violation(
            "total",
            "expensive-operator-disabled",
            f"an exact total is not allowed: ask for a bounded one or none, "
            f"or turn on {context.access.setting('allow-exact-count')}",
        )
    return None


def _require_condition(context: PlanContext) -> None:
    """Treats a count of a whole table as an expensive operator."""
    try:
        if not context.narrowed:
            context.check_expensive("a count with no condition or scope", "count-requires-filter")
    except PlanFault as fault:
        context.add_fault(fault, "filter")
