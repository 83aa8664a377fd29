"""Live queries: the answer now, then each answer that differs."""

import hashlib
import time
from collections.abc import AsyncGenerator
from datetime import datetime, timedelta

from wowquery.errors import Busy, InvalidQuery, NotCaughtUp, StorageUnavailable, WowError
from wowquery.gateway.answers import Answer
from wowquery.gateway.bounds import timed
from wowquery.gateway.path import ReadPath
from wowquery.gateway.served import Served
from wowquery.gateway.watchers import Watcher, Watchers
from wowquery.language.queries import Query
from wowquery.planning.access import Access
from wowquery.planning.times import next_move
from wowquery.projections.backlog import Stopped
from wowquery.projections.set_aside import AggregateSetAside

PATIENCE = 30.0
"""Seconds for which a store may be busy or out of reach before its watches fail."""
_SHORTEST_REST, _LONGEST_BACKOFF = 0.02, 1.0
_SHORTEST_DRIFT, _DRIFT_PER_RUN = 1.0, 10
"""A bound that moves all the time is followed every second, or at ten times what its query takes."""


class Watch:
    def __init__(self, path: ReadPath, watchers: Watchers, served: Served, query: Query, access: Access):
        if served.followed is None:
            raise InvalidQuery.at(
                "", "unsupported-capability", f"{served.name} is a dataset, with no log to watch: query it"
            )
        self._path = path
        self._watchers = watchers
        self._served = served
        self._query = query
        self._access = access
        self._consumers = served.followed.consumers
        # Who sees an aggregate's events is decided by its snapshot in the log's own store.
        self._watcher = Watcher({*self._consumers, served.followed.repository.home})
        self._rested = 0.0

    async def answers(self) -> AsyncGenerator[Answer, None]:
        """Nothing runs ahead of the consumer, so a slow one gets the latest answer and none is queued."""
        last = None
        async with self._watchers.admitted(self._watcher):
            while answer := await self._unless_closed(first=last is None):
                digest = hashlib.blake2b(answer.json()).digest()
                if digest != last:
                    last = digest
                    yield answer
                del answer
                await self._watcher.due.wait()

    async def _unless_closed(self, first: bool) -> Answer | None:
        try:
            return await (self._run(first=True) if first else self._run_again())
        except WowError:
            if self._watchers.closed:
                return None
            raise

    async def _run_again(self) -> Answer:
        pause, given_up = self._rested - time.monotonic(), None
        while True:
            await self._watchers.pause(pause)
            try:
                return await self._run(first=False)
            except (Busy, StorageUnavailable, NotCaughtUp) as error:
                given_up = given_up or time.monotonic() + PATIENCE
                if isinstance(error, Stopped | AggregateSetAside) or time.monotonic() > given_up:
                    raise
            pause = min(max(pause * 2, _SHORTEST_REST), _LONGEST_BACKOFF)

    async def _run(self, first: bool) -> Answer:
        async with self._watchers.turn(self._served.permits):
            if first:
                # Or the next poll would take an append from before the watch for news.
                for consumer in self._consumers:
                    consumer.publish(await timed(self._served, self._access, consumer.view.checkpoint))
            # Before the query: a write that lands while it runs must make it run again.
            self._watcher.listen()
            now, began = self._path.clock(), time.monotonic()
            answer = await self._path.run(self._served, self._query, self._access)
        took = time.monotonic() - began
        self._rested = time.monotonic() + max(took, _SHORTEST_REST)
        self._watcher.expires = _expiry(answer, now, took)
        return answer


def _expiry(answer: Answer, now: datetime, took: float) -> datetime | None:
    drift = now + timedelta(seconds=max(_SHORTEST_DRIFT, took * _DRIFT_PER_RUN))
    return min((next_move(node, now) or drift for node in answer.relative_times), default=None)
