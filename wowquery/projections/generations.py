"""Names the generations that this code uses for a model, and drops those that no process uses."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from wowquery.errors import StorageUnavailable
from wowquery.model.aggregate import AggregateType
from wowquery.projections.follower import Follower
from wowquery.projections.polling import IN_USE_FOR
from wowquery.stores.store import Store
from wowquery.stores.values import Generation

_UNUSED_AFTER = IN_USE_FOR
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 2.0


def generations_of(model: AggregateType[Any], beside_log: bool) -> tuple[Generation, Generation]:
    """The model's two generations in a store: that of its snapshots, and that of its event records."""
    name = model.stored_name
    has_claims = beside_log and model.unique is not None
    snapshots = Generation(name, model.fingerprint, model.snapshots.schema, None, beside_log, has_claims)
    return snapshots, Generation(name, model.events_fingerprint, model.events.schema, snapshots, beside_log)


async def prune(live: Sequence[Follower]) -> list[str]:
    """Drop a model's generations that no process has used of late, and return their names.

    `live` are this process's followers of the model. Their stores are searched, and their generations stay.
    """
    dropped, model = [], live[0].view.generation
    for store in dict.fromkeys(follower.store for follower in live):
        own = {follower.view.generation.id for follower in live if follower.store is store}
        for generation in await store.views.generations(model.model):
            if generation.id not in own and generation.idle > _UNUSED_AFTER:
                await drop_generation(store, model.model, generation.id)
                dropped.append(f"{store.context.name}/{live[0].name}/{generation.id}")
    return dropped


async def drop_generation(store: Store, model: str, generation_id: str) -> None:
    """Drop one generation of the model with this stored name, and wait for its tables if they are in use."""
    await retry_while_in_use(
        store, f"drop tables of {model}", partial(store.views.drop, model, generation_id)
    )


async def retry_while_in_use(store: Store, what: str, attempt: Callable[[], Awaitable[bool]]) -> None:
    """Repeat an `attempt` that returns False while its tables are in use, for up to the write timeout.

    It pauses between attempts, and does not wait in the store, so that no query queues behind it. `what` is
    for the error.
    """
    seconds, pause = store.context.write_timeout, _FIRST_PAUSE
    deadline = time.monotonic() + seconds
    while not await attempt():
        if time.monotonic() > deadline:
            raise StorageUnavailable(
                f"wow.stores.{store.context.name} could not {what} in {seconds:g}s, as they are in use, "
                "perhaps by a backup or a long query: run this again, and it goes on from here"
            )
        await asyncio.sleep(random.uniform(pause / 2, pause))
        pause = min(pause * 2, _LONGEST_PAUSE)
