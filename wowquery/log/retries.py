"""Paces the attempts of a write that the store refuses, so that no writer starves and none holds a lock."""

import asyncio
import os
import random
import time
from collections.abc import Collection, Mapping
from contextlib import suppress

from wowquery.errors import StorageUnavailable, WowError
from wowquery.stores.roles import Log

_RESERVE_AFTER = 0.05
"""Seconds of conflicts after which a writer reserves its logs."""
_LONGEST_RESERVATION = 5.0
"""Seconds. It is also the longest that other writers wait for one that is frozen."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.02


class WriteRetries:
    """The attempts of one write. `logs` are those that it goes to, by their models' names.

    It pauses briefly after a conflict. If the write keeps losing, it *reserves* its logs: the store then
    refuses other writers until this one has succeeded, or the reservation runs out. It never waits for
    another's reservation while it has one, so two writers cannot wait for each other.
    """

    def __init__(self, logs: Mapping[str, Log], timeout: float) -> None:
        self.holder = os.urandom(8).hex()
        self.logs = logs
        self.reserved: list[Log] = []
        self._timeout = timeout
        self._attempt_began = time.monotonic()
        self._first_refusal: float | None = None
        self._conflicts = 0

    def note_stored(self, logs: Collection[Log]) -> None:
        """Take note that the write was stored in these logs, which has ended their reservations."""
        self.reserved = [log for log in self.reserved if log not in logs]

    async def wait_out_reservation(self) -> bool:
        """After a refusal, wait until no other writer has one of the logs reserved.

        True says that one had, and not for long, so the same write may be sent again. False says to prepare
        it anew.
        """
        took = time.monotonic() - self._attempt_began
        waited = await self.reserve(0)
        self._attempt_began = time.monotonic() - took
        return waited and self._seconds_refused() < self._timeout / 8

    async def back_off(self) -> None:
        """Pause before the write is prepared again, and reserve the logs if it has long been losing."""
        self._conflicts += 1
        took = time.monotonic() - self._attempt_began
        await self._pause()
        if self._conflicts > 1 and self._seconds_refused() > _RESERVE_AFTER:
            longest = min(_LONGEST_RESERVATION, self._timeout / 2)
            await self.reserve(min((took + _RESERVE_AFTER) * self._conflicts, longest))
        self._attempt_began = time.monotonic()

    async def reserve(self, seconds: float) -> bool:
        """Reserve the logs, or with 0 only wait until they are free. Returns whether another had one."""
        waited = False
        await self.release()
        while not await self._reserve_each(seconds):
            waited = True
            await self.release()
            await self._pause()
        return waited

    async def release(self) -> None:
        """Give up the reservations that this write still has."""
        while self.reserved:
            with suppress(WowError):
                await self.reserved.pop().reserve(self.holder, 0)

    async def _reserve_each(self, seconds: float) -> bool:
        for name in sorted(self.logs):
            if not await self.logs[name].reserve(self.holder, seconds):
                return False
            if seconds:
                self.reserved.append(self.logs[name])
        return True

    def _seconds_refused(self) -> float:
        self._first_refusal = self._first_refusal or time.monotonic()
        return time.monotonic() - self._first_refusal

    async def _pause(self) -> None:
        """Sleep for a short, random time. Raises once the write has been refused for its whole timeout."""
        if (waited := self._seconds_refused()) > self._timeout:
            raise StorageUnavailable(
                f"other writers of {' and '.join(self.logs)} came first for {self._timeout:g}s, and nothing "
                "was stored: try again, or raise wow.write-timeout"
            )
        await asyncio.sleep(random.uniform(0, min(_FIRST_PAUSE + waited / 10, _LONGEST_PAUSE)))
