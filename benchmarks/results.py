"""One line of the report: two figures, and the target that they meet or miss."""

from collections.abc import Callable
from dataclasses import dataclass
from math import floor
from typing import NamedTuple

from benchmarks.timing import Medians

REFUSED = float("inf")
"""In the place of our figure, for work that wowquery refuses."""
ALONE = 0.0
"""In the place of the other figure, for work that is compared with nothing."""


class Target(NamedTuple):
    """What our figure must be, compared with the other side's, and how to print the gap."""

    text: str
    met: Callable[[float, float], bool]
    """Of our figure and the other. Lower figures are better."""
    gap: Callable[[float, float], str]


def faster(times: float) -> Target:
    """The target of being at least so many times faster."""

    def gap(ours: float, theirs: float) -> str:
        ratio = theirs / ours
        # A near miss must not be rounded up to its target.
        return f"{floor(ratio * 100) / 100:.2f}x" if ratio < times <= round(ratio, 1) else f"{ratio:.1f}x"

    return Target(f"{times:g}x", lambda ours, theirs: theirs >= times * ours, gap)


def within(times: float) -> Target:
    """The target of being at most so many times slower, or larger."""
    return Target(
        f"at most {times:g}x",
        lambda ours, theirs: ours <= times * theirs,
        lambda ours, theirs: f"{ours / theirs:.2f}x",
    )


NO_TARGET = faster(0)._replace(text="")
"""For a line that only informs."""

UNDER_LIMIT = Target(
    "under the limit", lambda ours, limit: ours < limit, lambda ours, limit: f"{ours / limit:.0%}"
)


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:,.0f} µs" if seconds < 0.01 else f"{seconds * 1e3:,.0f} ms"


def rate(seconds_each: float) -> str:
    return f"{1 / seconds_each:,.0f}/s"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


@dataclass(frozen=True)
class Result:
    """One measured line of the report."""

    work: str
    store: str
    data: str
    figures: Medians
    target: Target
    unit: Callable[[float], str] = duration

    def cells(self) -> list[str]:
        verdict = "met" if self.target.met(*self.figures) else "**missed**"
        if self.target is NO_TARGET:
            verdict = ""
        if self.figures.theirs == ALONE:
            figures = [self.unit(self.figures.ours), "", ""]
        elif self.figures.ours == REFUSED:
            figures = ["refused", self.unit(self.figures.theirs), ""]
        else:
            figures = [*map(self.unit, self.figures), self.target.gap(*self.figures)]
        return [self.work, self.store, self.data, *figures, self.target.text, verdict]
