"""Where readers come from."""

from typing import Any, Self, TypeVar, overload

from msgspec import UNSET, UnsetType, structs

from wowquery.api.records import RecordReader
from wowquery.api.snapshots import SnapshotReader
from wowquery.gateway.gateway import Gateway
from wowquery.model.aggregate import AggregateType
from wowquery.model.caller import Caller
from wowquery.model.dataset import Dataset
from wowquery.model.identifiers import Identifier
from wowquery.model.rows import EventRecord
from wowquery.planning.access import Access

T = TypeVar("T")


class Reader:
    """A scope and a budget. It never changes, so it may be kept and shared."""

    def __init__(self, gateway: Gateway, access: Access) -> None:
        self._gateway = gateway
        self._access = access

    def unbounded(self) -> Self:
        """For trusted readers: no budget but `unbounded-timeout`."""
        return type(self)(self._gateway, self._gateway.entrance.unbounded(self._access))

    def revealed(self) -> Self:
        """For trusted readers: `display` values unmasked. Each read is logged on `wowquery.audit`."""
        return type(self)(self._gateway, self._gateway.entrance.revealed(self._access))

    def strong(self) -> Self:
        """Sees every write that was committed before the query, or raises."""
        return type(self)(self._gateway, structs.replace(self._access, strong=True, stale=False))

    def stale(self) -> Self:
        """Accepts a model whose follower has stopped, or has not caught up yet."""
        return type(self)(self._gateway, structs.replace(self._access, strong=False, stale=True))

    @overload
    def snapshots(self, model: AggregateType[T]) -> SnapshotReader[T]: ...
    @overload
    def snapshots(self, model: str) -> SnapshotReader[Any]: ...
    def snapshots(self, model: AggregateType[Any] | str) -> SnapshotReader[Any]:
        return SnapshotReader(self._gateway, self._gateway.served(model, "snapshot"), self._access)

    def events(self, model: AggregateType[Any] | str) -> RecordReader[EventRecord]:
        return RecordReader(self._gateway, self._gateway.served(model, "events"), self._access)

    @overload
    def dataset(self, model: Dataset[T]) -> RecordReader[T]: ...
    @overload
    def dataset(self, model: str) -> RecordReader[Any]: ...
    def dataset(self, model: Dataset[Any] | str) -> RecordReader[Any]:
        return RecordReader(self._gateway, self._gateway.served(model, "dataset"), self._access)


class QueryApi:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def of(self, caller: Caller) -> Reader:
        """Sees the caller's tenant, narrowed by its space and owner or by the model's policy."""
        return Reader(self._gateway, self._gateway.entrance.in_process(caller))

    def trusted(self, *, tenant: Identifier | UnsetType = UNSET) -> Reader:
        """Sees every tenant, or the one that is named. It is still budgeted and masked."""
        return Reader(self._gateway, self._gateway.entrance.trusted(tenant))
