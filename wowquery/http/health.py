"""Whether a process can answer queries now."""

import asyncio
import logging
import time
from collections.abc import Collection
from contextvars import Context

from wowquery.gateway.served import Served
from wowquery.plan.conditions import NEVER
from wowquery.plan.statements import Call, Tally

logger = logging.getLogger("wowquery.http")

PATIENCE = 2.0
"""Seconds in which every store has to answer."""
KEPT = 1.0
"""Seconds for which a probe's finding stands. Anyone may ask, so asking must not load the stores."""


class Health:
    def __init__(self, served: Collection[Served]) -> None:
        self._served = served
        self._feeds = {each.followed.feed for each in served if each.followed}
        self._probe: asyncio.Task[bool] | None = None
        self._began = 0.0
        self._unreached: str | None = None

    async def is_up(self) -> bool:
        following = all(
            not feed.is_stuck and all(each.ready for each in feed.followers) for feed in self._feeds
        )
        return following and await self._stores_answer()

    async def stop(self) -> None:
        if self._probe is not None and self._probe.cancel():
            await asyncio.wait([self._probe], timeout=PATIENCE)

    async def _stores_answer(self) -> bool:
        if self._probe is None or (self._probe.done() and time.monotonic() > self._began + KEPT):
            self._began = time.monotonic()
            self._probe = asyncio.create_task(self._ask_all(), context=Context())
        # A store that hangs may be as slow to give up its work as to do it.
        probe = self._probe
        await asyncio.wait([probe], timeout=max(self._began + PATIENCE - time.monotonic(), 0))
        return probe.done() and not probe.cancelled() and probe.result()

    async def _ask_all(self) -> bool:
        deadline = asyncio.get_running_loop().time() + PATIENCE
        for served in self._served:
            try:
                async with asyncio.timeout_at(deadline):
                    await _ask(served)
            except Exception as error:
                if self._unreached != served.name:
                    logger.warning(
                        "health is down: a store of %s does not answer", served.name, exc_info=error
                    )
                self._unreached = served.name
                return False
        self._unreached = None
        return True


async def _ask(served: Served) -> None:
    """Reach each server that a query needs, a replica too, and read no record."""
    if served.followed is None:
        await served.records.count(Tally(NEVER), Call([], PATIENCE, False))
    else:
        await served.followed.follower.view.checkpoint(fresh=False)
        await served.followed.feed.log.head()
