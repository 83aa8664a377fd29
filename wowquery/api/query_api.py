"""`plane.api`, and the readers that it gives: `QueryApi` chooses who reads, and `Reader` which model."""

from collections.abc import Mapping
from typing import Any, Self, TypeVar, overload

from msgspec import UNSET, UnsetType, structs

from wowquery.api.record_readers import RecordReader, SnapshotReader
from wowquery.catalog.catalog import Catalog
from wowquery.catalog.entries import CatalogDirectory
from wowquery.gateway.authorization import without_default_limit
from wowquery.gateway.gateway import Gateway
from wowquery.handlers.named_queries import NamedQueryRunner, RejectCondition
from wowquery.model.aggregate import AggregateRef, AggregateType
from wowquery.model.caller import Caller
from wowquery.model.dataset import Dataset
from wowquery.model.identifiers import Identifier
from wowquery.model.named_queries.guard import outside_handlers
from wowquery.model.results import EventRecord
from wowquery.planning.access import Access

T = TypeVar("T")


class Reader:
    """Runs queries for one caller, or for trusted code, within its scope and budget.

    Get one from `plane.api.of(caller)` or `plane.api.trusted()`. A reader never changes, so it may be kept
    and shared.
    """

    def __init__(
        self, gateway: Gateway, named_queries: NamedQueryRunner, folder: CatalogDirectory, access: Access
    ) -> None:
        self._gateway = gateway
        self._named_queries = named_queries
        self._folder = folder
        self._access = without_default_limit(access)

    @property
    def catalog(self) -> Catalog:
        """The stored queries, which run in this reader's scope and budget."""
        return Catalog(self._folder, self._gateway, self._access)

    def unbounded(self) -> Self:
        """Return a reader with no budget but `wow.query.unbounded-timeout`. Only a trusted reader may."""
        return self._with(self._gateway.unbounded(self._access))

    def revealed(self) -> Self:
        """Return a reader that sees `display` values unmasked. Only a trusted reader may.

        Each of its reads is logged on `wowquery.audit`.
        """
        return self._with(self._gateway.revealed(self._access))

    def strong(self) -> Self:
        """Return a reader that sees every write that was committed before each query.

        A query raises `NotCaughtUp` if that takes longer than `wow.query.state.min-version-wait`.
        """
        return self._with(structs.replace(self._access, strong=True, stale=False))

    def stale(self) -> Self:
        """Return a reader that accepts a model whose follower has stopped, or has not caught up yet."""
        return self._with(structs.replace(self._access, strong=False, stale=True))

    @overload
    def snapshots(self, model: AggregateType[T]) -> SnapshotReader[T]: ...
    @overload
    def snapshots(self, model: type | str) -> SnapshotReader[Any]: ...
    def snapshots(self, model: AggregateRef) -> SnapshotReader[Any]:
        """Read an aggregate type's snapshots: the latest state of each aggregate."""
        return SnapshotReader(self._gateway, self._gateway.target(model, "snapshot"), self._access)

    def events(self, model: AggregateRef) -> RecordReader[EventRecord]:
        """Read an aggregate type's event records: one for each commit."""
        return RecordReader(self._gateway, self._gateway.target(model, "events"), self._access)

    @overload
    def dataset(self, model: Dataset[T]) -> RecordReader[T]: ...
    @overload
    def dataset(self, model: str) -> RecordReader[Any]: ...
    def dataset(self, model: Dataset[Any] | str) -> RecordReader[Any]:
        """Read a dataset's rows."""
        return RecordReader(self._gateway, self._gateway.target(model, "dataset"), self._access)

    @overload
    async def ask(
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
    async def ask(
        self,
        model: AggregateRef,
        id: Identifier,
        name: str,
        args: Mapping[str, Any] | None = None,
        *,
        returns: object = None,
        reject: RejectCondition | None = None,
    ) -> Any: ...
    @outside_handlers
    async def ask(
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

        The reply is decoded as the type `returns`, or without one as dicts and lists, with fractions as
        `Decimal`. `reject` raises `Rejected` for a run that has ended (`"not-open"`) or failed
        (`"not-completed-cleanly"`). A missing or hidden aggregate raises `AggregateNotFound`.
        """
        return await self._named_queries.prepare(model, id, name, args, self._access).decoded(returns, reject)

    def _with(self, access: Access) -> Self:
        return type(self)(self._gateway, self._named_queries, self._folder, access)


class QueryApi:
    """Gives readers, each for one caller or for trusted code. This is `plane.api`."""

    def __init__(self, gateway: Gateway, named_queries: NamedQueryRunner, folder: CatalogDirectory) -> None:
        self._gateway = gateway
        self._named_queries = named_queries
        self._folder = folder

    def of(self, caller: Caller) -> Reader:
        """Return a reader of the caller's tenant, narrowed by its space, its owner and any policy."""
        return Reader(self._gateway, self._named_queries, self._folder, self._gateway.caller_access(caller))

    def trusted(self, *, tenant: Identifier | UnsetType = UNSET) -> Reader:
        """Return a reader of every tenant, or of the one that is named. It is still budgeted and masked."""
        return Reader(self._gateway, self._named_queries, self._folder, self._gateway.trusted_access(tenant))
