"""Accumulators that are kept in memory, because their fold would otherwise replay the log."""

from collections.abc import Callable

from wowquery.feed.aggregate import Aggregate
from wowquery.feed.shelf import Shelf
from wowquery.model.commits import AggregateKey
from wowquery.stores.values import Checkpoint

_COPIES = 2
"""One for the writer and one for queries, so that the two do not make each other replay again and again."""


class Held:
    """Whoever takes a copy has it alone, on any thread, and gives it back only if it is still sound."""

    def __init__(self, *, overflows: bool) -> None:
        self.era = 0
        """Raised at an erasure, so that a copy that was out at the time is not kept again."""
        self._overflows = overflows
        self._shelf = Shelf[AggregateKey, list[Aggregate]](overflows=overflows)
        self._epoch: int | None = None
        self._dropped_up_to: int | None = None

    def take(self, key: AggregateKey, fits: Callable[[Aggregate], bool]) -> Aggregate | None:
        """The newest copy that fits."""
        copies = self._shelf.take(key) or []
        found = next((copy for copy in copies if fits(copy)), None)
        self._put(key, [copy for copy in copies if copy is not found])
        return found

    def keep(self, key: AggregateKey, aggregate: Aggregate, era: int) -> None:
        """`era` is the one from before the aggregate's commits were read."""
        if era == self.era:
            copies = [aggregate, *(self._shelf.take(key) or ())]
            self._put(key, sorted(copies, key=lambda copy: -copy.position)[:_COPIES])

    def drop(self, key: AggregateKey) -> None:
        self._shelf.take(key)

    def dropped(self, position: int) -> None:
        """All that was erased up to a position has been dropped, so its new epoch need not cost the rest."""
        self.era += 1
        self._dropped_up_to = position

    def clear(self) -> None:
        self.era += 1
        self._shelf = Shelf(overflows=self._overflows)

    def observe(self, checkpoint: Checkpoint) -> None:
        """An erasure by another process shows only as a new epoch, which does not say what it took."""
        if self._epoch not in (None, checkpoint.epoch) and checkpoint.position != self._dropped_up_to:
            self.clear()
        self._epoch = checkpoint.epoch

    def _put(self, key: AggregateKey, copies: list[Aggregate]) -> None:
        if copies:
            self._shelf.put(key, copies, sum(len(copy.state) for copy in copies), copies[0].version)
