"""Plans each kind of query."""

from typing import TypeAlias, assert_never

from msgspec import Struct

from wowquery.ir.conditions import Condition, Slot
from wowquery.ir.statements import CountStatement, Select
from wowquery.language.queries import (
    AggregateQuery,
    CountQuery,
    CursorQuery,
    ListQuery,
    PagedQuery,
    Query,
    RecordQuery,
    SingleQuery,
)
from wowquery.planning import sizes
from wowquery.planning.aggregation import AggregationPlan, plan_aggregation
from wowquery.planning.lowering import Lowering
from wowquery.planning.ordering import Ordering, ordering
from wowquery.planning.positions import read_position
from wowquery.planning.projection import Projector
from wowquery.planning.refusal import Refusal
from wowquery.planning.scope import scoped


class Chunk(Struct, frozen=True):
    """The next rows of a streamed list."""

    query: ListQuery
    size: int
    after: str | None


class CountPlan(Struct):
    tally: CountStatement
    bound: int | None
    """The tally goes one past it, to learn whether the count is exact."""
    slots: int
    """How many of the call's first values are its own, so that all the pages of a list share its key."""


class RowsPlan(Struct):
    select: Select
    ordering: Ordering
    projector: Projector | None
    room: int | None
    overflow: sizes.Overflow | None
    """If it is set, the select asks for one row more than there is `room` for."""
    total: CountPlan | None = None
    sent: int | None = None
    """Of a chunk that has positions: how much of the stream's limit was used before it."""

    @property
    def has_positions(self) -> bool:
        """Whether it is a cursor's page or a stream's chunk, from which a later read may go on."""
        return self.overflow == "continue" or self.sent is not None


Plan: TypeAlias = RowsPlan | CountPlan | AggregationPlan


def plan(query: Query | Chunk, lowering: Lowering) -> Plan:
    """Raises `InvalidQuery` with every fault. The values of the plan's slots are the lowering's."""
    planned: Plan
    if isinstance(query, (ListQuery, SingleQuery, PagedQuery, CursorQuery)):
        planned = _rows(query, _Selection(query, lowering), lowering)
    elif isinstance(query, CountQuery):
        where = scoped(query.filter, lowering)
        planned = _count(where, sizes.count_bound(query.limit, lowering), lowering)
    elif isinstance(query, AggregateQuery):
        planned = plan_aggregation(query, lowering)
    else:
        planned = _chunk(query, _Selection(query.query, lowering), lowering)
    lowering.finish()
    return planned


class _Selection:
    """Which records a query wants, in what order, and which parts of them."""

    def __init__(self, query: RecordQuery, lowering: Lowering) -> None:
        self._lowering = lowering
        self.where = scoped(query.filter, lowering)
        faults = len(lowering.violations)
        self.ordering = ordering(query.sort, self.where, lowering)
        self._sorts = len(lowering.violations) == faults
        self._order = tuple(self.ordering.varying(self.where))
        self._projector = None if query.projection is None else Projector(query.projection, lowering)
        self._after: tuple[Slot | None, ...] | None = None

    def resume(self, position: str | None, at: str) -> int:
        """Start after a position. Returns how many rows it says were sent."""
        if position is None or not self._sorts:
            return 0
        try:
            keys, sent = read_position(self.ordering, position)
        except Refusal as refusal:
            self._lowering.note(refusal, at)
            return 0
        after = [keys[term.field] for term in self._order]
        self._after = tuple([None if key is None else self._lowering.slot(key) for key in after])
        return sent

    def plan(self, room: int | None, overflow: sizes.Overflow | None = None, skipped: int = 0) -> RowsPlan:
        slot = self._lowering.slot
        limit = None if room is None else slot(room + 1 if overflow else room)
        select = Select(self.where, self._order, limit, slot(skipped) if skipped else None, self._after)
        return RowsPlan(select, self.ordering, self._projector, room, overflow)


def _rows(
    query: SingleQuery | ListQuery | PagedQuery | CursorQuery, selection: _Selection, lowering: Lowering
) -> RowsPlan:
    match query:
        case ListQuery():
            return selection.plan(*sizes.list_size(query.limit, lowering))
        case SingleQuery():
            return selection.plan(1)
        case PagedQuery():
            room, skipped = sizes.page_window(query.pagination, lowering)
            total = None
            if query.total != "none":
                total = _count(selection.where, sizes.total_bound(query.total, lowering), lowering)
            planned = selection.plan(room, None, skipped)
            planned.total = total
            return planned
        case CursorQuery():
            if fault := selection.ordering.keyset_fault:
                lowering.refuse("sort", "cursor-not-allowed", fault)
            else:
                selection.resume(query.cursor, "cursor")
            return selection.plan(sizes.page_size(query.size, "size", lowering), "continue")
        case _:
            assert_never(query)


def _chunk(chunk: Chunk, selection: _Selection, lowering: Lowering) -> RowsPlan:
    if fault := selection.ordering.keyset_fault:
        if chunk.after is not None or lowering.access.entry != "http":
            lowering.refuse("sort", "stream-not-resumable", fault)
        return selection.plan(*sizes.list_size(chunk.query.limit, lowering))
    sent = selection.resume(chunk.after, "after")
    left = sizes.LARGEST
    if chunk.query.limit is not None:
        left = max(sizes.size(chunk.query.limit, "limit", lowering) - sent, 0)
    planned = selection.plan(chunk.size, "continue") if left > chunk.size else selection.plan(left)
    planned.sent = sent
    return planned


def _count(where: Condition, bound: int | None, lowering: Lowering) -> CountPlan:
    tally = CountStatement(where, None if bound is None else lowering.slot(bound + 1))
    return CountPlan(tally, bound, len(lowering.values))
