"""A model's generations: naming them, rebuilding them, and dropping those that nothing uses."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from wowquery.errors import StorageFailed, StorageUnavailable, WowError
from wowquery.model.aggregate import AggregateType
from wowquery.projections.erasure import Erasures
from wowquery.projections.follower import Follower
from wowquery.projections.polling import HEARTBEAT, IN_USE_FOR, Poll, together
from wowquery.projections.retrying import can_apply_again
from wowquery.stores.roles import Log
from wowquery.stores.store import Store
from wowquery.stores.values import Generation

_STAGED = "r"
_ATTEMPTS = 8
_UNUSED_AFTER = IN_USE_FOR
_SWAP = 1.0
"""Seconds for which a swap reserves the log: all that appends wait if it is killed just then."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 2.0


def generations_of(model: AggregateType[Any], beside_log: bool) -> tuple[Generation, Generation]:
    """Its snapshots, and its event records."""
    name = model.stored_name
    snapshots = Generation(name, model.fingerprint, model.snapshots.schema, None, beside_log)
    return snapshots, Generation(name, model.events_fingerprint, model.events.schema, snapshots, beside_log)


class Rebuild:
    """Builds a staged generation for each live one, then swaps them. One that was cut short is taken up."""

    def __init__(
        self, log: Log, erasures: Erasures, live: Sequence[Follower], on_progress: Callable[[int, int], None]
    ) -> None:
        self._log = log
        self._erasures = erasures
        self._live = live
        self._remaining = list(live)
        self._on_progress = on_progress
        self._done = dict.fromkeys(live, 0)
        self._reported = 0

    async def run(self, *, yields: bool = False) -> None:
        """If it `yields`, it leaves the rest to another rebuild whose swap gets in its way."""
        heartbeat = Poll(f"heartbeat of the rebuild of {self._live[0].model.name}", self._touch, HEARTBEAT)
        heartbeat.start()
        heartbeat.wake()
        try:
            for attempt in range(1, _ATTEMPTS + 1):
                epochs = await self._epochs()
                try:
                    await self._replace()
                    break
                except StorageFailed:
                    # Another rebuild's swap takes a staged generation away, wherever this one is.
                    if attempt == _ATTEMPTS or await self._epochs() == epochs:
                        raise
                    if yields:
                        break
        finally:
            await heartbeat.stop()

    async def _touch(self) -> None:
        for live in self._live:
            await live.store.views.touch([_staged(live)])

    async def _epochs(self) -> list[int]:
        return [(await live.view.checkpoint()).epoch for live in self._live]

    async def _replace(self) -> None:
        remaining = list(self._remaining)
        # All are opened before any reports progress, which is the mean of theirs.
        every_staged = await together(map(self._stage, remaining))
        await together(staged.catch_up() for staged in every_staged)
        for staged, live in zip(every_staged, remaining, strict=True):
            await _patiently(
                live.store, f"swap the tables of {live.model.name}", partial(self._swap, staged, live)
            )
            self._remaining.remove(live)
            await live.catch_up()

    async def _stage(self, live: Follower) -> Follower:
        staged = await self._open(live)
        if staged.checkpoint.error is not None or await can_apply_again(staged, self._log):
            await _drop(live.store, live.model, staged.view.generation.id)
            staged = await self._open(live)
        staged.on_progress = partial(self._report, live)
        self._done[live] = staged.position
        return staged

    async def _open(self, live: Follower) -> Follower:
        view = await live.store.views.view(_staged(live))
        staged = Follower(live.model, self._log, live.store, view, self._erasures, live.causes, builds=True)
        staged.advancer.builds_above = 0
        await staged.open()
        return staged

    async def _swap(self, staged: Follower, live: Follower) -> bool:
        """Appends pause meanwhile, or the staged generation might never be level with the live one."""
        holder = uuid4().hex
        await staged.catch_up()
        if not await self._log.reserve(holder, _SWAP):
            return False
        try:
            await staged.catch_up()
            return await live.store.views.promote(staged.view.generation, live.view.generation)
        finally:
            with suppress(WowError):
                await self._log.reserve(holder, 0)

    def _report(self, live: Follower, done: int, head: int) -> None:
        self._done[live] = done
        position = min(sum(self._done.values()) // len(self._live), head)
        if position > self._reported:
            self._reported = position
            self._on_progress(position, head)


def _staged(live: Follower) -> Generation:
    return replace(live.view.generation, id=live.view.generation.id + _STAGED)


async def prune(live: Sequence[Follower]) -> list[str]:
    """Drop the generations of a model that no process has used of late, and name them."""
    dropped, model = [], live[0].model
    for store in dict.fromkeys(follower.store for follower in live):
        own = {follower.view.generation.id for follower in live if follower.store is store}
        for generation in await store.views.generations(model.stored_name):
            if generation.id not in own and generation.idle > _UNUSED_AFTER:
                await _drop(store, model, generation.id)
                dropped.append(f"{store.context.name}/{model.name}/{generation.id}")
    return dropped


async def _drop(store: Store, model: AggregateType[Any], generation_id: str) -> None:
    drop = partial(store.views.drop, model.stored_name, generation_id)
    await _patiently(store, f"drop tables of {model.name}", drop)


async def _patiently(store: Store, what: str, attempt: Callable[[], Awaitable[bool]]) -> None:
    """Try with growing pauses, so that nothing queues behind the wait for a table."""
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
