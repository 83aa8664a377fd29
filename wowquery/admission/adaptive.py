"""Lowers a bound while appends suffer, and raises it again once they do not."""

from collections import deque
from collections.abc import Callable
from math import ceil
from statistics import median

PERIOD_SECONDS = 1.0
BASELINE_PERIODS = 60
FEWEST_SAMPLES = 5
SLOWER_BY_FACTOR = 1.5
SLOWER_BY_SECONDS = 0.020
PRESSING_PERIODS_TO_HALVE = 2


class AdaptiveBound:
    """Needs no task of its own: each call first judges the periods that have ended since the last."""

    def __init__(self, floor: int, start: int, ceiling: int, clock: Callable[[], float]) -> None:
        self._floor, self._start, self._ceiling = floor, start, ceiling
        self._clock = clock
        self._bound = start
        self._period_end = clock() + PERIOD_SECONDS
        self._measured: deque[float] = deque(maxlen=BASELINE_PERIODS)
        self._pressing_periods = 0
        self._samples: list[float] = []
        self._append_waited = False
        self._query_waited = False

    def current(self) -> int:
        self._advance()
        return self._bound

    def record_append(self, seconds: float, waited: bool) -> None:
        """`waited` is for a connection, not behind another append."""
        self._advance()
        self._samples.append(seconds)
        self._append_waited |= waited

    def record_demand(self) -> None:
        """A query waits, or was refused."""
        self._advance()
        self._query_waited = True

    def _advance(self) -> None:
        overdue = self._clock() - self._period_end
        if overdue < 0:
            return
        self._judge_period()
        empty_periods = int(overdue // PERIOD_SECONDS)
        if empty_periods:
            self._calm(empty_periods, self._start)
        self._period_end += (empty_periods + 1) * PERIOD_SECONDS

    def _judge_period(self) -> None:
        p90 = self._p90()
        if self._append_waited or (p90 is not None and self._is_slow(p90)):
            self._press()
        else:
            self._calm(1, self._ceiling if self._query_waited else self._start)
        if p90 is not None:
            self._measured.append(p90)
        self._samples.clear()
        self._append_waited = self._query_waited = False

    def _p90(self) -> float | None:
        count = len(self._samples)
        return sorted(self._samples)[ceil(count * 9 / 10) - 1] if count >= FEWEST_SAMPLES else None

    def _is_slow(self, p90: float) -> bool:
        if not self._measured:
            return False
        baseline = median(self._measured)
        return p90 > max(baseline * SLOWER_BY_FACTOR, baseline + SLOWER_BY_SECONDS)

    def _press(self) -> None:
        self._pressing_periods += 1
        if self._pressing_periods == PRESSING_PERIODS_TO_HALVE:
            self._pressing_periods = 0
            self._bound = max(self._floor, self._bound // 2)

    def _calm(self, periods: int, limit: int) -> None:
        self._pressing_periods = 0
        self._bound = max(self._bound, min(limit, self._bound + periods))
