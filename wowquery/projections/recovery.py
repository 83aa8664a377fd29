"""Brings set-aside aggregates back with a rebuild, once the same code can apply their commits."""

import asyncio
import time
from collections.abc import Sequence

from wowquery.projections.erasure import Erasures
from wowquery.projections.follower import Follower
from wowquery.projections.generations import Rebuild
from wowquery.projections.polling import Poll, logger
from wowquery.projections.retrying import can_apply_again
from wowquery.stores.roles import Log

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 300.0
MOST_VAIN_REBUILDS = 3
"""In a row. Code that fails only at times would otherwise have the model rebuilt without end."""


class Recovery:
    def __init__(self, log: Log, erasures: Erasures, followers: Sequence[Follower]) -> None:
        self._model = followers[0].model.name
        self.poll = Poll(f"recovery of what is set aside of {self._model}", self._pass)
        self._log = log
        self._erasures = erasures
        self._followers = followers
        self._pause = FIRST_PAUSE
        self._last_tried = time.monotonic()
        self._vain_rebuilds = 0
        for follower in followers:
            follower.set_aside.on_entries = self.poll.wake
        self.poll.wake()

    async def _pass(self) -> None:
        holders = [each for each in self._followers if each.set_aside.entries]
        if not holders or self._vain_rebuilds == MOST_VAIN_REBUILDS:
            return
        if time.monotonic() - self._last_tried > 2 * LONGEST_PAUSE:
            self._pause = FIRST_PAUSE
        try:
            await self._try([each for each in holders if each.ready])
        except Exception as error:
            logger.warning("what is set aside of %s could not be tried again", self._model, exc_info=error)
        self._last_tried = time.monotonic()
        await asyncio.sleep(self._pause)
        self._pause = min(self._pause * 2, LONGEST_PAUSE)
        self.poll.wake()

    async def _try(self, holders: Sequence[Follower]) -> None:
        mended = {each: entry for each in holders if (entry := await can_apply_again(each, self._log))}
        if not mended:
            return
        logger.warning("rebuilding %s, as commits that were set aside can now be applied", self._model)
        expected = {each: each.set_aside.entries.keys() - {entry.key} for each, entry in mended.items()}
        await Rebuild(self._log, self._erasures, list(mended), lambda *_: None).run(yields=True)
        for follower in mended:
            await follower.observe()
            await follower.set_aside.update()
        helped = all(each.set_aside.entries.keys() <= keys for each, keys in expected.items())
        self._vain_rebuilds = 0 if helped else self._vain_rebuilds + 1
        if self._vain_rebuilds == MOST_VAIN_REBUILDS:
            logger.error(
                "%s is no longer rebuilt by itself, as its code fails only at times: mend that, or run "
                "`wowquery rebuild %s`",
                *(self._model, self._model),
            )
