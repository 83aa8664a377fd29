"""Rebuilding a generation beside the live one, and dropping those that nothing uses."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from wowquery.errors import StorageFailed
from wowquery.feed.feed import Feed, generation_of
from wowquery.feed.folding import Stopped
from wowquery.feed.follower import HEARTBEAT, Follower

_STAGED = "r"
_ATTEMPTS = 8
_UNUSED_AFTER = timedelta(seconds=HEARTBEAT * 6)


async def rebuild(
    feed: Feed[Any], on_progress: Callable[[int, int], None] | None = None, *, reread: bool = False
) -> None:
    """Replay the log into each of the model's stores. A run that was cut short is taken up where it ended.

    A log that is a copy is first read again from its source, if that was replaced or if `reread`.
    """
    async with feed.errands.errand():
        await _rebuild(feed, on_progress, reread)


async def _rebuild(feed: Feed[Any], on_progress: Callable[[int, int], None] | None, reread: bool) -> None:
    intake = feed.intake
    if intake is None:
        await _replay(feed, on_progress)
        return
    if not reread:
        # What stopped it may lie in the snapshots, and is raised at the end if it does not.
        with suppress(Stopped):
            await intake.catch_up(on_progress)
    if reread or await intake.is_replaced():
        await intake.start_afresh()
        with suppress(Stopped):
            await intake.catch_up(on_progress)
    await _replay(feed, on_progress)
    await intake.catch_up()


async def prune(feed: Feed[Any]) -> list[str]:
    """Drop the generations that no process has used of late, and name them."""
    dropped = []
    async with feed.errands.errand():
        for live in feed.followers:
            views, own = live.store.views, live.view.generation
            for generation in await views.generations(own.model):
                if generation.id != own.id and datetime.now(UTC) - generation.used > _UNUSED_AFTER:
                    await views.drop(own.model, generation.id)
                    dropped.append(f"{live.store.context.name}/{own.model}/{generation.id}")
    return dropped


async def _replay(feed: Feed[Any], on_progress: Callable[[int, int], None] | None) -> None:
    for live in feed.followers:
        for attempt in range(1, _ATTEMPTS + 1):
            epoch = (await live.view.checkpoint()).epoch
            try:
                await _replace(feed, live, on_progress)
                break
            except StorageFailed:
                # Another rebuild's swap takes the staged generation away, at whatever point this one is.
                if attempt == _ATTEMPTS or (await live.view.checkpoint()).epoch == epoch:
                    raise
        live.held.clear()
        await live.catch_up()


async def _replace(feed: Feed[Any], live: Follower, on_progress: Callable[[int, int], None] | None) -> None:
    staged = await _staged(feed, live)
    if on_progress is not None:
        staged.on_progress = on_progress
    await staged.catch_up()
    while True:
        # Once more, for what was appended meanwhile: writers should have next to nothing to wait for.
        await staged.catch_up()
        async with feed.writer.gate.shut() as holds:
            await staged.catch_up()
            if holds():
                await live.store.views.promote(staged.view.generation, live.view.generation)
                return


async def _staged(feed: Feed[Any], live: Follower) -> Follower:
    views, generation = live.store.views, generation_of(feed.model, _STAGED)
    view = await views.view(generation)
    checkpoint = await view.checkpoint()
    if checkpoint.error is not None or checkpoint.position > (await feed.log.head()).position:
        await views.drop(generation.model, generation.id)
        view = await views.view(generation)
    return Follower(feed.model, feed.log, live.store, view, HEARTBEAT, builds=True)
