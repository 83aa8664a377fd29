"""Sees that no generation of a projection keeps what an erased aggregate fed it.

Only a generation's own code can fold its rows again. So one that no running process works on is dropped, and
whichever process next opens it builds it anew.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from wowquery.errors import NotCaughtUp
from wowquery.model.versions.description import ModelDescription
from wowquery.projections.generations import drop_generation
from wowquery.projections.log_reading import LogReplaced, read_after_checkpoint
from wowquery.projections.merged_log import is_merged, log_checkpoints
from wowquery.projections.polling import IN_USE_FOR, Poll, logger
from wowquery.stores.roles import Log
from wowquery.stores.store import Store
from wowquery.stores.values import Checkpoint, Generation

START_WITHIN = 3.0
"""Seconds that an erasure waits for a sign of work on a generation that is in use, before it drops it."""
_PAUSE = 0.05


async def leave_to_followers() -> None:
    """Give the processes that follow time to apply an erasure, though too little for it to drop anything."""
    await asyncio.sleep(START_WITHIN / 3)


@asynccontextmanager
async def showing_work(store: Store, generation: Generation) -> AsyncIterator[None]:
    """While a step of work on a generation lasts, note often that it is in use, so no erasure drops it."""
    touch = partial(store.views.touch, [generation])
    heartbeat = Poll(f"heartbeat of {generation.model}", touch, START_WITHIN / 3)
    heartbeat.start()
    try:
        yield
    finally:
        await heartbeat.stop()


async def finish_in_log_store(store: Store, name: str, log: Log, copies: Sequence[Store] = ()) -> None:
    """Finish a log's erasures in every projection that has been built from it, whoever declares that.

    `copies` are other stores to do the same in.
    """
    for projection in ModelDescription.decode(await store.logs.description(name)).projections:
        for each in (store, *copies):
            await finish_erasures(each, projection, name, log)


async def finish_erasures(store: Store, projection: str, name: str, log: Log) -> None:
    """Wait until a projection's generations in a store have applied a log's tombstones, and scrub the store.

    Raises `NotCaughtUp` if one is at work, but gets no further within the store's write timeout.
    """
    erased, began = (await log.head()).erased, time.monotonic()
    places, moved_at = list[str](), began
    while behind := [
        each
        for each in await store.views.generations(projection)
        if await _may_hold_erased(each.checkpoint, name, log, erased)
    ]:
        waited = (now := time.monotonic()) - began
        if places != (places := [each.checkpoint.digest for each in behind]):
            moved_at = now
        for generation in behind:
            if generation.idle > IN_USE_FOR or min(waited, generation.idle) > START_WITHIN:
                await _drop(store, projection, generation.id, erased)
            elif now - moved_at > START_WITHIN + store.context.write_timeout:
                raise still_folding_error(projection)
        await asyncio.sleep(_PAUSE)
    await store.views.scrub(projection, erased)


def still_folding_error(projection: str) -> NotCaughtUp:
    """The error of an erasure that has waited too long for a projection."""
    return NotCaughtUp(
        f"it is gone from its log, but the rows of {projection} that it fed are still being folded again: "
        "repeat the call to wait for that"
    )


async def _drop(store: Store, projection: str, generation_id: str, erased: int) -> None:
    way_out = "" if store.context.ddl == "auto" else ": run `wowquery migrate` before its code runs again"
    logger.warning(
        "generation %s of %s is dropped, as no process takes an erased aggregate out of it%s",
        *(generation_id, projection, way_out),
    )
    # Without this, the drop may leave the generations as the last scrub found them, and the next is skipped.
    await store.views.scrub(projection, erased)
    await drop_generation(store, projection, generation_id)


async def _may_hold_erased(checkpoint: Checkpoint, name: str, log: Log, erased: int) -> bool:
    """Whether a generation has begun to follow a log, but lacks its tombstones up to `erased`."""
    # The projection's name may have been given to an aggregate type since.
    if not is_merged(checkpoint) or (place := log_checkpoints(checkpoint).get(name)) is None:
        return False
    try:
        await read_after_checkpoint(name, log, Checkpoint(place.position, place.digest), await log.head(), 1)
    except LogReplaced:
        return True
    return place.erased_up_to < erased
