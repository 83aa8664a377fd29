"""The readers, method for method.

The catalog, method for method.
"""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, Literal, Protocol, TypeVar, cast, overload

from msgspec import UNSET, UnsetType

from wowquery.api.blocking.bridge import Shell
from wowquery.api.query_api import QueryApi, Reader
from wowquery.api.record_readers import RecordReader, SnapshotReader
from wowquery.catalog.catalog import Catalog
from wowquery.catalog.entries import EntryKind
from wowquery.catalog.tasks import CatalogTask, Entity, OnError, copy_entities
from wowquery.errors import PlaneClosed
from wowquery.gateway.gateway import QueryDocument
from wowquery.handlers.named_queries import RejectCondition
from wowquery.language.filters import Filter
from wowquery.language.nodes import Sort
from wowquery.model.aggregate import AggregateRef, AggregateType
from wowquery.model.caller import Caller
from wowquery.model.dataset import Dataset
from wowquery.model.identifiers import Identifier
from wowquery.model.results import EventRecord, Snapshot

T = TypeVar("T")
Row_co = TypeVar("Row_co", covariant=True)


class _Stream(Protocol[Row_co]):
    """Spelt out, because a `ParamSpec` carries only the first of a method's overloads."""

    @overload
    def __call__(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        after: str | None = None,
        with_positions: Literal[False] = False,
    ) -> Iterator[Row_co]: ...
    @overload
    def __call__(
        self,
        filter: Filter | None = None,
        *,
        sort: Sequence[Sort] = (),
        after: str | None = None,
        with_positions: Literal[True],
    ) -> Iterator[tuple[Row_co, str]]: ...


class _Ask(Protocol):
    @overload
    def __call__(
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
    def __call__(
        self,
        model: AggregateRef,
        id: Identifier,
        name: str,
        args: Mapping[str, Any] | None = None,
        *,
        returns: object = None,
        reject: RejectCondition | None = None,
    ) -> Any: ...


class BlockingRecordReader(Generic[T]):
    def __init__(self, shell: Shell[RecordReader[T]]) -> None:
        self.first = shell.calling(lambda it: it.first)
        self.list = shell.calling(lambda it: it.list)
        self.paged = shell.calling(lambda it: it.paged)
        self.cursor = shell.calling(lambda it: it.cursor)
        self.count = shell.calling(lambda it: it.count)
        self.count_up_to = shell.calling(lambda it: it.count_up_to)
        self.stream = cast("_Stream[T]", shell.iterating(lambda it: it.stream))
        self.aggregate = shell.calling(lambda it: it.aggregate)
        self.query = shell.calling(lambda it: it.query)
        self.explain = shell.calling(lambda it: it.explain)
        self.describe = shell.calling(lambda it: it.describe)
        self._watch = shell.iterating(lambda it: it.watch, per_hop=1)

    def watch(self, document: QueryDocument) -> Generator[Any, None, None]:
        answers = self._watch(document)
        # The loop may be gone before it can say that the watch has ended with its plane.
        with suppress(PlaneClosed):
            yield from answers


class BlockingSnapshotReader(BlockingRecordReader[Snapshot[T]]):
    def __init__(self, shell: Shell[SnapshotReader[T]]) -> None:
        super().__init__(cast("Shell[RecordReader[Snapshot[T]]]", shell))
        self.get = shell.calling(lambda it: it.get)
        self.history = shell.calling(lambda it: it.history)


class BlockingReader:
    def __init__(self, shell: Shell[Reader]) -> None:
        self._shell = shell
        self.ask = cast(_Ask, shell.calling(lambda it: it.ask))

    @property
    def catalog(self) -> "BlockingCatalog":
        return BlockingCatalog(self._shell.then(lambda it: it.catalog))

    def unbounded(self) -> "BlockingReader":
        return BlockingReader(self._shell.then(Reader.unbounded))

    def revealed(self) -> "BlockingReader":
        return BlockingReader(self._shell.then(Reader.revealed))

    def strong(self) -> "BlockingReader":
        return BlockingReader(self._shell.then(Reader.strong))

    def stale(self) -> "BlockingReader":
        return BlockingReader(self._shell.then(Reader.stale))

    @overload
    def snapshots(self, model: AggregateType[T]) -> BlockingSnapshotReader[T]: ...
    @overload
    def snapshots(self, model: type | str) -> BlockingSnapshotReader[Any]: ...
    def snapshots(self, model: AggregateRef) -> BlockingSnapshotReader[Any]:
        return BlockingSnapshotReader(self._shell.then(lambda it: it.snapshots(model)))

    def events(self, model: AggregateRef) -> BlockingRecordReader[EventRecord]:
        return BlockingRecordReader(self._shell.then(lambda it: it.events(model)))

    @overload
    def dataset(self, model: Dataset[T]) -> BlockingRecordReader[T]: ...
    @overload
    def dataset(self, model: str) -> BlockingRecordReader[Any]: ...
    def dataset(self, model: Dataset[Any] | str) -> BlockingRecordReader[Any]:
        return BlockingRecordReader(self._shell.then(lambda it: it.dataset(model)))


class BlockingQueryApi:
    def __init__(self, shell: Shell[QueryApi]) -> None:
        self._shell = shell

    def of(self, caller: Caller) -> BlockingReader:
        return BlockingReader(self._shell.then(lambda it: it.of(caller)))

    def trusted(self, *, tenant: Identifier | UnsetType = UNSET) -> BlockingReader:
        return BlockingReader(self._shell.then(lambda it: it.trusted(tenant=tenant)))


class BlockingCatalogTask:
    def __init__(self, shell: Shell[CatalogTask]) -> None:
        self.entry = shell.reach()[1].entry
        self._iterate = shell.iterating(lambda it: it.run)
        self._finish = shell.calling(lambda it: it.run)

    def run(self, entities: Iterable[Entity] | None = None) -> Iterator[Any]:
        """An update runs at once. A read runs as its results are taken."""
        # The iterable may use a connection that belongs to this thread, or this very plane.
        given = copy_entities(entities)
        return iter(self._finish(given)) if self.entry.kind == "update" else self._iterate(given)


class BlockingCatalog:
    def __init__(self, shell: Shell[Catalog]) -> None:
        self._shell = shell
        self.catalogs = shell.calling(lambda it: it.catalogs)
        self.list = shell.calling(lambda it: it.list)
        self.get = shell.calling(lambda it: it.get)

    def bind(
        self,
        catalog: str,
        id: str,
        *,
        kind: EntryKind = "read",
        timeout: float = 0,
        on_error: OnError = "stop",
    ) -> BlockingCatalogTask:
        task = self._shell.calling(lambda it: it.bind)(
            catalog, id, kind=kind, timeout=timeout, on_error=on_error
        )
        # A forked process runs it through its own plane.
        return BlockingCatalogTask(self._shell.then(lambda it: it.adopt(task)))
