"""Accumulators that are kept in memory, because their fold would otherwise replay the log."""

from collections.abc import Callable

from cachetools import LRUCache

from wowquery.feed.aggregate import Aggregate
from wowquery.model.commits import AggregateKey

_AGGREGATES = 10_000
_COPIES = 2
"""One for the writer and one for queries, so that the two do not make each other replay again and again."""


class Held:
    """Whoever takes a copy has it alone, on any thread, and gives it back only if it is still sound."""

    def __init__(self) -> None:
        self.era = 0
        """Raised when all is dropped, so that a copy that was out at the time is not kept again."""
        self._copies = LRUCache[AggregateKey, list[Aggregate]](_AGGREGATES)
        self._epoch: int | None = None

    def take(self, key: AggregateKey, fits: Callable[[Aggregate], bool]) -> Aggregate | None:
        """The newest copy that fits."""
        copies = self._copies.get(key, [])
        for number, copy in enumerate(copies):
            if fits(copy):
                return copies.pop(number)
        return None

    def keep(self, key: AggregateKey, aggregate: Aggregate, era: int) -> None:
        """`era` is the one from before the aggregate's commits were read."""
        if era == self.era:
            copies = self._copies.setdefault(key, [])
            copies.insert(0, aggregate)
            copies.sort(key=lambda copy: -copy.position)
            del copies[_COPIES:]

    def drop(self, key: AggregateKey) -> None:
        self._copies.pop(key, None)

    def clear(self) -> None:
        self.era += 1
        self._copies = LRUCache(_AGGREGATES)

    def observe(self, epoch: int) -> None:
        """An erasure by another process shows only as a new epoch, which does not say what it took."""
        if self._epoch not in (None, epoch):
            self.clear()
        self._epoch = epoch
