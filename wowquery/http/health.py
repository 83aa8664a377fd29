"""Whether a process can answer queries and store appends now."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection
from contextvars import Context
from functools import partial

from wowquery.gateway.targets import QueryTarget
from wowquery.ir.conditions import NEVER
from wowquery.ir.statements import Bindings, CountStatement

logger = logging.getLogger("wowquery.http")

PATIENCE = 2.0
"""Seconds in which every store has to answer."""
KEPT = 1.0
"""Seconds for which a probe's finding stands. Anyone may ask, so asking must not load the stores."""


class Health:
    def __init__(self, served: Collection[QueryTarget]) -> None:
        self._served = served
        self._repositories = {each.backing.repository for each in served if each.backing}
        self._probe: asyncio.Task[bool] | None = None
        self._began = 0.0
        self._unreached: str | None = None

    async def is_up(self) -> bool:
        working = all(
            not (it.is_stuck or it.writer.is_stalled) and all(each.ready for each in it.followers)
            for it in self._repositories
        )
        return working and await self._stores_answer()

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
        for what, check in _checks(self._served).items():
            try:
                async with asyncio.timeout_at(deadline):
                    await check()
            except Exception as error:
                if self._unreached != what:
                    logger.warning("health is down: %s", what, exc_info=error)
                self._unreached = what
                return False
        self._unreached = None
        return True


def _checks(every: Collection[QueryTarget]) -> dict[str, Callable[[], Awaitable[object]]]:
    """By what their failure means. They reach every server, a replica too, and read no record."""
    checks: dict[str, Callable[[], Awaitable[object]]] = {}
    for served in every:
        if served.backing is None:
            count = partial(served.records.count, CountStatement(NEVER), Bindings([], PATIENCE, False))
            checks[f"the store of {served.name} does not answer"] = count
            continue
        follower, store = served.backing.followers[0], served.backing.repository.store
        read = partial(follower.view.checkpoint, fresh=False)
        checks[f"wow.stores.{follower.store.context.name} does not answer"] = read
        checks[f"wow.stores.{store.context.name} takes no appends"] = store.logs.probe
    return checks
