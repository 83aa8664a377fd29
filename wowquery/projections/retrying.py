"""Finds out whether the code that set aggregates aside can apply their commits by now."""

import asyncio
import random

from wowquery.errors import StorageFailed, StorageUnavailable, WowError
from wowquery.projections.follower import Follower
from wowquery.projections.replay import encode_state, fold_commit
from wowquery.projections.set_aside import SetAsideEntry
from wowquery.stores.roles import Log

_SAMPLE = 16
_PAGE = 64


async def can_apply_again(follower: Follower, log: Log) -> SetAsideEntry | None:
    """One of a sample that a rebuild would bring back. The sample has as many reasons as it can."""
    await follower.set_aside.among((), follower.checkpoint)
    entries = list(follower.set_aside.entries.values())
    drawn = random.sample(entries, min(len(entries), _SAMPLE * _SAMPLE))
    by_reason = {entry.reason: entry for entry in drawn}
    for entry in list(dict.fromkeys([*by_reason.values(), *drawn]))[:_SAMPLE]:
        try:
            if await _applies(follower, log, entry):
                return entry
        except (StorageUnavailable, StorageFailed):
            raise
        except WowError:
            continue
    return None


async def _applies(follower: Follower, log: Log, entry: SetAsideEntry) -> bool:
    """It raises what a build would meet, and gives False if the aggregate was erased."""
    model, folds = follower.model, follower.view.generation.schema.kind == "snapshot"
    # Most failures are of this one step, which spares the replay up to it.
    for commit in await log.history(entry.key, entry.failed_version - 1, 1):
        model.event_codec.events(commit.events)
    aggregate, version = None, 0 if folds else entry.failed_version - 1
    while page := await log.history(entry.key, version, _PAGE):
        for commit in page:
            if folds:
                aggregate = fold_commit(model, aggregate, commit, model.event_codec.events(commit.events))
            else:
                model.events.record(commit, model.event_codec.decode(commit.events))
        version = page[-1].version
        # A store in memory never suspends.
        await asyncio.sleep(0)
    if aggregate is not None:
        encode_state(model, aggregate)
    return version >= entry.failed_version
