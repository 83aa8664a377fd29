"""How far each model's stores have followed its log."""

from collections.abc import Sequence
from dataclasses import dataclass
from heapq import nsmallest
from typing import Any

from wowquery.model.commits import AggregateKey
from wowquery.projections.follower import Follower
from wowquery.projections.set_aside import SetAsideEntry
from wowquery.repository.repository import Repository
from wowquery.sources.follower import SourceStatus

_MOST_LISTED = 100


@dataclass(frozen=True)
class StoreStatus:
    """A model in one store. `generation` is that of its snapshots, and `position` that of what is last."""

    store: str
    generation: str
    position: int
    lag: int
    unkeyed: int
    """Values from a followed log that are stored but compare as null."""
    error: str | None


@dataclass(frozen=True)
class SetAsideStatus:
    """An aggregate that is set aside. `version` is that of the first commit that could not be applied."""

    tenant: str
    id: str
    version: int
    reason: str


@dataclass(frozen=True)
class ModelStatus:
    """`lag` and `error` are the worst of the model's stores, the log's own first, with its source's."""

    model: str
    commits: int
    position: int
    lag: int
    error: str | None
    stores: tuple[StoreStatus, ...]
    source: SourceStatus | None = None
    set_aside: tuple[SetAsideStatus, ...] = ()
    """The first 100, by tenant and id."""
    set_aside_total: int = 0


async def status_of(repository: Repository[Any]) -> ModelStatus:
    importer, followers = repository.source_follower, repository.followers
    async with repository.in_flight.call():
        source = None if importer is None else await importer.status()
        stores = [
            await _store_status([each for each in followers if each.store is store])
            for store in dict.fromkeys(each.store for each in followers)
        ]
        set_aside = await _set_aside(followers)
        listed = [set_aside[key] for key in nsmallest(_MOST_LISTED, set_aside)]
        return ModelStatus(
            repository.model.name,
            await repository.log.size(),
            followers[-1].head,
            max(store.lag for store in stores) + (source.lag if source else 0),
            next((store.error for store in stores if store.error), source.error if source else None),
            tuple(stores),
            source,
            tuple(SetAsideStatus(it.tenant, it.id, it.failed_version, it.reason) for it in listed),
            len(set_aside),
        )


async def _set_aside(followers: Sequence[Follower]) -> dict[AggregateKey, SetAsideEntry]:
    """By any of them. Where they differ, the snapshots beside the log have the last word."""
    found: dict[AggregateKey, SetAsideEntry] = {}
    for follower in reversed(followers):
        await follower.set_aside.update()
        found |= follower.set_aside.entries
    return found


async def _store_status(followers: Sequence[Follower]) -> StoreStatus:
    lags = [(await each.observe()).position - each.position for each in followers]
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
