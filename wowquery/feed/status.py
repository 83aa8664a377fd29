"""How far each model's stores have followed its log."""

from dataclasses import dataclass
from typing import Any

from wowquery.feed.feed import Feed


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
    """`lag` and `error` are the worst of the model's stores, the log's own first."""

    model: str
    commits: int
    position: int
    lag: int
    error: str | None
    stores: tuple[StoreStatus, ...]


async def status_of(feed: Feed[Any]) -> ModelStatus:
    stores = []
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
        max(store.lag for store in stores),
        next((store.error for store in stores if store.error), None),
        tuple(stores),
    )
