"""What a writer does when the store refuses its write, so that none starves and none holds a lock."""

import asyncio
import random
import time
from contextlib import suppress
from secrets import token_hex

from wowquery.errors import StorageUnavailable, WowError
from wowquery.stores.roles import Log

_RESERVE_AFTER = 0.05
"""Seconds of losing, after which a writer reserves the log: others are refused until it has won."""
_LONGEST_RESERVATION = 5.0
"""Seconds. It is also the longest that they wait for a holder that is frozen."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.02


class Rivalry:
    """Of one write, from its first attempt."""

    def __init__(self, log: Log, model: str, timeout: float) -> None:
        self.holder = token_hex(8)
        self.reserved = False
        self._log = log
        self._model = model
        self._timeout = timeout
        self._attempt_began = time.monotonic()
        self._first_refusal: float | None = None
        self._conflicts = 0

    async def wait_for_turn(self) -> bool:
        """Whether another had reserved the log. If so, that is over, and the same write may be sent again."""
        took = time.monotonic() - self._attempt_began
        waited = await self._reserve(0)
        self._attempt_began = time.monotonic() - took
        return waited and self._waited() < self._timeout / 8

    async def after_conflict(self) -> None:
        """Before the write is prepared again."""
        self._conflicts += 1
        took = time.monotonic() - self._attempt_began
        await self._pause()
        if self._conflicts > 1 and self._waited() > _RESERVE_AFTER:
            longest = min(_LONGEST_RESERVATION, self._timeout / 2)
            await self._reserve(min((took + _RESERVE_AFTER) * self._conflicts, longest))
        self._attempt_began = time.monotonic()

    async def end(self) -> None:
        if self.reserved:
            with suppress(WowError):
                await self._log.reserve(self.holder, 0)

    async def _reserve(self, seconds: float) -> bool:
        """Whether it had to wait for another holder."""
        waited = False
        while not await self._log.reserve(self.holder, seconds):
            waited = True
            await self._pause()
        self.reserved = seconds > 0
        return waited

    def _waited(self) -> float:
        self._first_refusal = self._first_refusal or time.monotonic()
        return time.monotonic() - self._first_refusal

    async def _pause(self) -> None:
        if (waited := self._waited()) > self._timeout:
            raise StorageUnavailable(
                f"other writers of {self._model} came first for {self._timeout:g}s, and nothing was stored: "
                "try again, or raise wow.write-timeout"
            )
        await asyncio.sleep(random.uniform(0, min(_FIRST_PAUSE + waited / 10, _LONGEST_PAUSE)))
