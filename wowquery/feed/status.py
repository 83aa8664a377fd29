"""How far each model's stores have followed its log."""

from dataclasses import dataclass
from typing import Any

from wowquery.feed.feed import Feed
from wowquery.feed.sources.intake import SourceStatus


@dataclass(frozen=True)
class StoreStatus:
    """A model's generation in one store."""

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


async def status_of(feed: Feed[Any]) -> ModelStatus:
    async with feed.errands.errand():
        return await _status_of(feed)


async def _status_of(feed: Feed[Any]) -> ModelStatus:
    stores, source = [], None if feed.intake is None else await feed.intake.status()
    for follower in feed.followers:
        head = await follower.observe()
        checkpoint, failure = follower.checkpoint, follower.poll.failure
        stores.append(
            StoreStatus(
                follower.store.context.name,
                follower.view.generation.id,
                checkpoint.position,
                max(head.position - checkpoint.position, 0),
                checkpoint.unkeyed,
                checkpoint.error or (str(failure) if failure else None),
            )
        )
    return ModelStatus(
        feed.model.name,
        await feed.log.size(),
        head.position,
        max(store.lag for store in stores) + (source.lag if source else 0),
        next((store.error for store in stores if store.error), source.error if source else None),
        tuple(stores),
        source,
    )
