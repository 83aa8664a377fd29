"""Sees that no generation of a projection keeps what an erased aggregate fed it.

Only a generation's own code can fold its rows again. So one that no running process works on is dropped, and
whichever process next opens it builds it anew.
"""

import asyncio
import time

from wowquery.errors import NotCaughtUp
from wowquery.model.versions.description import ModelDescription
from wowquery.projections.generations import drop_generation
from wowquery.projections.log_reading import LogReplaced, read_after_checkpoint
from wowquery.projections.merged_log import LogCheckpoint, log_checkpoints
from wowquery.projections.polling import IN_USE_FOR, logger
from wowquery.stores.roles import Log
from wowquery.stores.store import Store
from wowquery.stores.values import Checkpoint

START_WITHIN = 3.0
"""Seconds for which a generation that is in use may show no sign of work on an erasure, and not be dropped.
"""
_PAUSE = 0.05


async def finish_in_log_store(store: Store, name: str, log: Log) -> None:
    """Finish a log's erasures in every projection that has been built from it, whoever declares that."""
    for projection in ModelDescription.decode(await store.logs.description(name)).projections:
        # Its name may have been given to an aggregate type since.
        if not await store.logs.has_log(projection):
            await finish_erasures(store, projection, name, log)


async def finish_erasures(store: Store, projection: str, name: str, log: Log) -> None:
    """Wait until a projection's generations in a store have applied a log's tombstones, and scrub the store.

    Raises `NotCaughtUp` if one is still at work after the store's write timeout.
    """
    erased, began, first_seen = (await log.head()).erased, time.monotonic(), dict[str, Checkpoint]()
    while behind := [
        each
        for each in await store.views.generations(projection)
        if await _may_hold_erased(each.checkpoint, name, log, erased)
    ]:
        waited = time.monotonic() - began
        for generation in behind:
            has_moved = first_seen.setdefault(generation.id, generation.checkpoint) != generation.checkpoint
            if generation.idle > IN_USE_FOR or (waited > START_WITHIN and not has_moved):
                logger.warning(
                    "generation %s of %s is dropped, as no process takes an erased aggregate out of it",
                    *(generation.id, projection),
                )
                await drop_generation(store, projection, generation.id)
            elif waited > store.context.write_timeout:
                raise still_folding_error(projection)
        await asyncio.sleep(_PAUSE)
    await store.views.scrub(projection, erased)


def still_folding_error(projection: str) -> NotCaughtUp:
    """The error of an erasure that has waited too long for a projection."""
    return NotCaughtUp(
        f"it is erased from its log, but the rows of {projection} that it fed are still being folded again: "
        "call erase again to wait for that"
    )


async def _may_hold_erased(checkpoint: Checkpoint, name: str, log: Log, erased: int) -> bool:
    """Whether a generation has taken commits of a log, but not its tombstones up to the position `erased`."""
    place = log_checkpoints(checkpoint).get(name, LogCheckpoint())
    try:
        await read_after_checkpoint(name, log, Checkpoint(place.position, place.digest), await log.head(), 1)
    except LogReplaced:
        return True
    return place.position > 0 and place.erased_up_to < erased
