"""The blocking twins of the query API, its readers and its catalog.

Each method repeats the signature of its async twin and forwards to it. `documented_by` gives it the twin's
docstring, and `tests/api/test_blocking.py` fails if a twin is missing or differs.
"""

import builtins
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar, cast, overload

from msgspec import UNSET, UnsetType

from wowquery.api.blocking.bridge import Bridge, documented_by
from wowquery.api.query_api import QueryApi, Reader
from wowquery.api.record_readers import RecordReader, SnapshotReader
from wowquery.catalog.catalog import Catalog, CatalogSummary
from wowquery.catalog.entries import CatalogEntry, EntryKind
from wowquery.catalog.tasks import CatalogTask, Entity, OnError, copy_entities
from wowquery.errors import PlaneClosed
from wowquery.gateway.answers import HistoryEntry
from wowquery.gateway.explain import Explanation
from wowquery.gateway.gateway import QueryDocument
from wowquery.handlers.named_queries import RejectCondition
from wowquery.language.aggregation import Elements, Group, Having, Metric
from wowquery.language.filters import Filter
from wowquery.language.nodes import Sort
from wowquery.language.queries import TotalMode
from wowquery.model.aggregate import AggregateRef, AggregateType
from wowquery.model.caller import Caller
from wowquery.model.dataset import Dataset
from wowquery.model.identifiers import Identifier
from wowquery.model.results import Count, CursorPage, EventRecord, Page, Snapshot

T = TypeVar("T")


@documented_by(QueryApi)
class BlockingQueryApi:
    """A `QueryApi` without `await`: `BlockingPlane.api`, from which blocking readers come."""

    def __init__(self, bridge: Bridge[QueryApi]) -> None:
        self._bridge = bridge

    def of(self, caller: Caller) -> "BlockingReader":
        return BlockingReader(self._bridge.derive(lambda it: it.of(caller)))

    def trusted(self, *, tenant: Identifier | UnsetType = UNSET) -> "BlockingReader":
        return BlockingReader(self._bridge.derive(lambda it: it.trusted(tenant=tenant)))


@documented_by(Reader)
class BlockingReader:
    """A `Reader` without `await`: runs queries for one caller, or for trusted code."""

    def __init__(self, bridge: Bridge[Reader]) -> None:
        self._bridge = bridge

    @property
    def catalog(self) -> "BlockingCatalog":
        return BlockingCatalog(self._bridge.derive(lambda it: it.catalog))

    def unbounded(self) -> "BlockingReader":
        return BlockingReader(self._bridge.derive(Reader.unbounded))

    def revealed(self) -> "BlockingReader":
        return BlockingReader(self._bridge.derive(Reader.revealed))

    def strong(self) -> "BlockingReader":
        return BlockingReader(self._bridge.derive(Reader.strong))

    def stale(self) -> "BlockingReader":
        return BlockingReader(self._bridge.derive(Reader.stale))

    @overload
    def snapshots(self, model: AggregateType[T]) -> "BlockingSnapshotReader[T]": ...
    @overload
    def snapshots(self, model: type | str) -> "BlockingSnapshotReader[Any]": ...
    def snapshots(self, model: AggregateRef) -> "BlockingSnapshotReader[Any]":
        return BlockingSnapshotReader(self._bridge.derive(lambda it: it.snapshots(model)))

    def events(self, model: AggregateRef) -> "BlockingRecordReader[EventRecord]":
        return BlockingRecordReader(self._bridge.derive(lambda it: it.events(model)))

    @overload
    def dataset(self, model: Dataset[T]) -> "BlockingRecordReader[T]": ...
    @overload
    def dataset(self, model: str) -> "BlockingRecordReader[Any]": ...
    def dataset(self, model: Dataset[Any] | str) -> "BlockingRecordReader[Any]":
        return BlockingRecordReader(self._bridge.derive(lambda it: it.dataset(model)))

    @overload
    def ask(
        self,
        model: AggregateRef,
        id: Identifier,
        name: str,
        args: Mapping[str, Any] | None = None,
        *,
        returns: type[T],
        reject: RejectCondition | None = None,
    ) -> T: ...
    @overload
    def ask(
        self,
        model: AggregateRef,
        id: Identifier,
        name: str,
        args: Mapping[str, Any] | None = None,
        *,
        returns: object = None,
        reject: RejectCondition | None = None,
    ) -> Any: ...
    def ask(
        self,
        model: AggregateRef,
        id: Identifier,
        name: str,
        args: Mapping[str, Any] | None = None,
        *,
        returns: object = None,
        reject: RejectCondition | None = None,
    ) -> Any:
        return self._bridge.call(lambda it: it.ask(model, id, name, args, returns=returns, reject=reject))


@documented_by(RecordReader)
class BlockingRecordReader(Generic[T]):
    """A `RecordReader` without `await`: queries one model's snapshots, its event records, or a dataset."""

    def __init__(self, bridge: Bridge[RecordReader[T]]) -> None:
        self._bridge = bridge

    def first(self, filter: Filter | None = None, *, sort: Sequence[Sort] = ()) -> T | None:
        return self._bridge.call(lambda it: it.first(filter, sort=sort))

    def list(
        self, filter: Filter | None = None, *, sort: Sequence[Sort] = (), limit: int | None = None
    ) -> builtins.list[T]:
        return self._bridge.call(lambda it: it.list(filter, sort=sort, limit=limit))

    def paged(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        page: int = 1,
        size: int = 10,
        total: TotalMode = "exact",
    ) -> Page[T]:
        return self._bridge.call(lambda it: it.paged(filter, sort=sort, page=page, size=size, total=total))

    def cursor(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        size: int = 10,
        cursor: str | None = None,
    ) -> CursorPage[T]:
        return self._bridge.call(lambda it: it.cursor(filter, sort=sort, size=size, cursor=cursor))

    def count(self, filter: Filter | None = None) -> int:
        return self._bridge.call(lambda it: it.count(filter))

    def count_up_to(self, limit: int, filter: Filter | None = None) -> Count:
        return self._bridge.call(lambda it: it.count_up_to(limit, filter))

    @overload
    def stream(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        after: str | None = None,
        with_positions: Literal[False] = False,
    ) -> Iterator[T]: ...
    @overload
    def stream(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        after: str | None = None,
        with_positions: Literal[True],
    ) -> Iterator[tuple[T, str]]: ...
    def stream(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        after: str | None = None,
        with_positions: bool = False,
    ) -> Iterator[Any]:
        return self._bridge.iterate(
            lambda it: it.stream(filter, sort=sort, after=after, with_positions=with_positions)  # type: ignore[call-overload]
        )

    def aggregate(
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
        return self._bridge.call(
            lambda it: it.aggregate(
                filter,
                group_by=group_by,
                metrics=metrics,
                elements=elements,
                having=having,
                sort=sort,
                limit=limit,
            )
        )

    def query(self, document: QueryDocument) -> Any:
        return self._bridge.call(lambda it: it.query(document))

    def watch(self, document: QueryDocument) -> Generator[Any, None, None]:
        answers = self._bridge.iterate(lambda it: it.watch(document), batch_size=1)
        # A watch ends with its plane, but the loop may be gone before it can say so.
        with suppress(PlaneClosed):
            yield from answers

    def explain(self, document: QueryDocument) -> Explanation:
        return self._bridge.call(lambda it: it.explain(document))

    def describe(self) -> dict[str, Any]:
        return self._bridge.call(lambda it: it.describe())


@documented_by(SnapshotReader)
class BlockingSnapshotReader(BlockingRecordReader[Snapshot[T]]):
    """A `SnapshotReader` without `await`: also reads one aggregate by its id."""

    def __init__(self, bridge: Bridge[SnapshotReader[T]]) -> None:
        super().__init__(cast("Bridge[RecordReader[Snapshot[T]]]", bridge))
        self._snapshot_bridge = bridge

    def get(
        self,
        id: Identifier,
        *,
        version: int | None = None,
        at: datetime | str | int | None = None,
        min_version: int | None = None,
    ) -> Snapshot[T] | None:
        return self._snapshot_bridge.call(
            lambda it: it.get(id, version=version, at=at, min_version=min_version)
        )

    def history(
        self,
        id: Identifier,
        *,
        from_version: int = 1,
        to_version: int | None = None,
        limit: int | None = None,
    ) -> builtins.list[HistoryEntry[T]]:
        return self._snapshot_bridge.call(
            lambda it: it.history(id, from_version=from_version, to_version=to_version, limit=limit)
        )


@documented_by(Catalog)
class BlockingCatalog:
    """A `Catalog` without `await`: lists stored queries and updates, and binds them to tasks."""

    def __init__(self, bridge: Bridge[Catalog]) -> None:
        self._bridge = bridge

    def catalogs(self) -> builtins.list[CatalogSummary]:
        return self._bridge.call(lambda it: it.catalogs())

    def list(self, catalog: str, kind: Literal[EntryKind, "all"] = "all") -> builtins.list[CatalogEntry]:
        return self._bridge.call(lambda it: it.list(catalog, kind))

    def get(self, catalog: str, id: str) -> CatalogEntry:
        return self._bridge.call(lambda it: it.get(catalog, id))

    def bind(
        self,
        catalog: str,
        id: str,
        *,
        kind: EntryKind = "read",
        timeout: float = 0,
        on_error: OnError = "stop",
    ) -> "BlockingCatalogTask":
        task = self._bridge.call(
            lambda it: it.bind(catalog, id, kind=kind, timeout=timeout, on_error=on_error)
        )
        # Adopted by the catalog, so that a forked process runs the task through its own plane.
        return BlockingCatalogTask(self._bridge.derive(lambda it: it.adopt(task)))


class BlockingCatalogTask:
    """A `CatalogTask` without `await`: a bound entry, which may be run any number of times."""

    def __init__(self, bridge: Bridge[CatalogTask]) -> None:
        self._bridge = bridge
        self._entry = bridge.connect()[1].entry

    @property
    def entry(self) -> CatalogEntry:
        """The entry as it was when it was bound."""
        return self._entry

    def run(self, entities: Iterable[Entity] | None = None) -> Iterator[Any]:
        """Run the entry for each entity in turn, or once if it has no placeholders, and yield the results.

        An update has run by the time this returns. A read runs as its results are taken.
        """
        # Read here, since the iterable may use a connection that belongs to this thread, or this very plane.
        given = copy_entities(entities)
        if self._entry.kind == "update":
            return iter(self._bridge.call(lambda it: it.run(given)))
        return self._bridge.iterate(lambda it: it.run(given))
