"""The blocking twins of the query API, its readers and its catalog.

Each method repeats the signature and the summary of its async twin, so that editors show them, and forwards
to it. `tests/api/test_blocking.py` fails if a twin is missing or differs.
"""

import builtins
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar, cast, overload

from msgspec import UNSET, UnsetType

from wowquery.api.blocking.bridge import Bridge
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
from wowquery.language.builder.references import IncludeNames
from wowquery.language.filters import Filter
from wowquery.language.nodes import Sort
from wowquery.language.queries import TotalMode
from wowquery.model.aggregate import AggregateRef, AggregateType
from wowquery.model.caller import Caller
from wowquery.model.dataset import Dataset
from wowquery.model.identifiers import Identifier
from wowquery.model.results import Count, CursorPage, EventRecord, Page, Snapshot

T = TypeVar("T")


class BlockingQueryApi:
    """A `QueryApi` without `await`: `BlockingPlane.api`, from which blocking readers come."""

    def __init__(self, bridge: Bridge[QueryApi]) -> None:
        self._bridge = bridge

    def of(self, caller: Caller) -> "BlockingReader":
        """Return a reader of the caller's tenant, narrowed by its space, its owner and any policy."""
        return BlockingReader(self._bridge.derive(lambda it: it.of(caller)))

    def trusted(self, *, tenant: Identifier | UnsetType = UNSET) -> "BlockingReader":
        """Return a reader of every tenant, or of the one that is named. It is still budgeted and masked."""
        return BlockingReader(self._bridge.derive(lambda it: it.trusted(tenant=tenant)))


class BlockingReader:
    """A `Reader` without `await`: runs queries for one caller, or for trusted code."""

    def __init__(self, bridge: Bridge[Reader]) -> None:
        self._bridge = bridge

    @property
    def catalog(self) -> "BlockingCatalog":
        """The stored queries, which run in this reader's scope and budget."""
        return BlockingCatalog(self._bridge.derive(lambda it: it.catalog))

    def unbounded(self) -> "BlockingReader":
        """Return a reader with no budget but `wow.query.unbounded-timeout`. Only a trusted reader may."""
        return BlockingReader(self._bridge.derive(Reader.unbounded))

    def revealed(self) -> "BlockingReader":
        """Return a reader that sees `display` values unmasked. Only a trusted reader may.

        See `Reader.revealed` for more.
        """
        return BlockingReader(self._bridge.derive(Reader.revealed))

    def strong(self) -> "BlockingReader":
        """Return a reader that sees every write that was committed before each query.

        See `Reader.strong` for more.
        """
        return BlockingReader(self._bridge.derive(Reader.strong))

    def stale(self) -> "BlockingReader":
        """Return a reader that accepts a model whose follower has stopped, or has not caught up yet."""
        return BlockingReader(self._bridge.derive(Reader.stale))

    @overload
    def snapshots(self, model: AggregateType[T]) -> "BlockingSnapshotReader[T]": ...
    @overload
    def snapshots(self, model: type | str) -> "BlockingSnapshotReader[Any]": ...
    def snapshots(self, model: AggregateRef) -> "BlockingSnapshotReader[Any]":
        """Read an aggregate type's snapshots: the latest state of each aggregate."""
        return BlockingSnapshotReader(self._bridge.derive(lambda it: it.snapshots(model)))

    def events(self, model: AggregateRef) -> "BlockingRecordReader[EventRecord]":
        """Read an aggregate type's event records: one for each commit."""
        return BlockingRecordReader(self._bridge.derive(lambda it: it.events(model)))

    @overload
    def dataset(self, model: Dataset[T]) -> "BlockingRecordReader[T]": ...
    @overload
    def dataset(self, model: str) -> "BlockingRecordReader[Any]": ...
    def dataset(self, model: Dataset[Any] | str) -> "BlockingRecordReader[Any]":
        """Read a dataset's rows."""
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
        """Ask a named query of one aggregate or workflow run, with `args` by parameter name.

        See `Reader.ask` for more.
        """
        return self._bridge.call(lambda it: it.ask(model, id, name, args, returns=returns, reject=reject))


class BlockingRecordReader(Generic[T]):
    """A `RecordReader` without `await`: queries one model's snapshots, its event records, or a dataset."""

    def __init__(self, bridge: Bridge[RecordReader[T]]) -> None:
        self._bridge = bridge

    def first(
        self, filter: Filter | None = None, *, sort: Sequence[Sort] = (), include: IncludeNames = ()
    ) -> T | None:
        """Return the first row that matches, or `None`."""
        return self._bridge.call(lambda it: it.first(filter, sort=sort, include=include))

    def list(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        limit: int | None = None,
        include: IncludeNames = (),
    ) -> builtins.list[T]:
        """Return the rows that match, or the first `limit` of them.

        See `RecordReader.list` for more.
        """
        return self._bridge.call(lambda it: it.list(filter, sort=sort, limit=limit, include=include))

    def paged(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        page: int = 1,
        size: int = 10,
        total: TotalMode = "exact",
        include: IncludeNames = (),
    ) -> Page[T]:
        """Return one page of the rows that match, with their total. Pages count from 1.

        See `RecordReader.paged` for more.
        """
        return self._bridge.call(
            lambda it: it.paged(filter, sort=sort, page=page, size=size, total=total, include=include)
        )

    def cursor(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        size: int = 10,
        cursor: str | None = None,
        include: IncludeNames = (),
    ) -> CursorPage[T]:
        """Return the next `size` rows that match. Pass the page's `next_cursor` as `cursor` to go on.

        See `RecordReader.cursor` for more.
        """
        return self._bridge.call(
            lambda it: it.cursor(filter, sort=sort, size=size, cursor=cursor, include=include)
        )

    def count(self, filter: Filter | None = None) -> int:
        """Count the rows that match, exactly. Raises `InvalidQuery` past the budget's `count-limit`."""
        return self._bridge.call(lambda it: it.count(filter))

    def count_up_to(self, limit: int, filter: Filter | None = None) -> Count:
        """Count the rows that match, but stop at `limit`. The result says whether it is `exact`."""
        return self._bridge.call(lambda it: it.count_up_to(limit, filter))

    @overload
    def stream(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        after: str | None = None,
        include: IncludeNames = (),
        with_positions: Literal[False] = False,
    ) -> Iterator[T]: ...
    @overload
    def stream(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        after: str | None = None,
        include: IncludeNames = (),
        with_positions: Literal[True],
    ) -> Iterator[tuple[T, str]]: ...
    def stream(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        after: str | None = None,
        include: IncludeNames = (),
        with_positions: bool = False,
    ) -> Iterator[Any]:
        """Yield every row that matches, beyond the list limits, reading a chunk at a time.

        See `RecordReader.stream` for more.
        """
        return self._bridge.iterate(
            lambda it: cast(Any, it).stream(
                filter, sort=sort, after=after, include=include, with_positions=with_positions
            )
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
        """Group the rows that match, and return a dict for each group, with its groups and metrics by alias.

        See `RecordReader.aggregate` for more.
        """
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
        """Run a query of any kind in its JSON form, given as a mapping or as text.

        See `RecordReader.query` for more.
        """
        return self._bridge.call(lambda it: it.query(document))

    def watch(self, document: QueryDocument) -> Generator[Any, None, None]:
        """Yield what `query` would return, now and whenever that changes, until the plane closes.

        See `RecordReader.watch` for more.
        """
        answers = self._bridge.iterate(lambda it: it.watch(document), batch_size=1)
        # A watch ends with its plane, but the loop may be gone before it can say so.
        with suppress(PlaneClosed):
            yield from answers

    def explain(self, document: QueryDocument) -> Explanation:
        """Say how a query in its JSON form would run, and which index would help, without running it."""
        return self._bridge.call(lambda it: it.explain(document))

    def describe(self) -> dict[str, Any]:
        """Return the model's fields, what this reader may do with each, and its limits."""
        return self._bridge.call(lambda it: it.describe())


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
        include: IncludeNames = (),
    ) -> Snapshot[T] | None:
        """Return one aggregate's snapshot, or `None` if it is missing, hidden or deleted at that point.

        See `SnapshotReader.get` for more.
        """
        return self._snapshot_bridge.call(
            lambda it: it.get(id, version=version, at=at, min_version=min_version, include=include)
        )

    def history(
        self,
        id: Identifier,
        *,
        from_version: int = 1,
        to_version: int | None = None,
        limit: int | None = None,
    ) -> builtins.list[HistoryEntry[T]]:
        """Return one aggregate's commits in order, each with the state after it.

        See `SnapshotReader.history` for more.
        """
        return self._snapshot_bridge.call(
            lambda it: it.history(id, from_version=from_version, to_version=to_version, limit=limit)
        )


class BlockingCatalog:
    """A `Catalog` without `await`: lists stored queries and updates, and binds them to tasks."""

    def __init__(self, bridge: Bridge[Catalog]) -> None:
        self._bridge = bridge

    def catalogs(self) -> builtins.list[CatalogSummary]:
        """Return a summary of each catalog, in order of name."""
        return self._bridge.call(lambda it: it.catalogs())

    def list(self, catalog: str, kind: Literal[EntryKind, "all"] = "all") -> builtins.list[CatalogEntry]:
        """Return a catalog's entries of one kind, in order of id.

        See `Catalog.list` for more.
        """
        return self._bridge.call(lambda it: it.list(catalog, kind))

    def get(self, catalog: str, id: str) -> CatalogEntry:
        """Return the entry with this id, or else the only one with this label.

        See `Catalog.get` for more.
        """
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
        """Return a task that runs the entry with this id or label.

        See `Catalog.bind` for more.
        """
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
