"""The check behind `GET /wow/health`: whether this process can answer queries and store appends now."""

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

PROBE_TIMEOUT = 2.0
"""Seconds in which every store has to answer."""
PROBE_TTL = 1.0
"""Seconds for which a probe's result is reused. Anyone may ask, so asking must not load the stores."""


class HealthCheck:
    """Checks the followers, the writers and the stores of the models that one application serves."""

    def __init__(self, targets: Collection[QueryTarget]) -> None:
        self._targets = targets
        self._repositories = {each.backing.repository for each in targets if each.backing}
        self._probe: asyncio.Task[bool] | None = None
        self._began = 0.0
        self._last_failure: str | None = None

    async def is_up(self) -> bool:
        """Say whether every follower is ready, no writer has stalled, and every store answers."""
        working = all(
            not (it.is_stuck or it.is_stalled) and all(each.ready for each in it.followers)
            for it in self._repositories
        )
        return working and await self._stores_answer()

    async def stop(self) -> None:
        """Cancel a probe that is under way."""
        if self._probe is not None and self._probe.cancel():
            await asyncio.wait([self._probe], timeout=PROBE_TIMEOUT)

    async def _stores_answer(self) -> bool:
        if self._probe is None or (self._probe.done() and time.monotonic() > self._began + PROBE_TTL):
            self._began = time.monotonic()
            self._probe = asyncio.create_task(self._probe_stores(), context=Context())
        # A store that hangs may be as slow to give up its work as to do it.
        probe = self._probe
        await asyncio.wait([probe], timeout=max(self._began + PROBE_TIMEOUT - time.monotonic(), 0))
        return probe.done() and not probe.cancelled() and probe.result()

    async def _probe_stores(self) -> bool:
        deadline = asyncio.get_running_loop().time() + PROBE_TIMEOUT
        for failure, check in _checks(self._targets).items():
            try:
                async with asyncio.timeout_at(deadline):
                    await check()
            except Exception as error:
                if self._last_failure != failure:
                    logger.warning("health is down: %s", failure, exc_info=error)
                self._last_failure = failure
                return False
        self._last_failure = None
        return True


def _checks(targets: Collection[QueryTarget]) -> dict[str, Callable[[], Awaitable[object]]]:
    """Return the calls of a probe, by what their failure means.

    They reach every server, a replica too, and read no record.
    """
    checks: dict[str, Callable[[], Awaitable[object]]] = {}
    for target in targets:
        if target.backing is None:
            count = partial(target.records.count, CountStatement(NEVER), Bindings([], PROBE_TIMEOUT, False))
            checks[f"the store of {target.name} does not answer"] = count
            continue
        follower, store = target.backing.followers[0], target.backing.repository.store
        read = partial(follower.view.checkpoint, fresh=False)
        checks[f"wow.stores.{follower.store.context.name} does not answer"] = read
        checks[f"wow.stores.{store.context.name} takes no appends"] = store.logs.probe
    return checks
