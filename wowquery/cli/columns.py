"""An answer as rows and columns, for tables and for CSV."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Any, TypeAlias

import msgspec

from wowquery.gateway.answers import Answer
from wowquery.gateway.served import Served
from wowquery.language.aggregation import DateHistogramGroup
from wowquery.language.queries import AggregateQuery, CountQuery, PagedQuery, Projection, Query
from wowquery.language.zones import zone
from wowquery.model.keys import instant_of
from wowquery.model.shapes import Object, Scalar, Shape
from wowquery.planning.paths import resolve

Row: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Column:
    path: tuple[str, ...]
    zone: tzinfo | None = None
    """Set if its values are epoch milliseconds, which are given as times in this zone."""

    @property
    def name(self) -> str:
        return ".".join(self.path)

    def of(self, row: Row) -> Any:
        value: Any = row
        for member in self.path:
            value = value.get(member) if isinstance(value, dict) else None
        if self.zone is not None and isinstance(value, int):
            return instant_of(value * 1000).astimezone(self.zone)
        return value


def columns_of(query: Query, served: Served) -> list[Column]:
    """They come from the schema, so they are known before the first row and are the same with no rows."""
    if isinstance(query, CountQuery):
        return [Column(("count",)), Column(("exact",))]
    if isinstance(query, AggregateQuery):
        return group_columns(query)
    return _projected(_leaves((), served.rules.schema.root), query.projection or Projection(), served)


def group_columns(query: AggregateQuery) -> list[Column]:
    return [
        Column((part.alias,), zone(part.time_zone) if isinstance(part, DateHistogramGroup) else None)
        for part in (*query.group_by, *query.metrics)
    ]


def rows_of(answer: Answer) -> list[bytes]:
    """Each as JSON. A count is one row."""
    if answer.kind == "count":
        return [answer.json()]
    if answer.kind == "aggregate":
        return [bytes(group) for group in msgspec.json.decode(answer.json(), type=list[msgspec.Raw])]
    return answer.records()


def page_footer(query: Query, answer: Answer) -> str | None:
    """What a page's rows do not say: that there may be others."""
    if isinstance(query, PagedQuery):
        total = "" if answer.total is None else f" of {total_of(answer)}"
        return f"Page {query.pagination.index}: {answer.size:,} row{'s' * (answer.size != 1)}{total}"
    return None if answer.next_cursor is None else f'Next page: "cursor": "{answer.next_cursor}"'


def total_of(answer: Answer) -> str:
    return f"{'' if answer.exact else 'more than '}{answer.total:,}"


def _leaves(path: tuple[str, ...], shape: Shape) -> Iterator[Column]:
    if isinstance(shape, Object) and not shape.recursive and shape.members:
        for name, member in shape.members.items():
            yield from _leaves((*path, name), member)
    else:
        yield Column(path, UTC if isinstance(shape, Scalar) and shape.millis else None)


def _projected(columns: Iterable[Column], projection: Projection, served: Served) -> list[Column]:
    def segments(paths: Sequence[str]) -> list[tuple[object, ...]]:
        return [tuple(resolve(served.rules.root, path, True).segments) for path in paths]

    excluded = segments(projection.exclude)
    kept = [it for it in columns if not any(it.path[: len(path)] == path for path in excluded)]
    if not projection.include:
        return kept
    wanted = segments(projection.include)
    return list(
        dict.fromkeys(it for path in wanted for it in kept if it.path[: len(path)] == path[: len(it.path)])
    )
