"""Numbers that a log has passed over. Each may have been rolled back, or may yet be committed."""

from collections.abc import Collection, Sequence
from typing import Final, NamedTuple, Protocol

UNKNOWN_WRITER: Final = "*"
"""A writer that may be any of the earlier ones under another name."""

_MOST_LINGERING = 256


class Gap(NamedTuple):
    low: int
    high: int
    until: float
    """The time, in epoch seconds, up to which it stays open even if no writer is left."""
    writers: Sequence[str] | None = None
    """The transactions that were writing at some time after it was first seen."""


class Gaps(Protocol):
    """What a database knows about gaps."""

    async def writers(self) -> Collection[str]:
        """The open transactions that may have drawn a number."""

    async def filled(self, gaps: Sequence[Gap], limit: int) -> Sequence[int]:
        """The lowest numbers within the gaps that are committed now, in order, from one snapshot."""


def without(gaps: Sequence[Gap], number: int) -> list[Gap]:
    parts = []
    for gap in gaps:
        if gap.low <= number <= gap.high:
            parts += [gap._replace(high=number - 1), gap._replace(low=number + 1)]
        else:
            parts.append(gap)
    return [gap for gap in parts if gap.low <= gap.high]


def still_open(gaps: Sequence[Gap], writers: Collection[str], now: float) -> list[Gap]:
    """Of gaps that were found empty after `writers` was taken, those that may yet be filled."""
    kept: list[Gap] = []
    lingering = 0
    for gap in reversed(gaps):
        if gap.writers is None and writers:
            kept.append(gap._replace(writers=sorted(writers)))
        elif gap.writers and (UNKNOWN_WRITER in writers or any(it in writers for it in gap.writers)):
            kept.append(gap)
        elif now < gap.until and lingering < _MOST_LINGERING:
            lingering += 1
            kept.append(gap)
    return kept[::-1]
