"""How far each model's stores have followed its log."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from wowquery.projections.consumer import Consumer
from wowquery.repository.repository import Repository
from wowquery.sources.importer import SourceStatus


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
class ModelStatus:
    """`lag` and `error` are the worst of the model's stores, the log's own first, with its source's."""

    model: str
    commits: int
    position: int
    lag: int
    error: str | None
    stores: tuple[StoreStatus, ...]
    source: SourceStatus | None = None


async def status_of(repository: Repository[Any]) -> ModelStatus:
    importer, consumers = repository.importer, repository.consumers
    async with repository.in_flight.call():
        source = None if importer is None else await importer.status()
        stores = [
            await _store_status([each for each in consumers if each.store is store])
            for store in dict.fromkeys(each.store for each in consumers)
        ]
        return ModelStatus(
            repository.model.name,
            await repository.log.size(),
            consumers[-1].head,
            max(store.lag for store in stores) + (source.lag if source else 0),
            next((store.error for store in stores if store.error), source.error if source else None),
            tuple(stores),
            source,
        )


async def _store_status(consumers: Sequence[Consumer]) -> StoreStatus:
    lags = [(await each.observe()).position - each.position for each in consumers]
    snapshots = consumers[0]
    errors = (each.checkpoint.error or each.failure for each in consumers)
    return StoreStatus(
        snapshots.store.context.name,
        snapshots.view.generation.id,
        min(each.position for each in consumers),
        max(0, *lags),
        snapshots.checkpoint.unkeyed,
        next((str(error) for error in errors if error), None),
    )
