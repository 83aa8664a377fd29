"""A bound on a store's queries that falls while appends suffer, and rises again once they do not.

Time is cut into periods. A period is *under pressure* if a write waited for a connection, or if writes were
much slower than usual. Two such in a row halve the bound. Each other one moves it by one towards where it
started, or towards the ceiling while queries are waiting.
"""

from collections import deque
from collections.abc import Callable
from math import ceil
from statistics import median

PERIOD_SECONDS = 1.0
BASELINE_PERIODS = 60
FEWEST_SAMPLES = 5
SLOWER_BY_FACTOR = 1.5
SLOWER_BY_SECONDS = 0.020
PRESSURED_PERIODS_TO_HALVE = 2


class AdaptiveBound:
    """The number of queries that may run at once, between a floor and a ceiling.

    It stays above `start` only while queries wait. It needs no task of its own: each call first judges the
    periods that have ended since the last.
    """

    def __init__(self, floor: int, start: int, ceiling: int, clock: Callable[[], float]) -> None:
        self._floor, self._start, self._ceiling = floor, start, ceiling
        self._clock = clock
        self._bound = start
        self._period_end = clock() + PERIOD_SECONDS
        self._recent_p90s: deque[float] = deque(maxlen=BASELINE_PERIODS)
        self._pressured_periods = 0
        self._samples: list[float] = []
        self._append_waited = False
        self._query_waited = False

    def current(self) -> int:
        """Return the bound as it is now."""
        self._judge_ended_periods()
        return self._bound

    def record_append(self, seconds: float, waited: bool) -> None:
        """Note how long one write to the store took, and whether it `waited` for a connection."""
        self._judge_ended_periods()
        self._samples.append(seconds)
        self._append_waited |= waited

    def record_demand(self) -> None:
        """Note that a query is waiting, or was refused."""
        self._judge_ended_periods()
        self._query_waited = True

    def _judge_ended_periods(self) -> None:
        overdue = self._clock() - self._period_end
        if overdue < 0:
            return
        self._judge_period()
        empty_periods = int(overdue // PERIOD_SECONDS)
        if empty_periods:
            self._note_calm(empty_periods, self._start)
        self._period_end += (empty_periods + 1) * PERIOD_SECONDS

    def _judge_period(self) -> None:
        p90 = self._p90()
        if self._append_waited or (p90 is not None and self._is_slow(p90)):
            self._note_pressure()
        else:
            self._note_calm(1, self._ceiling if self._query_waited else self._start)
        if p90 is not None:
            self._recent_p90s.append(p90)
        self._samples.clear()
        self._append_waited = self._query_waited = False

    def _p90(self) -> float | None:
        count = len(self._samples)
        return sorted(self._samples)[ceil(count * 9 / 10) - 1] if count >= FEWEST_SAMPLES else None

    def _is_slow(self, p90: float) -> bool:
        if not self._recent_p90s:
            return False
        baseline = median(self._recent_p90s)
        return p90 > max(baseline * SLOWER_BY_FACTOR, baseline + SLOWER_BY_SECONDS)

    def _note_pressure(self) -> None:
        self._pressured_periods += 1
        if self._pressured_periods == PRESSURED_PERIODS_TO_HALVE:
            self._pressured_periods = 0
            self._bound = max(self._floor, self._bound // 2)

    def _note_calm(self, periods: int, goal: int) -> None:
        self._pressured_periods = 0
        self._bound = min(max(goal, self._bound - periods), self._bound + periods)
