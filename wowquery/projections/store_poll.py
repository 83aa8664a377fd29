"""The one poll of a store, by which a process learns of other processes' writes to any of its models."""

import asyncio
import time
from collections.abc import Callable, Iterable

from wowquery.errors import StorageUnavailable
from wowquery.projections.follower import Follower
from wowquery.projections.merged_log import merged_head
from wowquery.projections.polling import HEARTBEAT, Poll
from wowquery.stores.store import Store
from wowquery.stores.values import Head

_LONGEST_PASS = 10.0
"""Seconds. Live queries hear of nothing while a poll hangs, so it gives up sooner than a write."""


class StorePoll:
    """Reads all the checkpoints and log heads in one store at intervals, and hands them to the followers.

    It takes two calls however many models there are. It also notes, each `HEARTBEAT`, that the generations
    are in use.
    """

    def __init__(self, store: Store, interval: float) -> None:
        self.poll = Poll(f"poll of wow.stores.{store.context.name}", self._pass, min(interval, HEARTBEAT))
        self._store = store
        self._followers: list[Follower] = []
        self._logs: dict[str, list[Callable[[Head], None]]] = {}
        self._merged: list[tuple[Follower, list[str]]] = []
        self._touched_at: float | None = None

    def add_follower(self, follower: Follower) -> None:
        """Poll the checkpoint of a follower whose generation is in this store."""
        self._followers.append(follower)
        self._touched_at = None

    def add_log(self, model: str, on_head: Callable[[Head], None]) -> None:
        """Poll the head of a log in this store, and call `on_head` with it in each pass."""
        self._logs.setdefault(model, []).append(on_head)

    def add_merged_log(self, models: Iterable[str], follower: Follower) -> None:
        """Poll the heads of logs in this store, and hand a follower of all of them their merged head."""
        self._merged.append((follower, list(models)))
        for model in self._merged[-1][1]:
            self._logs.setdefault(model, [])

    async def _pass(self) -> None:
        seconds = min(_LONGEST_PASS, self._store.context.write_timeout)
        try:
            async with asyncio.timeout(seconds):
                await self._read_store()
        except TimeoutError:
            name = self._store.context.name
            raise StorageUnavailable(f"wow.stores.{name} did not answer a poll in {seconds:g}s") from None

    async def _read_store(self) -> None:
        store, followers, logs, now = self._store, list(self._followers), dict(self._logs), time.time()
        generations = [follower.view.generation for follower in followers]
        if generations:
            for follower, checkpoint in zip(
                followers, await store.views.checkpoints(generations), strict=True
            ):
                follower.on_polled_checkpoint(checkpoint, now)
        if logs:
            heads = dict(zip(logs, await store.logs.heads(list(logs)), strict=True))
            for model, listeners in logs.items():
                for on_head in listeners:
                    on_head(heads[model])
            for follower, models in self._merged:
                if all(model in heads for model in models):
                    follower.on_polled_head(merged_head(heads[model] for model in models))
        if generations and (self._touched_at is None or abs(now - self._touched_at) >= HEARTBEAT):
            await store.views.touch(generations)
            self._touched_at = now if len(followers) == len(self._followers) else None
