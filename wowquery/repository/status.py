"""What `plane.status()` and `wowquery status` report: how far each model's stores have followed its log."""

from collections.abc import Sequence
from dataclasses import dataclass
from heapq import nsmallest
from typing import Any

from wowquery.model.commits import AggregateKey
from wowquery.projections.column_copy.status import ColumnCopyStatus
from wowquery.projections.follower import Follower
from wowquery.projections.set_aside import SetAsideEntry
from wowquery.repository.model_repository import ModelRepository
from wowquery.repository.subscription_status import SubscriptionStatus
from wowquery.sources.follower import SourceStatus

_MOST_LISTED = 100


@dataclass(frozen=True)
class StoreStatus:
    """How far one store has followed a model's log."""

    store: str
    generation: str
    """The id of the generation of snapshots."""
    position: int
    """How far the slower of its snapshots and event records is in the log."""
    lag: int
    """How many positions that is behind the log's head."""
    unkeyed: int
    """How many imported values are stored but compare as null."""
    error: str | None
    """Why a follower has stopped, or why its last pass failed."""


@dataclass(frozen=True)
class SetAsideStatus:
    """An aggregate that is set aside. `version` is that of its first commit that could not be applied."""

    tenant: str
    id: str
    version: int
    reason: str


@dataclass(frozen=True)
class ModelStatus:
    """One model's status: the size of its log, how far its stores and its import are, and any error."""

    model: str
    commits: int
    """How many commits the log holds. A projection's log is those of its sources, taken as one."""
    position: int
    """The log's last position. Erasures leave it above `commits`."""
    lag: int
    """The largest lag of any store, plus that of the source."""
    error: str | None
    """The first error of its stores, or else that of its source."""
    stores: tuple[StoreStatus, ...]
    """The log's own store comes first."""
    source: SourceStatus | None = None
    set_aside: tuple[SetAsideStatus, ...] = ()
    """The first 100 aggregates that are set aside, by tenant and id."""
    set_aside_total: int = 0
    subscriptions: tuple[SubscriptionStatus, ...] = ()
    """Those that it is a model of. They count towards neither its `lag` nor its `error`."""
    column_copy: ColumnCopyStatus | None = None
    """This process's, if the settings ask for one. It counts towards neither `lag` nor `error`."""


async def status_of(repository: ModelRepository[Any]) -> ModelStatus:
    """Read a model's status from its stores and its source."""
    importer, followers = repository.source_follower, repository.followers
    async with repository.in_flight.call():
        source = None if importer is None else await importer.status()
        stores = [
            await _store_status([each for each in followers if each.store is store])
            for store in dict.fromkeys(each.store for each in followers)
        ]
        set_aside = await _all_set_aside(followers)
        listed = [set_aside[key] for key in nsmallest(_MOST_LISTED, set_aside)]
        return ModelStatus(
            repository.model.name,
            await repository.size(),
            followers[-1].head,
            max(store.lag for store in stores) + (source.lag if source else 0),
            next((store.error for store in stores if store.error), source.error if source else None),
            tuple(stores),
            source,
            tuple(SetAsideStatus(it.tenant, it.id, it.failed_version, it.reason) for it in listed),
            len(set_aside),
            column_copy=None if repository.column_copy is None else await repository.column_copy.status(),
        )


async def _all_set_aside(followers: Sequence[Follower]) -> dict[AggregateKey, SetAsideEntry]:
    """What any generation has set aside. Where they differ, the snapshots beside the log count."""
    found: dict[AggregateKey, SetAsideEntry] = {}
    for follower in reversed(followers):
        await follower.set_aside.update()
        found |= follower.set_aside.entries
    return found


async def _store_status(followers: Sequence[Follower]) -> StoreStatus:
    """The status of one store, from the followers of its generations, the snapshots' first."""
    lags = [(await each.refresh()).position - each.position for each in followers]
    snapshots = followers[0]
    errors = (each.checkpoint.error or each.failure for each in followers)
    return StoreStatus(
        snapshots.store.context.name,
        snapshots.view.generation.id,
        min(each.position for each in followers),
        max(0, *lags),
        snapshots.checkpoint.unkeyed,
        next((str(error) for error in errors if error), None),
    )
