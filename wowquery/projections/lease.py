"""The lease on a generation, by which one process at a time works on it."""

import asyncio
import time
from contextlib import suppress
from uuid import uuid4

from wowquery.errors import WowError
from wowquery.stores.roles import View

LEASE_SECONDS = 10.0
"""How long a lease lasts after it was last renewed, and so how long others wait for a holder that died."""


class Lease:
    """This process's lease on one generation. It is renewed in the background from `hold` to `release`."""

    def __init__(self, view: View) -> None:
        self.expires_at = 0.0
        """The `time.monotonic()` up to which no other process can have it."""
        self._view = view
        self._holder = uuid4().hex
        self._renewing: asyncio.Task[None] | None = None

    @property
    def is_held(self) -> bool:
        """Whether this process has it now."""
        return time.monotonic() < self.expires_at

    async def hold(self) -> bool:
        """Take the lease, unless it is held already. False if another process has it."""
        if not self.is_held:
            await self._take()
        if self.is_held and self._renewing is None:
            self._renewing = asyncio.create_task(self._keep_renewing(), name="wowquery lease")
        return self.is_held

    async def release(self) -> None:
        """Give the lease up, if it was taken, so that another process can take it at once."""
        if await self.let_expire():
            with suppress(WowError):
                await self._view.lease(self._holder, 0)

    async def let_expire(self) -> bool:
        """Stop renewing the lease, without calling the store. Returns whether it was taken."""
        renewing, self._renewing, self.expires_at = self._renewing, None, 0.0
        if renewing is not None:
            renewing.cancel()
            await asyncio.wait([renewing])
        return renewing is not None

    async def _take(self) -> None:
        asked_at = time.monotonic()
        is_taken = await self._view.lease(self._holder, LEASE_SECONDS)
        self.expires_at = asked_at + LEASE_SECONDS if is_taken else 0.0

    async def _keep_renewing(self) -> None:
        # A store that fails while it cleans up raises its own error in the place of the cancellation.
        while self._renewing is asyncio.current_task():
            await asyncio.sleep(LEASE_SECONDS / 4)
            with suppress(WowError):
                await self._take()
