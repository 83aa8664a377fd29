"""The methods that snapshots, events and datasets share.

The reader of snapshots, which also reads one aggregate by its id.
"""

import builtins
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar, cast, get_args, overload

from wowquery.errors import InvalidQuery
from wowquery.gateway.answers import HistoryEntry
from wowquery.gateway.explain import Explanation
from wowquery.gateway.gateway import Gateway, QueryDocument
from wowquery.gateway.targets import QueryTarget
from wowquery.language.aggregation import Elements, Group, Having, Metric
from wowquery.language.filters import MATCH_ALL, Filter, FilterNode
from wowquery.language.nodes import Sort
from wowquery.language.parsing import build
from wowquery.language.queries import (
    AggregateQuery,
    CountQuery,
    CursorQuery,
    ListQuery,
    PagedQuery,
    Pagination,
    SingleQuery,
    TotalMode,
)
from wowquery.model.identifiers import Identifier
from wowquery.model.results import Count, CursorPage, Page, Snapshot
from wowquery.planning.access import Access
from wowquery.planning.planner import MAX_ROWS

R = TypeVar("R")

_TOTALS = get_args(TotalMode)


class RecordReader(Generic[R]):
    """No method cuts an answer short unless it was given a limit: past the budget it raises."""

    def __init__(self, gateway: Gateway, served: QueryTarget, access: Access) -> None:
        self._gateway = gateway
        self._served = served
        self._access = access
        self._run = gateway.run

    async def first(self, filter: Filter | None = None, *, sort: Sequence[Sort] = ()) -> R | None:
        answer = await self._run(self._served, SingleQuery(_filter(filter), _sort(sort)), self._access)
        return cast(R, answer.rows()[0]) if answer.size else None

    async def list(
        self, filter: Filter | None = None, *, sort: Sequence[Sort] = (), limit: int | None = None
    ) -> builtins.list[R]:
        query = ListQuery(_filter(filter), _sort(sort), None, limit)
        return (await self._run(self._served, query, self._access)).rows()

    async def paged(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        page: int = 1,
        size: int = 10,
        total: TotalMode = "exact",
    ) -> Page[R]:
        """Pages count from 1."""
        total = total if total in _TOTALS else build(PagedQuery, total=total).total
        query = PagedQuery(_filter(filter), _sort(sort), None, Pagination(page, size), total)
        answer = await self._run(self._served, query, self._access)
        return Page(answer.rows(), answer.total, answer.exact)

    async def cursor(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        size: int = 10,
        cursor: str | None = None,
    ) -> CursorPage[R]:
        query = CursorQuery(_filter(filter), _sort(sort), None, size, cursor)
        answer = await self._run(self._served, query, self._access)
        return CursorPage(answer.rows(), answer.next_cursor)

    async def count(self, filter: Filter | None = None) -> int:
        """Always exact."""
        access, budget = self._access, self._access.budget
        limit = MAX_ROWS if budget.count_limit and budget.allow_exact_count else None
        answer = await self._run(self._served, CountQuery(_filter(filter), limit), access)
        if not answer.exact:
            raise InvalidQuery.at(
                "limit",
                "size-out-of-range",
                f"more than {answer.total} records match: use count_up_to, raise "
                f"{access.setting('count-limit')}, or turn on {access.setting('allow-exact-count')}",
            )
        return answer.total or 0

    async def count_up_to(self, limit: int, filter: Filter | None = None) -> Count:
        answer = await self._run(self._served, CountQuery(_filter(filter), limit), self._access)
        return Count(answer.total or 0, answer.exact)

    @overload
    def stream(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        after: str | None = None,
        with_positions: Literal[False] = False,
    ) -> AsyncIterator[R]: ...
    @overload
    def stream(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        after: str | None = None,
        with_positions: Literal[True],
    ) -> AsyncIterator[tuple[R, str]]: ...
    async def stream(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        after: str | None = None,
        with_positions: bool = False,
    ) -> AsyncIterator[Any]:
        """Every match, beyond the list limits. `with_positions` gives `(row, position)`, for `after`."""
        query = ListQuery(_filter(filter), _sort(sort))
        async with aclosing(self._gateway.stream(self._served, query, self._access, after)) as chunks:
            async for chunk in chunks:
                for index, row in enumerate(chunk.rows()):
                    yield (row, chunk.position(index)) if with_positions else row

    async def aggregate(
        self,
        filter: Filter | None = None,
        *,
        group_by: Sequence[Group] = (),
        metrics: Sequence[Metric],
        elements: Sequence[Elements] = (),
        having: Having | None = None,
        sort: Sequence[Sort] = (),
        limit: int | None = None,
    ) -> builtins.list[dict[str, Any]]:
        """A dict by alias for each group."""
        parts = {"group_by": group_by, "metrics": metrics, "elements": elements, "having": having}
        query = build(AggregateQuery, filter=_filter(filter), sort=sort, limit=limit, **parts)
        return builtins.list((await self._run(self._served, query, self._access)).groups)

    async def query(self, document: QueryDocument) -> Any:
        """Any query in its JSON form. The answer is HTTP's in dicts and lists, fractions as `Decimal`."""
        return (await self._gateway.answer(self._served, document, self._access)).document()

    async def watch(self, document: QueryDocument) -> AsyncGenerator[Any, None]:
        """As `query`, now and whenever the answer changes. A `single` that matches nothing gives `None`."""
        async with aclosing(self._gateway.watch(self._served, document, self._access)) as answers:
            async for answer in answers:
                yield answer.document()

    async def explain(self, document: QueryDocument) -> Explanation:
        return await self._gateway.explain(self._served, document, self._access)

    async def describe(self) -> dict[str, Any]:
        """The fields, and what this reader may do with each."""
        return self._gateway.describe(self._served, self._access)


def _filter(given: Filter | None) -> Filter:
    if given is None:
        return MATCH_ALL
    return given if isinstance(given, FilterNode) else build(SingleQuery, filter=given).filter


def _sort(given: Sequence[Sort]) -> tuple[Sort, ...]:
    if isinstance(given, (list, tuple)) and {Sort}.issuperset(map(type, given)):
        return tuple(given)
    return build(SingleQuery, sort=given).sort


S = TypeVar("S")


class SnapshotReader(RecordReader[Snapshot[S]]):
    async def get(
        self,
        id: Identifier,
        *,
        version: int | None = None,
        at: datetime | str | int | None = None,
        min_version: int | None = None,
    ) -> Snapshot[S] | None:
        """`None` if it is missing, hidden or deleted at that point. No other version stands in."""
        read = self._gateway.read_aggregate(self._served.name, id, self._access)
        answer = await read.get(version, at, min_version)
        return None if answer is None else answer.rows()[0]

    async def history(
        self,
        id: Identifier,
        *,
        from_version: int = 1,
        to_version: int | None = None,
        limit: int | None = None,
    ) -> builtins.list[HistoryEntry[S]]:
        """Each commit with the state after it. Empty if the aggregate is missing or hidden."""
        read = self._gateway.read_aggregate(self._served.name, id, self._access)
        trace = await read.history(from_version, to_version, limit)
        return [] if trace is None else trace.rows()
