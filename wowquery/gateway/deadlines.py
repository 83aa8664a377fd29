"""Cancels reads that overrun their timeout, with one timer for all of them.

`asyncio.timeout` sets and cancels a timer for each call, which takes a tenth of a small read's time.
"""

import asyncio
from contextvars import Context
from math import inf
from typing import Any

_RESOLUTION = 0.001
"""Seconds. The deadlines are gone through no more often than this."""


class Deadline:
    """The time at which one task's read is cancelled."""

    __slots__ = ("cancelling", "expired", "task", "when")

    def __init__(self, task: asyncio.Task[Any], when: float) -> None:
        self.task = task
        self.when = when
        self.expired = False
        self.cancelling = task.cancelling()
        """How many requests to cancel the task there were already."""


class Deadlines:
    """The deadlines of the reads that are under way on one event loop."""

    def __init__(self) -> None:
        self._pending: set[Deadline] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = inf

    def start(self, seconds: float) -> Deadline:
        """Have the current task cancelled after a while, unless it first calls `end`."""
        loop = asyncio.get_running_loop()
        task = asyncio.current_task(loop)
        assert task is not None
        deadline = Deadline(task, loop.time() + seconds)
        self._pending.add(deadline)
        if deadline.when < self._timer_at:
            self._set_timer(loop, deadline.when)
        return deadline

    def end(self, deadline: Deadline) -> bool:
        """Take a deadline away. Returns whether it expired, and nothing else has cancelled its task."""
        self._pending.discard(deadline)
        return deadline.expired and deadline.task.uncancel() <= deadline.cancelling

    def _set_timer(self, loop: asyncio.AbstractEventLoop, when: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._timer_at = loop.call_at(when, self._expire, loop, context=Context()), when

    def _expire(self, loop: asyncio.AbstractEventLoop) -> None:
        now, self._timer, self._timer_at = max(loop.time(), self._timer_at), None, inf
        for each in [each for each in self._pending if each.when <= now]:
            self._pending.remove(each)
            each.expired = True
            each.task.cancel()
        if self._pending:
            self._set_timer(loop, max(min(each.when for each in self._pending), now + _RESOLUTION))
