"""The kinds of query. Their sizes are any integers: the planner holds them to the budget."""

from typing import Literal, TypeAlias

from wowquery.language.aggregation import Elements, Group, Having, Metric
from wowquery.language.filters import MATCH_ALL, Filter
from wowquery.language.nodes import Name, NonEmpty, QueryNode, Sort

TotalMode: TypeAlias = Literal["bounded", "exact", "none"]


class Projection(QueryNode, frozen=True):
    include: tuple[Name, ...] = ()
    exclude: tuple[Name, ...] = ()


class Pagination(QueryNode, frozen=True):
    index: int = 1
    size: int = 10


class RecordQuery(QueryNode, frozen=True):
    """What the kinds that answer with records share."""

    filter: Filter = MATCH_ALL
    sort: tuple[Sort, ...] = ()
    projection: Projection | None = None


class SingleQuery(RecordQuery, frozen=True):
    kind: Literal["single"] = "single"


class ListQuery(RecordQuery, frozen=True):
    limit: int | None = None
    kind: Literal["list"] = "list"


class PagedQuery(RecordQuery, frozen=True):
    pagination: Pagination = Pagination()
    total: TotalMode = "bounded"
    kind: Literal["paged"] = "paged"


class CursorQuery(RecordQuery, frozen=True):
    size: int = 10
    cursor: str | None = None
    kind: Literal["cursor"] = "cursor"


class CountQuery(QueryNode, frozen=True):
    filter: Filter = MATCH_ALL
    limit: int | None = None
    kind: Literal["count"] = "count"


class AggregateQuery(QueryNode, frozen=True, kw_only=True):
    """With no `limit` it asks for every group, and is refused if there are more than the budget's."""

    filter: Filter = MATCH_ALL
    elements: tuple[Elements, ...] = ()
    group_by: tuple[Group, ...] = ()
    metrics: NonEmpty[Metric]
    having: Having | None = None
    sort: tuple[Sort, ...] = ()
    limit: int | None = None
    kind: Literal["aggregate"] = "aggregate"


Query: TypeAlias = SingleQuery | ListQuery | PagedQuery | CursorQuery | CountQuery | AggregateQuery
