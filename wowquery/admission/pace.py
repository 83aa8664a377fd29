"""Measures how fast a queue moves."""

import asyncio
from collections import deque
from collections.abc import Callable

TICK_SECONDS = 0.01
"""A queue that gives a turn in each tick moves quickly."""
MOST_TICKS_BEHIND = 20
LONGEST_BURST_SECONDS = 3.0
_TURNS_KEPT = 32


class Pace:
    """The pace of a queue, from its first waiter until a permit goes unwanted.

    Time is counted in ticks of a timer. One that is late counts once, so that the time for which the event
    loop itself is busy, as it is while many requests arrive, is not blamed on the store.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._in_burst = True
        self._burst_ends = self._loop.time() + LONGEST_BURST_SECONDS
        self._after_burst: list[Callable[[], None]] = []
        self._ticks = self._behind = 0
        self._turns = deque([0], maxlen=_TURNS_KEPT)
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick)

    def record_turn(self) -> None:
        self._turns.append(self._ticks)
        self._behind = max(self._behind - 1, 0)

    def expected_wait(self, queued: int, running: int) -> float:
        """Seconds until a newcomer's turn, if those that run were to end now. 0 during a burst, whose
        first turns include the opening of connections."""
        if self._in_burst:
            return 0
        each = (self._ticks - self._turns[0]) * TICK_SECONDS / (len(self._turns) + running)
        return (queued - running) * each

    def after_burst(self, callback: Callable[[], None]) -> None:
        """Call it once the queue has stood for too long, or has fallen behind a turn in each tick."""
        if self._in_burst:
            self._after_burst.append(callback)
        else:
            callback()

    def stop(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick)
        self._ticks += 1
        self._behind += 1
        if self._behind >= MOST_TICKS_BEHIND or self._loop.time() >= self._burst_ends:
            self._in_burst = False
            while self._after_burst:
                self._after_burst.pop()()
