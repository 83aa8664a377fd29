"""Makes the benchmark's planes, and has wowquery's side of the reads that are compared with a peer's."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import to_json

from benchmarks.workloads.windows import Window
from benchmarks.workloads.workload import Workload
from wowquery import AggregateType, BlockingPlane, Caller, F, Filter, QueryPlane, Sort, load_settings


def plane_on(
    url: str,
    *models: AggregateType[Any] | type,
    cached: bool = False,
    copy: Mapping[str, object] | None = None,
    analytics: Mapping[str, object] | None = None,
    **query: object,
) -> QueryPlane:
    """A plane with the default settings, that caches no counts or groupings unless `cached`.

    `copy` is the store that serves snapshots, and `analytics` that of the column copy.
    """
    wow: dict[str, Any] = {
        "stores": {"main": {"url": url}},
        "query": {"count-cache": {"enabled": cached}, **query},
    }
    routes = {}
    for route, name, store in ("snapshot", "copy", copy), ("analytics", "columns", analytics):
        if store is not None:
            wow["stores"][name], routes[route] = store, {"store": name}
    if routes:
        wow["aggregates"] = {
            each.name: {"query": routes} for each in models if isinstance(each, AggregateType)
        }
    return QueryPlane(models, settings=load_settings([], environ={}, overrides={"wow": wow}))


class WowqueryReads:
    """The measured reads, through wowquery. Each call makes its reader and its filter, as a request would.

    On a blocking plane the methods return answers, and on an async one they return awaitables.
    """

    def __init__(self, plane: QueryPlane | BlockingPlane, workload: Workload) -> None:
        self._api = plane.api
        self._name = workload.model.name
        self._key, self._rank = F[f"state.{workload.key}"], F[f"state.{workload.rank}"]
        self._amount = F[f"state.{workload.amount}"]

    def reader(self, tenant: str) -> Any:
        return self._api.of(Caller(tenant=tenant)).snapshots(self._name)

    def first(self, window: Window) -> Any:
        return self.reader(window.tenant).first(self._within(window), sort=self._sort())

    def rows(self, window: Window, size: int) -> Any:
        return self.reader(window.tenant).list(self._within(window), sort=self._sort(), limit=size)

    def cursor(self, window: Window, size: int, cursor: str | None = None) -> Any:
        return self.reader(window.tenant).cursor(
            self._within(window), sort=self._sort(), size=size, cursor=cursor
        )

    def paged(self, window: Window, size: int) -> Any:
        return self.reader(window.tenant).paged(self._within(window), sort=self._sort(), size=size)

    def count(self, window: Window) -> Any:
        return self.reader(window.tenant).count(self._within(window))

    def sums(self, window: Window, by: str) -> Any:
        return self.reader(window.tenant).aggregate(
            self._within(window),
            group_by=[F[f"state.{by}"].terms("key")],
            metrics=[F.count(), self._amount.sum("sum")],
        )

    def explain_rows(self, window: Window, size: int) -> Any:
        query = {"kind": "list", "filter": self._within(window), "sort": self._sort(), "limit": size}
        return self._api.trusted(tenant=window.tenant).snapshots(self._name).explain(query)

    def _within(self, window: Window) -> Filter:
        return (self._key == window.key) & self._rank.between(window.low, window.high)

    def _sort(self) -> list[Sort]:
        return [self._rank.asc()]


def comparable_rows(rows: Iterable[Any]) -> list[object]:
    """The parts of rows that must be equal on both sides."""
    return [(row.tenant_id, row.aggregate_id, row.version, to_json(row.state)) for row in rows]
