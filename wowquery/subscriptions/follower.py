"""The follower of a subscription, which decides when this process delivers.

It takes the lease only when there is something to deliver, and gives it up as soon as there is not. So an
idle subscription sends no statement, and whichever process appends next can deliver at once.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from wowquery.projections.follower import LEASE_RETRY_PAUSE, Follower
from wowquery.stores.store import Store
from wowquery.stores.values import Head
from wowquery.subscriptions.deliverer import Deliverer

CLOSE_WAIT = 5.0
"""Seconds that a plane which closes gives a call of a handler to return."""
_LINGER = 0.005
"""Seconds for which the lease is kept after the last batch. Appends in quick succession then share it, and
share a batch."""


class SubscriptionFollower(Follower[Deliverer]):
    """Runs one subscription's deliverer, in one process at a time.

    `register` stores where the subscription begins in each of its logs, unless the store knows that.
    """

    def __init__(
        self, store: Store, deliverer: Deliverer, register: Callable[[], Awaitable[None]], *, follows: bool
    ) -> None:
        super().__init__(store, deliverer, follows=follows)
        self._register = register

    @property
    def position(self) -> int:
        """The sum of its positions in the logs that this code subscribes to."""
        return self.applier.state.position_in(self.applier.log.logs)

    @property
    def is_failing(self) -> bool:
        """Whether its checkpoint says that it cannot go on, whichever process found that."""
        return self.applier.state.failure is not None or self.checkpoint.error is not None

    async def open(self) -> None:
        await self._register()
        await super().open()

    async def close(self) -> None:
        """Let the handler's call return, store the checkpoint, give the lease up and end the task."""
        self.applier.runner.is_stopping = True
        try:
            await self._wait_for_pass()
            await self.applier.runner.abandon()
            if self.applier.runner.is_running:
                # No other process should begin while that call may still be running.
                await self.lease.let_expire()
            await self._wait_for_pass()
        finally:
            await self.poll.stop()
            await self.applier.runner.abandon()

    def on_polled_head(self, head: Head) -> None:
        self.head = head.position
        if self.follows and self._has_work(head):
            self.poll.wake()

    def on_local_write(self, position: int) -> None:
        """Wake the task, as this process has written to one of the logs."""
        if self.follows and self._may_deliver:
            self.poll.wake()

    @property
    def _may_deliver(self) -> bool:
        is_paused = time.monotonic() < self.applier.paused_until
        return not (is_paused or self.applier.runner.is_stopping or self._is_stopped_here)

    def _has_work(self, head: Head) -> bool:
        state = self.applier.state
        is_due = self.position != head.position or self.is_failing or state.retries_done < state.retries_asked
        return is_due and self._may_deliver

    async def _wait_for_pass(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_WAIT), self._lock:
                pass

    async def _apply_up_to(self, head: Head) -> None:
        """Deliver until nothing is left, also past `head`, unless another process has the lease."""
        while self._has_work(head) or self.applier.has_unstored_step:
            if not self.applier.state.logs.keys() >= self.applier.log.logs.keys():
                # The store was restored to before this code first ran.
                await self._register()
            elif not self.lease.is_held:
                if not await self.lease.hold():
                    await asyncio.sleep(LEASE_RETRY_PAUSE)
                    return
            else:
                after = await self._advance(self.checkpoint, head)
                if after is not None and self._has_work(head := Head(max(head.position, self.position))):
                    continue
                await asyncio.sleep(_LINGER)
            head = await self.refresh()
        if self.lease.is_held:
            # Look again once the lease is free, as a process that appends until then cannot deliver.
            self.poll.wake()
        if (pause := self.applier.paused_until - time.monotonic()) > 0:
            self.poll.wake_after(pause)
