"""Where readers come from."""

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
    """A scope and a budget. It never changes, so it may be kept and shared."""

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
        """For trusted readers: no budget but `unbounded-timeout`."""
        return self._with(self._gateway.unbounded(self._access))

    def revealed(self) -> Self:
        """For trusted readers: `display` values unmasked. Each read is logged on `wowquery.audit`."""
        return self._with(self._gateway.revealed(self._access))

    def strong(self) -> Self:
        """Sees every write that was committed before the query, or raises."""
        return self._with(structs.replace(self._access, strong=True, stale=False))

    def stale(self) -> Self:
        """Accepts a model whose follower has stopped, or has not caught up yet."""
        return self._with(structs.replace(self._access, strong=False, stale=True))

    @overload
    def snapshots(self, model: AggregateType[T]) -> SnapshotReader[T]: ...
    @overload
    def snapshots(self, model: type | str) -> SnapshotReader[Any]: ...
    def snapshots(self, model: AggregateRef) -> SnapshotReader[Any]:
        return SnapshotReader(self._gateway, self._gateway.target(model, "snapshot"), self._access)

    def events(self, model: AggregateRef) -> RecordReader[EventRecord]:
        return RecordReader(self._gateway, self._gateway.target(model, "events"), self._access)

    @overload
    def dataset(self, model: Dataset[T]) -> RecordReader[T]: ...
    @overload
    def dataset(self, model: str) -> RecordReader[Any]: ...
    def dataset(self, model: Dataset[Any] | str) -> RecordReader[Any]:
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
        """Call a named query. Without `returns` its reply is in dicts and lists, fractions as `Decimal`."""
        return await self._named_queries.prepare(model, id, name, args, self._access).decoded(returns, reject)

    def _with(self, access: Access) -> Self:
        return type(self)(self._gateway, self._named_queries, self._folder, access)


class QueryApi:
    def __init__(self, gateway: Gateway, named_queries: NamedQueryRunner, folder: CatalogDirectory) -> None:
        self._gateway = gateway
        self._named_queries = named_queries
        self._folder = folder

    def of(self, caller: Caller) -> Reader:
        """Sees the caller's tenant, narrowed by its space and owner and by the model's policy."""
        return Reader(self._gateway, self._named_queries, self._folder, self._gateway.caller_access(caller))

    def trusted(self, *, tenant: Identifier | UnsetType = UNSET) -> Reader:
        """Sees every tenant, or the one that is named. It is still budgeted and masked."""
        return Reader(self._gateway, self._named_queries, self._folder, self._gateway.trusted_access(tenant))
