"""The methods that query one model: `RecordReader` for any records, and `SnapshotReader` for snapshots."""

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
from wowquery.language.builder.references import IncludeNames, included_names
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


S = TypeVar("S")

_TOTAL_MODES = get_args(TotalMode)


class RecordReader(Generic[R]):
    """Queries one model's snapshots, event records or dataset rows, in a reader's scope.

    No method cuts an answer short unless it was given a limit: past the budget it raises `InvalidQuery`. With
    no `sort`, rows come by their key, which also breaks ties. For snapshots, `include` names the references
    whose targets come with each row, in its `refs`.
    """

    def __init__(self, gateway: Gateway, target: QueryTarget, access: Access) -> None:
        self._gateway = gateway
        self._target = target
        self._access = access
        self._run = gateway.run

    async def first(
        self, filter: Filter | None = None, *, sort: Sequence[Sort] = (), include: IncludeNames = ()
    ) -> R | None:
        """Return the first row that matches, or `None`."""
        query = SingleQuery(_checked_filter(filter), _checked_sort(sort), include=_checked_include(include))
        answer = await self._run(self._target, query, self._access)
        return cast(R, answer.rows()[0]) if answer.size else None

    async def list(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        limit: int | None = None,
        include: IncludeNames = (),
    ) -> builtins.list[R]:
        """Return the rows that match, or the first `limit` of them.

        Raises `InvalidQuery` if that is more than the budget's `max-list-size`: `stream` has no such limit.
        """
        query = ListQuery(
            _checked_filter(filter), _checked_sort(sort), None, limit, include=_checked_include(include)
        )
        return (await self._run(self._target, query, self._access)).rows()

    async def paged(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        page: int = 1,
        size: int = 10,
        total: TotalMode = "exact",
        include: IncludeNames = (),
    ) -> Page[R]:
        """Return one page of the rows that match, with their total. Pages count from 1.

        `total="bounded"` stops counting at the budget's limit, and `"none"` does not count.
        """
        total = total if total in _TOTAL_MODES else build(PagedQuery, total=total).total
        query = PagedQuery(
            _checked_filter(filter),
            _checked_sort(sort),
            None,
            Pagination(page, size),
            total,
            include=_checked_include(include),
        )
        answer = await self._run(self._target, query, self._access)
        return Page(answer.rows(), answer.total, answer.exact)

    async def cursor(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        size: int = 10,
        cursor: str | None = None,
        include: IncludeNames = (),
    ) -> CursorPage[R]:
        """Return the next `size` rows that match. Pass the page's `next_cursor` as `cursor` to go on.

        Unlike a page number, a cursor neither slows down as it goes nor shifts when rows are added.
        """
        query = CursorQuery(
            _checked_filter(filter),
            _checked_sort(sort),
            None,
            size,
            cursor,
            include=_checked_include(include),
        )
        answer = await self._run(self._target, query, self._access)
        return CursorPage(answer.rows(), answer.next_cursor)

    async def count(self, filter: Filter | None = None) -> int:
        """Count the rows that match, exactly. Raises `InvalidQuery` past the budget's `count-limit`."""
        access, budget = self._access, self._access.budget
        limit = MAX_ROWS if budget.count_limit and budget.allow_exact_count else None
        answer = await self._run(self._target, CountQuery(_checked_filter(filter), limit), access)
        if not answer.exact:
            raise InvalidQuery.at(
                "limit",
                "size-out-of-range",
                f"more than {answer.total} records match: use count_up_to, raise "
                f"{access.setting('count-limit')}, or turn on {access.setting('allow-exact-count')}",
            )
        return answer.total or 0

    async def count_up_to(self, limit: int, filter: Filter | None = None) -> Count:
        """Count the rows that match, but stop at `limit`. The result says whether it is `exact`."""
        answer = await self._run(self._target, CountQuery(_checked_filter(filter), limit), self._access)
        return Count(answer.total or 0, answer.exact)

    @overload
    def stream(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        after: str | None = None,
        include: IncludeNames = (),
        with_positions: Literal[False] = False,
    ) -> AsyncIterator[R]: ...
    @overload
    def stream(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        after: str | None = None,
        include: IncludeNames = (),
        with_positions: Literal[True],
    ) -> AsyncIterator[tuple[R, str]]: ...
    async def stream(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        after: str | None = None,
        include: IncludeNames = (),
        with_positions: bool = False,
    ) -> AsyncIterator[Any]:
        """Yield every row that matches, beyond the list limits, reading a chunk at a time.

        `with_positions` yields `(row, position)`. Pass a position as `after` to resume after its row.
        """
        query = ListQuery(_checked_filter(filter), _checked_sort(sort), include=_checked_include(include))
        async with aclosing(self._gateway.stream(self._target, query, self._access, after)) as chunks:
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
        """Group the rows that match, and return a dict for each group, with its groups and metrics by alias.

        `elements` groups the elements of a list field in place of the rows. `having` filters the groups.
        """
        parts = {"group_by": group_by, "metrics": metrics, "elements": elements, "having": having}
        query = build(AggregateQuery, filter=_checked_filter(filter), sort=sort, limit=limit, **parts)
        return builtins.list((await self._run(self._target, query, self._access)).groups)

    async def query(self, document: QueryDocument) -> Any:
        """Run a query of any kind in its JSON form, given as a mapping or as text.

        The answer is what HTTP would send, in dicts and lists, with fractions as `Decimal`. A `single` that
        matches nothing raises `NotFound`.
        """
        return (await self._gateway.answer(self._target, document, self._access)).document()

    async def watch(self, document: QueryDocument) -> AsyncGenerator[Any, None]:
        """Yield what `query` would return, now and whenever that changes, until the plane closes.

        A `single` that matches nothing gives `None`. A dataset cannot be watched.
        """
        async with aclosing(self._gateway.watch(self._target, document, self._access)) as answers:
            async for answer in answers:
                yield answer.document()

    async def explain(self, document: QueryDocument) -> Explanation:
        """Say how a query in its JSON form would run, and which index would help, without running it."""
        return await self._gateway.explain(self._target, document, self._access)

    async def describe(self) -> dict[str, Any]:
        """Return the model's fields, what this reader may do with each, and its limits."""
        return self._gateway.describe(self._target, self._access)


class SnapshotReader(RecordReader[Snapshot[S]]):
    """Queries an aggregate type's snapshots, and also reads one aggregate by its id."""

    async def get(
        self,
        id: Identifier,
        *,
        version: int | None = None,
        at: datetime | str | int | None = None,
        min_version: int | None = None,
        include: IncludeNames = (),
    ) -> Snapshot[S] | None:
        """Return one aggregate's snapshot, or `None` if it is missing, hidden or deleted at that point.

        Give at most one of `version`, `at` (a time) and `min_version`. The first two read the past, and no
        other version stands in for one that does not exist. `min_version` waits for that version or a later
        one, and raises `MinVersionNotReached` if the aggregate stays below it. The targets of the references
        in `include` are as they are now, also for a past snapshot.
        """
        read = self._gateway.read_aggregate(self._target.name, id, self._access)
        answer = await read.get(version, at, min_version, _checked_include(include))
        return None if answer is None else answer.rows()[0]

    async def history(
        self,
        id: Identifier,
        *,
        from_version: int = 1,
        to_version: int | None = None,
        limit: int | None = None,
    ) -> builtins.list[HistoryEntry[S]]:
        """Return one aggregate's commits in order, each with the state after it.

        Both versions are inclusive. The list is empty if the aggregate is missing or hidden.
        """
        read = self._gateway.read_aggregate(self._target.name, id, self._access)
        history = await read.history(from_version, to_version, limit)
        return [] if history is None else history.rows()


def _checked_filter(given: Filter | None) -> Filter:
    if given is None:
        return MATCH_ALL
    return given if isinstance(given, FilterNode) else build(SingleQuery, filter=given).filter


def _checked_sort(given: Sequence[Sort]) -> tuple[Sort, ...]:
    if isinstance(given, (list, tuple)) and {Sort}.issuperset(map(type, given)):
        return tuple(given)
    return build(SingleQuery, sort=given).sort


def _checked_include(given: IncludeNames) -> tuple[str, ...]:
    # Most reads include nothing. `==` would build a filter, if this is `F.refs.customer`.
    return () if type(given) is tuple and not given else included_names(given)
