"""The kinds of query, which are the roots of the query tree.

Their limits and sizes may be any integers here: the planner holds them to the budget.
"""

from typing import Literal, TypeAlias

from wowquery.language.aggregation import Elements, Group, Having, Metric
from wowquery.language.filters import MATCH_ALL, Filter
from wowquery.language.nodes import Name, NonEmpty, QueryNode, Sort

TotalMode: TypeAlias = Literal["bounded", "exact", "none"]


class Projection(QueryNode, frozen=True):
    """The paths to keep in each record, and those to drop.

    With no `include` all are kept, and `exclude` wins.
    """

    include: tuple[Name, ...] = ()
    exclude: tuple[Name, ...] = ()


class Pagination(QueryNode, frozen=True):
    """Which page to return, counting from 1, and how many records a page has."""

    index: int = 1
    size: int = 10


class _Including(QueryNode, frozen=True, kw_only=True):
    """Gives `RecordQuery` a member that is passed by keyword alone."""

    include: tuple[Name, ...] = ()
    """The names of the references whose targets come with each record."""


class RecordQuery(_Including, frozen=True):
    """The members shared by the kinds of query that answer with records."""

    filter: Filter = MATCH_ALL
    sort: tuple[Sort, ...] = ()
    projection: Projection | None = None


class SingleQuery(RecordQuery, frozen=True):
    """Asks for the first record that matches."""

    kind: Literal["single"] = "single"


class ListQuery(RecordQuery, frozen=True):
    """Asks for the records that match, up to `limit`. With no limit the budget decides how many."""

    limit: int | None = None
    kind: Literal["list"] = "list"


class PagedQuery(RecordQuery, frozen=True):
    """Asks for one numbered page, and for a total that is `bounded` by the budget's `count-limit`, `exact`,
    or `none`.
    """

    pagination: Pagination = Pagination()
    total: TotalMode = "bounded"
    kind: Literal["paged"] = "paged"


class CursorQuery(RecordQuery, frozen=True):
    """Asks for the `size` records after `cursor`, which the page before gave.

    With no cursor it asks for the first page.
    """

    size: int = 10
    cursor: str | None = None
    kind: Literal["cursor"] = "cursor"


class CountQuery(QueryNode, frozen=True):
    """Asks how many records match. Counting stops at `limit`, or else at the budget's `count-limit`."""

    filter: Filter = MATCH_ALL
    limit: int | None = None
    kind: Literal["count"] = "count"


class AggregateQuery(QueryNode, frozen=True, kw_only=True):
    """Groups the records that match, and asks for a row of metrics for each group.

    With no `limit` it asks for every group, and is refused if there are more than the budget allows.
    """

    filter: Filter = MATCH_ALL
    elements: tuple[Elements, ...] = ()
    group_by: tuple[Group, ...] = ()
    metrics: NonEmpty[Metric]
    having: Having | None = None
    sort: tuple[Sort, ...] = ()
    limit: int | None = None
    kind: Literal["aggregate"] = "aggregate"


Query: TypeAlias = SingleQuery | ListQuery | PagedQuery | CursorQuery | CountQuery | AggregateQuery
